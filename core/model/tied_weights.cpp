#include "core/model/tied_weights.h"

#include <algorithm>
#include <cstring>

#include "core/kernels/blocks.h"
#include "core/kernels/transpose.h"
#include "core/model/decode.h"
#include "core/model/operators.h"

namespace quantscope {
namespace {

/// A band of rows at a time, since a table can be the largest thing in memory.
bool isTransposeOf(const Tensor& weights, const Tensor& table) {
    constexpr int64_t band = 16;
    const int64_t rows = weights.shape()[0];
    const int64_t columns = weights.shape()[1];
    if (table.shape() != Shape{columns, rows}) return false;
    const std::span<const uint32_t> expected = table.values<const uint32_t>();
    for (int64_t top = 0; top < rows; top += band) {
        const int64_t height = std::min(band, rows - top);
        const Tensor part = transposed(weights.part(top * columns * sizeof(float), weights.type(), {height, columns}));
        const std::span<const uint32_t> found = part.values<const uint32_t>();
        for (int64_t i = 0; i < columns; ++i) {
            if (std::memcmp(&found[i * height], &expected[i * rows + top], height * sizeof(float)) != 0) return false;
        }
    }
    return true;
}

} // namespace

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
            if (*weights == table || isTransposeOf(toFloat32(*weights), toFloat32(table)))
                tied[gather->input(0)] = product;
        }
    }
    return tied;
}

} // namespace quantscope
