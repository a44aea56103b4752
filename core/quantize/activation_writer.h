#pragma once

#include "core/kernels/histogram.h"
#include "core/model/rounding.h"
#include "core/quantize/recipe.h"

namespace quantscope {

/// Rounds one operand of a product that does not run on 8-bit codes with fixed ranges, and returns the result.
/// `seen` is its calibration, and may be null unless the scheme needs ranges.
std::string roundOperand(GraphBuilder& builder, const std::string& tensor, const Scheme& scheme, const Histogram* seen,
                         ReducedAxis axis);

/// With a format for each index along axis 1.
std::string roundByChannel(GraphBuilder& builder, const std::string& tensor, std::span<const Affine> formats);

/// ONNX Runtime quantizes a float node between two quantizers on its own, unless something stands before it.
std::string shieldedFromFusion(GraphBuilder& builder, const std::string& tensor);

} // namespace quantscope
