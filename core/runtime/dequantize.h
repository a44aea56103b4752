#pragma once

#include "core/model/graph.h"

namespace quantscope {

/// The float model that a quantized one implies: its own dequantized weights, with no rounding of activations.
/// A quantizer that may stand for a fused Relu or ReLU6 leaves that clamp behind.
Model impliedFloatModel(const Model& quantized);

} // namespace quantscope
