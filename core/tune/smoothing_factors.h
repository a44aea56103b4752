#pragma once

#include <span>
#include <vector>

#include "core/quantize/calibration.h"
#include "core/quantize/scheme.h"

namespace quantscope {

/// What to divide each channel of an input by, and multiply the columns of its readers' `weights` by, for the least
/// rounding noise in their results. None where there is little to gain.
std::vector<float> smoothingFactors(const ChannelSummary& input, std::span<const Tensor> weights, const Scheme& scheme);

} // namespace quantscope
