#include "core/model/tied_weights.h"

#include <algorithm>

#include "core/kernels/blocks.h"
#include "core/kernels/transpose.h"
#include "core/model/decode.h"
#include "core/model/operators.h"

namespace quantscope {

bool isTied(const TiedProducts& tied, const Node& product) {
    return std::ranges::any_of(tied, [&](const auto& tie) { return tie.second->name == product.name; });
}

TiedProducts tiedProducts(const GraphIndex& index) {
    TiedProducts tied;
    for (const Node* gather : index.nodes()) {
        if (!isEmbedding(index, *gather)) continue;
        const Tensor& table = *storedWeights(index, gather->input(0));
        for (const Node* product : index.nodes()) {
            const Tensor* weights =
                product->op == "MatMul" || product->op == "Gemm" ? storedWeights(index, product->input(1)) : nullptr;
            if (weights == nullptr || weights->shape().size() != 2 || weights->size() != table.size()) continue;
            if (*weights == table || transposed(toFloat32(*weights)) == toFloat32(table))
                tied[gather->input(0)] = product;
        }
    }
    return tied;
}

} // namespace quantscope
