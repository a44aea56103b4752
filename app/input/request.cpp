#include "app/input/request.h"

#include <algorithm>

#include "core/base/files.h"
#include "core/data/array_source.h"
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

Study openStudy(const Request& request) {
    Model model = loadModel(request.model);
    DataRequest calibration = request.data;
    DataRequest evaluation = request.data;
    evaluation.data = request.data.evaluation;
    if (!evaluation.data.empty()) calibration.labels.clear();
    Dataset data = openData(calibration, model);
    Dataset heldOut = openData(evaluation, model);
    Study study(std::move(model), std::move(data), std::move(heldOut));
    study.useCalibrations(request.data.calibrations);
    return study;
}

Analysis analyse(Study& study, const Request& request, const Progress& progress) {
    const Target& target = targetNamed(request.target);
    if (request.goal != Goal() && request.data.data.empty())
        throw InputError(request.model, "a goal needs sample inputs; give them with --data");
    if (request.goal.maxTop1Drop && request.data.labels.empty())
        throw InputError(request.model, "a goal for top-1 needs --labels");
    Analysis analysis{.isRepairOnly = study.isAlreadyQuantized()};
    std::function<Model()> unfitted;
    // A quantized model with no recipe is measured as it stands. With one, it is repaired first.
    if (!request.against.empty() ||
        (study.isAlreadyQuantized() && request.recipe == Recipe() && request.goal == Goal())) {
        analysis.quantized = request.against.empty() ? study.model() : loadModel(request.against);
        analysis.report = study.analyse(analysis.quantized, target, progress);
    } else {
        Mix mix = request.goal != Goal() ? searchMix(study, request.recipe, request.goal, target, progress)
                                         : Mix{study.preview(request.recipe, target, progress)};
        const Candidate& candidate = mix.candidate;
        analysis.report = request.goal != Goal() ? std::move(mix.report) : study.analyse(candidate, target, progress);
        analysis.quantized = candidate.model;
        unfitted = candidate.unfitted;
    }
    if (request.withSensitivity)
        study.addSensitivity(analysis.report, unfitted ? unfitted() : analysis.quantized, target, progress);
    return analysis;
}

} // namespace quantscope
