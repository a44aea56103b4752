#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "core/kernels/pairs.h"

namespace quantscope {

/// Whether this processor multiplies bytes into exact 32-bit sums with one instruction.
bool hasExactByteProducts();

/// Filters laid out once for the kernels, as signed codes in summation order.
///
/// Pairs that could clamp are taken out and listed apart. What remains is safe for the fastest instruction of any
/// processor, and the few listed pairs are summed exactly, counted, and clamped if the target would.
struct PackedFilters {
    /// Filters whose weights are interleaved, so that one pass over the input serves them all.
    static constexpr int64_t blockRows = 8;

    struct Source {
        int32_t channel;
        int32_t tap;
    };

    struct RiskyPair {
        int32_t pair; ///< its place in the summation order
        std::array<int16_t, 2> weights;
    };

    /// With Pairing::None, nothing is clamped or counted.
    PackedFilters(const Filters& filters, Pairing pairing);

    /// Where the first four weights of a filter are. Each next four are 4 * blockRows bytes on.
    [[nodiscard]] int64_t quadsOf(int64_t group, int64_t row) const {
        return (group * groupBlocks + row / blockRows) * blockRows * std::ssize(sources) + row % blockRows * 4;
    }

    FilterShape shape;
    Pairing pairing;
    std::vector<Source> sources;     ///< what each place in the summation order reads
    std::vector<int32_t> zeroPoints; ///< for each filter; empty if all are zero
    std::vector<int32_t> sums;       ///< for each filter, of weights less the zero point

    int64_t groupBlocks;
    std::vector<int8_t> quads; ///< [group][block][place / 4][row][place % 4]
    std::vector<int8_t> ones;  ///< a block whose first filter adds up the inputs, for weight zero points
    std::vector<std::vector<RiskyPair>> riskyPairs; ///< for each filter

    /// Only for depthwise filters whose sums are exact: [filter][tap], less the zero point, padded to even taps.
    std::vector<int16_t> wideWeights;
};

} // namespace quantscope
