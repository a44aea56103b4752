#pragma once

#include <memory>
#include <span>

#include "core/conv/pairs.h"

namespace quantscope {

/// What happens to pair sums that leave 16 bits. It matters only for filters loaded with a pairing.
struct Saturation {
    bool clamps = false;
    std::span<uint64_t> counts; ///< empty, or a counter for each output channel, which is added to
};

/// Filters that lie ready on one device. Any thread may use them.
class LoadedFilters {
public:
    virtual ~LoadedFilters() = default;

    /// Equals reference::convolve bit for bit. `output` has the input's layout, and holds int32 sums or, with a
    /// requantizer, bytes.
    virtual void convolve(const Activations& input, const OutputStage& stage, Saturation saturation,
                          void* output) const = 0;
    [[nodiscard]] virtual uint64_t riskyPairs() const = 0;
};

/// Something that computes integer convolutions.
class Device {
public:
    virtual ~Device() = default;

    /// With Pairing::None, nothing is clamped or counted.
    [[nodiscard]] virtual std::shared_ptr<const LoadedFilters> load(const Filters& filters, Pairing pairing) const = 0;
};

} // namespace quantscope
