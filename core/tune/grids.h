#pragma once

// The values that a layer's weights can take, for rounding them one place at a time.

#include "core/kernels/blocks.h"
#include "core/quantize/integer_weights.h"
#include "core/tune/least_squares.h"

namespace quantscope {

/// Overwrites the codes of `weights`, which must have no risky pair, and never makes one.
RoundColumn roundingInto(const IntegerWeights& weights, std::span<const WeightPair> pairs);

RoundColumn roundingInto(const BlockTensor& blocks);

/// As quantizeBlocks, but each block clips as much as makes its error least. `importance` weighs the error at each
/// place of a row, and has a list for each group of rows.
BlockTensor withBestClipping(const Tensor& rows, const BlockSpec& spec,
                             std::span<const std::span<const float>> importance);

} // namespace quantscope
