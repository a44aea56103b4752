#include "app/input/work_file.h"

#include "app/cli/options.h"
#include "app/input/command_line.h"
#include "core/analysis/snapshot.h"
#include "core/base/files.h"
#include "core/base/json.h"
#include "core/data/zip.h"
#include "core/model/onnx_file.h"

namespace quantscope {
namespace {

constexpr int formatVersion = 1;

std::vector<Path*> pathsIn(Request& request) {
    std::vector paths{&request.model, &request.against, &request.data.data, &request.data.evaluation,
                      &request.data.labels};
    for (Path& calibration : request.data.calibrations) paths.push_back(&calibration);
    std::erase_if(paths, [](const Path* path) { return path->empty(); });
    return paths;
}

void unpack(const ZipEntry& entry, const Path& file) {
    replaceFile(file, [&](const File& opened) {
        std::vector<std::byte> piece;
        for (uint64_t at = 0; at < entry.size; at += piece.size()) {
            piece.resize(std::min<uint64_t>(entry.size - at, 1 << 24));
            entry.read(at, piece);
            opened.write(at, piece);
        }
    });
}

} // namespace

// The request is stored as the arguments that ask for it, whose meaning no later version may change.
void saveWork(const Work& work, const Path& file) {
    Request request = work.request;
    Json relative = Json::object();
    for (Path* path : pathsIn(request)) {
        *path = std::filesystem::absolute(*path).lexically_normal();
        relative[path->string()] =
            path->lexically_relative(std::filesystem::absolute(file).parent_path().lexically_normal());
    }
    const ScratchFolder folder;
    replaceFile(
        folder / "work.json",
        toText({{"schema", formatVersion}, {"arguments", argumentsFor(request)}, {"relative_paths", relative}}));
    replaceFile(folder / "report.cbor", snapshotOf(work.analysis.report));
    replaceFile(folder / "calibration.cbor", snapshotOf(work.memory));
    saveModel(work.analysis.quantized, folder / "quantized.onnx");
    std::vector<std::pair<std::string, Path>> members;
    for (const Path& member : filesUnder(folder / "")) members.emplace_back(member.filename(), member);
    writeZip(file, members);
}

Work loadWork(const Path& file) {
    const ScratchFolder folder;
    try {
        for (const ZipEntry& entry : openZip(file, "")) {
            if (Path(entry.name).filename() == entry.name) unpack(entry, folder / entry.name);
        }
        const auto contentsOf = [&](const char* name) { return File::open(folder / name).readAll(); };
        const Json json = parseTyped(contentsOf("work.json"));
        typedFields(json, formatVersion);
        Work work{parseRequest(json.at("arguments").get<std::vector<std::string>>()),
                  {restoredReport(contentsOf("report.cbor")), loadModel(folder / "quantized.onnx")},
                  restoredMemory(contentsOf("calibration.cbor"))};
        for (Path* path : pathsIn(work.request)) {
            const Path moved = (file.parent_path() / json.at("relative_paths").value(path->string(), path->string()))
                                   .lexically_normal();
            if (std::filesystem::exists(moved)) *path = moved;
        }
        work.analysis.report.model = work.analysis.quantized.file = work.request.model;
        return work;
    } catch (const std::exception& error) {
        throw InputError(file, std::string("not a file of saved work: ") + error.what());
    }
}

} // namespace quantscope
