#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>

namespace quantscope {

inline constexpr float largestE4m3 = 448;
inline constexpr int mxBlockSize = 32;

/// The E8M0 code of the smallest power-of-two scale that brings a block's finite `amax` within `largestElement`:
/// 127 + ceil(log2(amax / largestElement)), and 0 at least. It compares bits, as a float log2 can round the wrong way.
constexpr int e8m0Ceiling(float amax, float largestElement = largestE4m3) {
    constexpr int mantissaBits = 23;
    const int32_t difference = std::bit_cast<int32_t>(amax) - std::bit_cast<int32_t>(largestElement);
    return std::max(0, 127 + ((difference + (1 << mantissaBits) - 1) >> mantissaBits));
}

} // namespace quantscope
