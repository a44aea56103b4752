#include "app/input/request.h"

#include <algorithm>

#include "core/base/files.h"
#include "core/data/array_source.h"
#include "core/gpu/vulkan.h"
#include "core/model/onnx_file.h"

namespace quantscope {
namespace {

bool holdsImages(const Path& path) {
    if (!std::filesystem::is_directory(path)) return File::open(path), isImageFile(path);
    const std::vector<Path> files = filesUnder(path);
    const auto images = std::ranges::count_if(files, isImageFile);
    const auto arrays = std::ranges::count_if(files, isArrayFile);
    if (images + arrays == 0)
        throw InputError(path, "expected images, .npy or .npz files, or test_data_set folders in it, found none");
    return images >= arrays;
}

} // namespace

std::vector<Path> Request::inputs() const {
    std::vector<Path> files = data.calibrations;
    files.insert(files.end(), {model, against, data.data, data.evaluation, data.labels});
    return files;
}

Request sampleRequest() {
    const Path folder = std::filesystem::canonical("/proc/self/exe").parent_path().parent_path() / "share/quantscope";
    return {folder / "fashion.onnx", {.data = folder / "fashion.npz", .labels = folder / "fashion_labels.csv"}};
}

Dataset openData(const DataRequest& request, const Model& model) {
    if (request.data.empty()) return {};
    const std::vector<Value>& inputs = model.graph.inputs;
    const Dataset all(holdsImages(request.data) ? openImageSource(request.data, inputs, request.images)
                                                : openArraySource(request.data, inputs),
                      request.labels);
    return request.samples > 0 ? all.split(request.samples).first : all;
}

std::pair<Dataset, Dataset> openDatasets(const DataRequest& request, const Model& model) {
    DataRequest calibration = request;
    DataRequest evaluation = request;
    evaluation.data = request.evaluation;
    if (!evaluation.data.empty()) calibration.labels.clear();
    return {openData(calibration, model), openData(evaluation, model)};
}

Target targetOf(const Request& request) {
    Target target = targetNamed(request.target);
    target.device = &deviceNamed(request.device);
    return target;
}

Study openStudy(const Request& request) {
    Model model = loadModel(request.model);
    auto [data, heldOut] = openDatasets(request.data, model);
    Study study(std::move(model), std::move(data), std::move(heldOut));
    study.useCalibrations(request.data.calibrations);
    return study;
}

Analysis analyse(Study& study, const Request& request, const Progress& progress) {
    const Target target = targetOf(request);
    if (request.goal != Goal() && request.data.data.empty())
        throw InputError(request.model, "a goal needs sample inputs; give them with --data");
    if (request.goal.maxTop1Drop && request.data.labels.empty())
        throw InputError(request.model, "a goal for top-1 needs --labels");
    Analysis analysis;
    // A quantized model with no recipe is measured as it stands. With one, it is repaired first.
    if (!request.against.empty() ||
        (study.isAlreadyQuantized() && request.recipe == Recipe() && request.goal == Goal())) {
        analysis.quantized = request.against.empty() ? study.model() : loadModel(request.against);
        analysis.report = study.analyse(analysis.quantized, target, progress);
    } else {
        Mix mix;
        if (request.goal != Goal()) {
            mix = searchMix(study, request.recipe, request.goal, target, progress);
        } else {
            mix.candidate = study.preview(request.recipe, target, progress);
            mix.report = study.analyse(mix.candidate, target, progress);
        }
        analysis = {std::move(mix.report), std::move(mix.candidate.model), std::move(mix.candidate.unfitted)};
    }
    analysis.reference = study.reference();
    analysis.data = study.evaluation();
    if (request.withSensitivity) addSensitivity(study, request, analysis, progress);
    return analysis;
}

void addSensitivity(Study& study, const Request& request, Analysis& analysis, const Progress& progress) {
    const Report& report = analysis.report;
    if (!analysis.unfitted && !report.tuning.empty() && report.recipe)
        analysis.unfitted = study.quantize(*report.recipe, targetOf(request), progress).unfitted;
    study.addSensitivity(analysis.report, analysis.unfitted ? analysis.unfitted() : analysis.quantized,
                         targetOf(request), progress);
}

Request withRule(Request request, const Analysis& analysis, const LayerRule& rule) {
    if (request.goal != Goal() && !analysis.report.mixes.empty())
        request.recipe = analysis.report.recipe.value_or(request.recipe);
    request.goal = {};
    request.against.clear();
    request.recipe.add(rule);
    return request;
}

} // namespace quantscope
