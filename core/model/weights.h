#pragma once

#include <array>
#include <string>

#include "core/conv/operands.h"
#include "core/model/graph_index.h"

namespace quantscope {

/// How a product arranges its second operand, or a Gather its table. Quantizers and kernels see all of them as rows:
/// one for each output channel, running along the reduction.
class WeightLayout {
public:
    /// `floatOp` is what `node` is or stands for. Throws for a shape that the operator cannot have.
    WeightLayout(const Node& node, const std::string& floatOp, Shape shape);

    /// The axis of the stored tensor along which output channels lie.
    [[nodiscard]] int64_t channelAxis() const { return m_channelAxis; }

    [[nodiscard]] const Shape& shape() const { return m_shape; }

    /// The stored tensor's sizes before, along and after that axis.
    [[nodiscard]] std::array<int64_t, 3> aroundChannels() const { return {m_outer, m_filters.outChannels, m_inner}; }

    /// One row for each index along the channel axis.
    [[nodiscard]] const FilterShape& filters() const { return m_filters; }

    [[nodiscard]] Tensor toRows(const Tensor& stored) const;
    [[nodiscard]] Tensor fromRows(const Tensor& rows) const;

private:
    Shape m_shape;
    int64_t m_channelAxis = 0;
    int64_t m_outer = 1; ///< elements before the channel axis
    int64_t m_inner = 1; ///< elements after it
    FilterShape m_filters;
};

/// (codes - zeroPoint) * scale, with parameters for the whole tensor or along `axis`. `zeroPoint` may be empty.
Tensor dequantized(const Tensor& codes, const Tensor& scale, const Tensor& zeroPoint, int64_t axis);

} // namespace quantscope
