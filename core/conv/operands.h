#pragma once

// What an integer convolution is given. A matrix product is a 1x1 convolution over rows laid out channels last.

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "core/conv/requantize.h"

namespace quantscope {

/// One spatial axis of a sliding window.
struct Axis {
    int64_t input = 1;
    int64_t kernel = 1;
    int64_t stride = 1;
    int64_t dilation = 1;
    int64_t padBefore = 0;
    int64_t padAfter = 0;

    [[nodiscard]] int64_t reach() const { return (kernel - 1) * dilation + 1; }
    [[nodiscard]] int64_t output() const { return (input + padBefore + padAfter - reach()) / stride + 1; }
    bool operator==(const Axis&) const = default;
};

enum class Layout : std::uint8_t { ChannelsFirst, ChannelsLast };

/// 8-bit codes, held as bytes whatever their sign.
struct Codes {
    std::span<const uint8_t> bytes;
    bool isSigned = false;

    int32_t operator[](int64_t index) const { return isSigned ? static_cast<int8_t>(bytes[index]) : bytes[index]; }
};

struct Activations {
    Codes codes;
    int32_t zeroPoint = 0;
    int64_t batch = 1;
    std::vector<Axis> axes;
    Layout layout = Layout::ChannelsFirst; ///< of the output too

    [[nodiscard]] uint8_t unsignedZeroPoint() const { return zeroPoint + (codes.isSigned ? 128 : 0); }
    [[nodiscard]] int64_t inputPixels() const;
    [[nodiscard]] int64_t outputPixels() const;
};

struct FilterShape {
    int64_t outChannels = 1;
    int64_t groupChannels = 1; ///< input channels that one filter reads
    int64_t taps = 1;          ///< positions in the kernel
    int64_t groups = 1;

    [[nodiscard]] int64_t depth() const { return groupChannels * taps; }
    [[nodiscard]] int64_t groupFilters() const { return outChannels / groups; }
    [[nodiscard]] bool isDepthwise() const { return groupChannels == 1 && groupFilters() == 1; }
};

struct Filters {
    Codes codes; ///< [outChannels][groupChannels][taps]
    FilterShape shape;
    std::vector<int32_t> zeroPoints{0}; ///< one for all, or one for each output channel
};

/// Turns sums into the output, which is int32 without a requantizer and 8-bit codes with one.
struct OutputStage {
    std::vector<int32_t> bias; ///< empty, or one for each output channel
    std::optional<Requantizer> requantizer;

    [[nodiscard]] int64_t biasOf(int64_t channel) const { return bias.empty() ? 0 : bias[channel]; }
};

/// Reads a list that has either one value for all channels, or one for each.
template <class T>
const T& forChannel(const std::vector<T>& values, int64_t channel) {
    return values[values.size() == 1 ? 0 : channel];
}

inline int64_t Activations::inputPixels() const {
    int64_t count = 1;
    for (const Axis& axis : axes) count *= axis.input;
    return count;
}

inline int64_t Activations::outputPixels() const {
    int64_t count = 1;
    for (const Axis& axis : axes) count *= axis.output();
    return count;
}

} // namespace quantscope
