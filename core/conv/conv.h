#pragma once

#include <cstdint>
#include <span>

#include "core/conv/packed_filters.h"

namespace quantscope {

/// What happens to pair sums that leave 16 bits. It matters only for filters packed with a pairing.
struct Saturation {
    bool clamps = false;
    std::span<uint64_t> counts; ///< empty, or a counter for each output channel, which is added to
};

/// The integer convolution, on vector instructions and worker threads. It equals reference::convolve bit for bit.
/// `output` has the input's layout, and holds int32 sums or, with a requantizer, bytes.
void convolve(const Activations& input, const PackedFilters& filters, const OutputStage& stage, Saturation saturation,
              void* output);

} // namespace quantscope
