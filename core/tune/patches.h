#pragma once

#include "core/conv/operands.h"
#include "core/model/graph.h"

namespace quantscope {

/// A seeded choice of a Conv's or a matrix product's output positions in each of some samples.
class PatchReader {
public:
    /// `inputs` has the product's first operand for each sample, and `weights` is the shape of its second.
    PatchReader(const Node& product, const Shape& weights, std::span<const Tensor> inputs, int64_t positions);

    /// How many of the positions lie in the first so many samples.
    [[nodiscard]] int64_t positionsIn(size_t samples) const { return m_starts.at(samples); }

    /// What the filters of one group read there, as float32 [depth][positions]. Padding reads zero.
    [[nodiscard]] Tensor read(std::span<const Tensor> inputs, const FilterShape& filters, int64_t group) const;

private:
    static constexpr int64_t padding = -1;

    std::vector<int64_t> m_starts{0};
    std::vector<int64_t> m_channelStrides;       ///< for each sample
    std::vector<std::vector<int64_t>> m_offsets; ///< [tap][position], in the first channel
};

} // namespace quantscope
