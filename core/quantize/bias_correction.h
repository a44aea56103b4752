#pragma once

// Rounding errors of weights, times the mean input, move every result of a filter by the same amount. Such an error
// does not average out in later layers, and a bias can take it back.

#include "core/quantize/plan.h"

namespace quantscope {

/// What to add to each filter's result. Empty if the summary is not of this layer's channels.
std::vector<float> shiftsFor(const Tensor& rows, const FilterShape& shape, const IntegerWeights& rounded,
                             const ChannelSummary& input);

/// Whether it is a product with a plain matrix whose export can hold shifts: in its bias, or after its float result.
bool takesShifts(const GraphIndex& index, const Placement& placement, const Node& product);

/// The bias must have one value for each shift.
Tensor shifted(const Tensor& bias, std::span<const float> shifts);

} // namespace quantscope
