#pragma once

#include "core/formats/affine.h"
#include "core/quantize/calibration.h"
#include "core/quantize/recipe.h"

namespace quantscope {

inline constexpr Extent unlimited{-INFINITY, INFINITY};

/// The format that a scheme gives to an activation with this histogram, which must have seen a finite value.
/// Automatic calibration spends no codes outside `useful`.
Affine chooseFormat(const Histogram& histogram, const Scheme& scheme, const Extent& useful = unlimited);

/// With its ends moved as the scheme asks.
Affine withShares(const Affine& format, const Scheme& scheme);

/// One for each channel.
std::vector<Affine> chooseFormats(const ChannelSummary& seen, const Scheme& scheme);

} // namespace quantscope
