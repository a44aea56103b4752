#pragma once

// Without VNNI, x86 multiplies uint8 by int8 with VPMADDUBSW, which adds two products and clamps them to 16 bits.

#include <cstdint>
#include <cstdlib>
#include <vector>

#include "core/conv/operands.h"

namespace quantscope {

inline constexpr int32_t pairSumMin = -32768;
inline constexpr int32_t pairSumMax = 32767;

/// 255 * 128 fits in 16 bits, and 255 * 129 does not.
inline constexpr int32_t largestSafePair = 128;

/// Whether some input makes these two int8 weights clamp.
inline bool isRisky(int32_t first, int32_t second) {
    return std::abs(first + second) > largestSafePair;
}

/// Which products a target adds in 16 bits.
enum class Pairing : std::uint8_t {
    None,
    AcrossTaps, ///< neighbours in (tap, channel) order, so pairs straddle taps where the channel count is odd
    WithinTaps, ///< neighbouring channels of one tap; an odd last channel stands alone
};

inline constexpr int32_t noWeight = -1;

/// The order in which a filter's weights are summed, as indices into its [groupChannels][taps] row. Entries
/// 2j and 2j + 1 are a pair. `noWeight` fills the gaps, and pads the length to a multiple of four, and each tap's to
/// one of `tapMultiple`. That must not move a pair.
std::vector<int32_t> summationOrder(const FilterShape& shape, Pairing pairing, size_t tapMultiple = 1);

/// DNNLOWP's adjustment: the second weight, shrunk just enough that these two inputs do not clamp.
int32_t shrinkToFit(int32_t firstInput, int32_t firstWeight, int32_t secondInput, int32_t secondWeight);

} // namespace quantscope
