#include "core/measure/sensitivity.h"

#include <algorithm>

#include "core/base/parallel.h"
#include "core/measure/outputs.h"
#include "core/measure/twins.h"
#include "core/model/graph_builder.h"

namespace quantscope {
namespace {

using Part = std::vector<OutputComparison> Sensitivity::*;

/// The model with a host node after each meter's layer, which sees the layer's tensors and gives its result.
Model withSwitches(Model model, const std::vector<LayerMeter>& meters) {
    std::map<std::string, int64_t> ids;
    for (int64_t id = 0; id < std::ssize(meters); ++id) {
        if (meters[id].canRunAlone()) ids[meters[id].referenceTensors().back()] = id;
    }
    NameSource names(model.graph);
    model.graph = rewritten(model.graph, names, [&](const Node& original, Node node, GraphBuilder& builder) {
        const std::string& output = original.outputs[0];
        if (!ids.contains(output)) return builder.add(std::move(node));
        std::vector<std::string> tensors = meters[ids[output]].referenceTensors();
        tensors.back() = node.outputs[0] = builder.freshName(output);
        builder.add(std::move(node));
        builder.add(hostNode(ids[output], tensors, output, DataType::Float32));
    });
    return model;
}

/// The layer's result with one part of its error. What the weights do not explain is put down to the activations.
Tensor degradedResult(const LayerMeter& meter, Part part, std::span<const Tensor> tensors, const RunMode& mode) {
    const Tensor& exact = tensors.back();
    const Tensor whole = part == &Sensitivity::weights ? exact : meter.quantizedResult(tensors, mode);
    const Tensor byWeights = part == &Sensitivity::whole ? exact : meter.resultOfQuantizedWeights(tensors);
    if (part != &Sensitivity::activations) return part == &Sensitivity::whole ? whole : byWeights;
    Tensor result(DataType::Float32, exact.shape());
    for (size_t i = 0; i < result.size(); ++i) {
        result.values<float>()[i] =
            exact.values<float>()[i] + (whole.values<float>()[i] - byWeights.values<float>()[i]);
    }
    return result;
}

} // namespace

std::map<std::string, Sensitivity> measureSensitivity(const Model& reference, const Model& quantized,
                                                      const Dataset& data, const Target& target, bool inParts,
                                                      const Progress& progress) {
    const Twins twins(reference, quantized, target, {}, true, progress);
    const std::vector<LayerMeter>& meters = twins.meters();
    std::vector<std::pair<int64_t, Part>> trials;
    for (int64_t id = 0; id < std::ssize(meters); ++id) {
        if (!meters[id].canRunAlone()) continue;
        const bool splits = inParts && meters[id].atRest().weights.count > 0;
        trials.emplace_back(id, splits ? &Sensitivity::activations : &Sensitivity::whole);
        if (splits) trials.emplace_back(id, &Sensitivity::weights);
    }

    const Session session(withSwitches(reference, meters), Optimisation::Quick);
    const auto runWith = [&](const Sample& sample, int64_t id, Part part) {
        return session.run(sample, [&](const HostCall& call) {
            progress.checkpoint();
            const Tensor result =
                call.id == id ? degradedResult(meters[id], part, call.inputs, {target.clamps}) : call.inputs.back();
            std::ranges::copy(result.values<const float>(),
                              call.allocateOutput(call.inputs.back().shape()).values<float>().data());
        });
    };
    std::map<std::string, Sensitivity> found;
    for (size_t index = 0; index < data.size(); ++index) {
        const Sample sample = data.read(index);
        const std::vector<Tensor> expected = runWith(sample, -1, nullptr);
        mapReduce(
            trials.size(),
            [&](size_t trial) {
                std::vector<OutputComparison> outputs(expected.size());
                std::ranges::transform(expected, runWith(sample, trials[trial].first, trials[trial].second),
                                       outputs.begin(), compareOutput);
                return outputs;
            },
            [&](size_t trial, const std::vector<OutputComparison>& outputs) {
                const auto& [id, part] = trials[trial];
                std::vector<OutputComparison>& sums = found[meters[id].atRest().name].*part;
                sums.resize(outputs.size());
                for (size_t i = 0; i < outputs.size(); ++i) sums[i].merge(outputs[i]);
                progress.report("Measuring sensitivity", index * trials.size() + trial + 1,
                                data.size() * trials.size());
            });
    }
    for (auto& [name, sensitivity] : found) {
        if (inParts && sensitivity.weights.empty()) sensitivity.activations = sensitivity.whole;
        if (!sensitivity.weights.empty()) sensitivity.whole = sensitivity.activations;
        for (size_t i = 0; i < sensitivity.weights.size(); ++i)
            sensitivity.whole[i].error.errorPower += sensitivity.weights[i].error.errorPower;
    }
    return found;
}

} // namespace quantscope
