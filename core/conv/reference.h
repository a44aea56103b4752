#pragma once

// The integer convolution as plain loops. It defines what the fast kernels must compute.

#include <cstdint>
#include <vector>

#include "core/conv/pairs.h"

namespace quantscope::reference {

struct Result {
    std::vector<int32_t> values;     ///< sums, or codes where there is a requantizer; in the input's layout
    std::vector<uint64_t> saturated; ///< for each output channel
};

/// The code that one output pixel reads at an index into a filter's row. Padding reads the zero point.
int32_t inputAt(const Activations& input, const FilterShape& shape, int64_t image, int64_t group, int64_t pixel,
                int64_t weightIndex);

int32_t requantize(int32_t sum, const Requantizer& requantizer, int64_t channel);

Result convolve(const Activations& input, const Filters& filters, Pairing pairing, bool clampPairs,
                const OutputStage& stage);

} // namespace quantscope::reference
