#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>

namespace quantscope {

/// How a block's largest magnitude becomes a power-of-two scale.
enum class E8m0Rule : std::uint8_t {
    Ceiling, ///< the smallest scale at which nothing clips, as ModelOpt has it
    Ocp,     ///< from the exponent alone, as the OCP MX specification has it; the largest values may clip
};

/// The E8M0 code, which stands for 2^(code - 127), for a finite `amax` and elements up to `largestElement`.
/// It works on bits, because a float log2 can round the wrong way just above a power of two.
constexpr int e8m0Code(float amax, float largestElement, E8m0Rule rule) {
    constexpr int mantissaBits = 23;
    const auto value = std::bit_cast<int32_t>(amax);
    const auto largest = std::bit_cast<int32_t>(largestElement);
    const int exponent = rule == E8m0Rule::Ocp ? (value >> mantissaBits) - (largest >> mantissaBits)
                                               : (value - largest + (1 << mantissaBits) - 1) >> mantissaBits;
    return std::max(0, 127 + exponent);
}

constexpr float e8m0Value(int code) {
    return code == 255 ? NAN : code == 0 ? 0x1p-127F : std::bit_cast<float>(code << 23);
}

/// Which blocks a histogram of block maxima and scales describes. The default is MXFP8's.
struct BlockRule {
    int64_t size = 32;
    float largestElement = 448;
    E8m0Rule rule = E8m0Rule::Ceiling;
};

} // namespace quantscope
