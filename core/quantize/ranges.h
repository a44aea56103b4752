#pragma once

#include "core/formats/affine.h"
#include "core/kernels/histogram.h"
#include "core/quantize/recipe.h"

namespace quantscope {

/// The format that a scheme gives to an activation with this histogram, which must have seen a finite value.
Affine chooseFormat(const Histogram& histogram, const Scheme& scheme);

} // namespace quantscope
