#pragma once

#include <memory>
#include <string>

#include "core/conv/conv.h"

namespace quantscope {

/// Filters that lie ready on one device. Any thread may use them.
class LoadedFilters {
public:
    virtual ~LoadedFilters() = default;

    /// As the function of that name, with the same result on every device.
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

const Device& cpuDevice();

} // namespace quantscope
