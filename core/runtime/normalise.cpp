#include "core/runtime/normalise.h"

#include <fmt/format.h>

#include <algorithm>

#include "core/kernels/statistics.h"
#include "core/model/onnx_file.h"
#include "core/model/rewrites.h"
#include "core/model/tidy.h"
#include "core/runtime/session.h"

namespace quantscope {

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

void checkUnchanged(const Model& original, const Model& normalised, std::span<const Tensor> sample) {
    // Folding reorders float arithmetic, which costs a deep model a few digits. A real fault costs nearly all.
    constexpr double leastSqnrDb = 40;
    Model widened = original;
    widenToFloat32(widened.graph);
    const std::vector<Tensor> before = Session(upgraded(widened, 7), Optimisation::None).run(sample);
    const std::vector<Tensor> after = Session(normalised, Optimisation::None).run(sample);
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
