#pragma once

#include "core/conv/operands.h"

namespace quantscope {

/// A part of a convolution with channels last, whose input and output are each one run of pixels.
struct Slab {
    Activations input;
    int64_t firstOutputPixel = 0;
};

/// Whole images where one fits in `mostBytes`, and else bands along the first axis. Throws if one row does not fit.
std::vector<Slab> slabsOf(const Activations& input, int64_t inputPixelBytes, int64_t outputPixelBytes,
                          int64_t mostBytes);

} // namespace quantscope
