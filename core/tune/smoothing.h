#pragma once

// A few channels of a transformer's activations are far larger than the rest. They waste an 8-bit range (the case for
// SmoothQuant), and multiply the errors of 4-bit weights (the case for AWQ). Either way it helps to enlarge the other
// channels before a matrix product, and to shrink its weights for those.

#include "core/model/channel_factors.h"
#include "core/quantize/calibration.h"
#include "core/quantize/placement.h"

namespace quantscope {

/// The matrix products that can be smoothed, by the float tensor that they read.
using SmoothedInputs = std::map<std::string, std::vector<const Node*>>;
SmoothedInputs smoothableInputs(const GraphIndex& index, std::span<const Node* const> tunable,
                                const Placement& placement);

/// Factors under inputKey of each product. `calibration` must have channel summaries of those tensors.
ChannelFactors chooseSmoothing(const GraphIndex& index, const SmoothedInputs& inputs, const Recipe& recipe,
                               const Calibration& calibration);

/// The factors fold into a normalisation's scale and bias where only those products read it. Elsewhere a Mul applies
/// them.
Model smoothed(const Model& model, const ChannelFactors& factors);

} // namespace quantscope
