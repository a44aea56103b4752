#pragma once

// SiLU, GELU, hard-swish and their relatives give the same result for all inputs below some value, and sigmoids for
// those above one too. Codes spent there are wasted.

#include "core/model/channel_factors.h"
#include "core/quantize/calibration.h"
#include "core/quantize/placement.h"

namespace quantscope {

/// For each quantized result that only such a function reads on its way to another product: the part of its range
/// that the function tells apart. An end that is not flat is infinite.
TensorRanges findFlatEnds(const GraphIndex& index, const Placement& placement);

/// What those leave of the ranges that were seen, in a model whose channels are divided by these factors.
TensorRanges usefulRanges(const TensorRanges& ends, const ChannelFactors& factors, const Calibration& calibration);

} // namespace quantscope
