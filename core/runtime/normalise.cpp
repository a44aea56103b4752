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

void checkUnchanged(const Model& original, const Model& normalised, std::span<const Tensor> sample,
                    const Progress& progress) {
    if (isUntouched(original, normalised)) return;
    // Folding reorders float arithmetic, which costs a deep model a few digits. A real fault costs nearly all.
    constexpr double leastSqnrDb = 40;
    Model widened = original;
    widenToFloat32(widened.graph);
    std::array models{upgraded(widened, 7), normalised};
    std::vector<std::vector<Tensor>> outputs;
    mapReduce(
        models.size(),
        [&](size_t i) {
            const Session session(models[i], Optimisation::None, 1);
            progress.checkpoint();
            return session.run(sample);
        },
        [&](size_t, std::vector<Tensor> found) { outputs.push_back(std::move(found)); });
    const std::vector<Tensor>& before = outputs[0];
    const std::vector<Tensor>& after = outputs[1];
    for (size_t i = 0; i < before.size(); ++i) {
        if (!isFloating(before[i].type())) continue;
        const bool sameShape = before[i].shape() == after[i].shape();
        const double sqnr = sameShape ? errorSums(before[i].toVector<float>(), after[i].toVector<float>()).sqnrDb() : 0;
        if (sqnr >= leastSqnrDb) continue;
        throw InputError(original.file, fmt::format("upgrading and folding it changed the output '{}' (SQNR {:.1f} "
                                                    "dB); export it again at opset {} or later",
                                                    original.graph.outputs[i].name, sqnr, lowestOpset));
    }
}

} // namespace quantscope
