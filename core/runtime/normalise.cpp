#include "core/runtime/normalise.h"

#include <fmt/format.h>

#include <algorithm>

#include "core/base/parallel.h"
#include "core/kernels/statistics.h"
#include "core/model/graph_index.h"
#include "core/model/onnx_file.h"
#include "core/model/rewrites.h"
#include "core/model/tidy.h"
#include "core/runtime/session.h"

namespace quantscope {
namespace {

/// Whether folding found nothing to do. ONNX Runtime may still reorder nodes, and spell out their default attributes.
bool isUntouched(const Model& original, const Model& folded) {
    const GraphIndex index(folded.graph);
    const auto isKept = [&](const Node& node) {
        const Node* twin = node.outputs.empty() ? nullptr : index.producer(node.outputs[0]);
        const auto hasAttribute = [&](const auto& attribute) {
            return twin->attributes.contains(attribute.first) &&
                   twin->attributes.at(attribute.first) == attribute.second;
        };
        return twin != nullptr && node.bodies.empty() &&
               std::tie(node.op, node.domain, node.inputs, node.outputs) ==
                   std::tie(twin->op, twin->domain, twin->inputs, twin->outputs) &&
               std::ranges::all_of(node.attributes, hasAttribute);
    };
    return original.opset() == folded.opset() && std::ranges::all_of(original.graph.nodes, isKept) &&
           original.graph.constants == folded.graph.constants;
}

double likenessDb(const Tensor& before, const Tensor& after) {
    if (!isFloating(before.type())) return INFINITY;
    return before.shape() == after.shape() ? errorSums(before.toVector<float>(), after.toVector<float>()).sqnrDb() : 0;
}

} // namespace

Model normalised(const Model& model) {
    Model result = upgraded(model, lowestOpset);
    widenToFloat32(result.graph);
    result = optimised(result, Optimisation::Fold);
    foldGemmFactors(result.graph);
    foldRemainingBatchNorm(result.graph);

    // A fused node is named "<first node>/<fusion>/", and users know it by the first part.
    forEachGraph(result.graph, [](Graph& graph) {
        for (Node& node : graph.nodes) node.name = node.name.substr(0, node.name.find("/MatMulAddFusion"));
    });
    tidy(result.graph);
    inferTypes(result);
    return result;
}

std::vector<std::string> checkUnchanged(const Model& original, const Model& normalised, std::span<const Tensor> sample,
                                        const Progress& progress) {
    if (isUntouched(original, normalised)) return {};
    Model widened = original;
    widenToFloat32(widened.graph);
    const std::array models{upgraded(widened, 7), normalised};
    std::vector<std::vector<Tensor>> outputs;
    mapReduce(
        models.size(),
        [&](size_t i) {
            const Session session(models[i], Optimisation::None, 1);
            progress.checkpoint();
            return session.run(sample);
        },
        [&](size_t, std::vector<Tensor> found) { outputs.push_back(std::move(found)); });

    // Folding reorders float arithmetic, which costs a deep model a few digits. A real fault costs nearly all, but so
    // does any reordering in some models, such as those that sum up phases.
    constexpr double leastSqnrDb = 40;
    constexpr double chanceDb = 20;
    std::vector<Tensor> stock;
    std::vector<std::string> notes;
    for (size_t i = 0; i < outputs[0].size(); ++i) {
        const std::string& name = original.graph.outputs[i].name;
        const double ours = likenessDb(outputs[0][i], outputs[1][i]);
        if (ours >= leastSqnrDb) continue;
        if (stock.empty()) stock = Session(models[0], Optimisation::Stock).run(sample);
        const double usual = likenessDb(outputs[0][i], stock[i]);
        if (ours < usual - chanceDb) {
            throw InputError(original.file, fmt::format("upgrading and folding it changed the output '{}' (SQNR {:.1f} "
                                                        "dB); export it again at opset {} or later",
                                                        name, ours, lowestOpset));
        }
        notes.push_back(
            fmt::format("The output '{}' is unstable: the float model gives it with only {:.1f} dB once "
                        "ONNX Runtime has optimised it. Judge by the layers, or by a measure of your own.",
                        name, usual));
    }
    return notes;
}

} // namespace quantscope
