#pragma once

// An activation has one scale for all its channels, so a channel far smaller than the largest gets few codes. Here
// the Conv that writes such a channel makes it larger, and those that read it undo that. The function stays the same.

#include "core/model/channel_factors.h"
#include "core/quantize/calibration.h"
#include "core/quantize/placement.h"

namespace quantscope {

/// `calibration` must have channel summaries of the tensors that the recipe quantizes.
ChannelFactors chooseFactors(const Model& model, const GraphIndex& index, const Recipe& recipe,
                             const Calibration& calibration);

/// The model with those factors applied and recorded. A reader that cannot absorb them gets a Mul before it.
Model equalised(const Model& model, const ChannelFactors& factors);

} // namespace quantscope
