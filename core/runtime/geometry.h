#pragma once

#include "core/conv/operands.h"
#include "core/model/graph.h"

namespace quantscope {

/// The sliding window of a convolution or pooling node over an input [N, C, ...], with automatic padding and
/// ceil_mode turned into plain pads. Throws where the attributes do not fit the shapes.
std::vector<Axis> windowAxes(const Node& node, const Shape& input, std::span<const int64_t> kernel);

/// [batch, channels, ...]
Shape outputShape(const Activations& input, int64_t channels);

inline Codes codesOf(const Tensor& tensor) {
    return {tensor.values<const uint8_t>(), tensor.type() == DataType::Int8};
}

} // namespace quantscope
