#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "core/conv/pairs.h"

namespace quantscope {

/// Whether this processor multiplies bytes into exact 32-bit sums with one instruction.
bool hasExactByteProducts();

/// Filters laid out once for the kernels, as signed codes in summation order.
///
/// Pairs that could clamp are taken out and listed apart. What remains is safe for the fastest instruction of any
/// processor, and the few listed pairs are summed exactly, counted, and clamped if the target would.
///
/// Without exact byte products, widening a sum to 32 bits costs as much as making it. So pair sums are added up in
/// 16 bits for a run of places. Their total spans at most 255 times the run's summed magnitudes, which fits if that
/// sum is at most 255 and the run starts from minus its midpoint. Pairs that would break this are listed apart too.
struct PackedFilters {
    /// Filters whose weights are interleaved, so that one pass over the input serves them all.
    static constexpr int64_t blockRows = 8;

    /// How many quads a kernel may read past the end of a block.
    static constexpr int64_t spareQuads = 16;

    /// How many places a run may have.
    static constexpr std::array<int64_t, 4> runLengths{8, 12, 16, 24};

    struct Source {
        int32_t channel;
        int32_t tap;
    };

    struct ListedPair {
        int32_t section;
        int32_t pair; ///< its place in that section
        std::array<int16_t, 2> weights;
    };

    struct ListedRow {
        int64_t row;
        std::vector<ListedPair> pairs;
    };

    /// The pairs taken out of one block. Rows that have none are left out.
    struct Listed {
        std::vector<ListedRow> counted; ///< that the target could clamp
        std::vector<ListedRow> exact;
    };

    /// Up to blockRows filters, as the multiplication reads them.
    struct Block {
        const int8_t* quads;      ///< [place / 4][row][place % 4]
        const int16_t* runStarts; ///< [run][row][pair of the quad]
        int64_t places;
        int64_t runKind; ///< its place in runLengths
        const Listed& listed;
    };

    /// With Pairing::None, nothing is clamped or counted.
    PackedFilters(const Filters& filters, Pairing pairing);

    /// The block that starts at this row of a group.
    [[nodiscard]] Block block(int64_t group, int64_t row) const {
        return blockAt(group * groupBlocks + row / blockRows);
    }

    /// A block whose first filter adds up the inputs, for weight zero points.
    [[nodiscard]] Block ones() const { return blockAt(shape.groups * groupBlocks); }

    [[nodiscard]] uint64_t riskyPairs() const;

    /// What each filter's sum starts from: its bias, less the input zero point's share. Sums `inRuns` add the midpoints
    /// too.
    [[nodiscard]] std::vector<int32_t> startsFor(const Activations& input, const OutputStage& stage, bool inRuns) const;

    FilterShape shape;
    Pairing pairing;

    /// One for each tap, if each tap has whole quads of places, so that all can read one copy of the input. Else one.
    int64_t sections;
    std::vector<Source> sources;     ///< what each place in the summation order reads
    std::vector<int32_t> zeroPoints; ///< for each filter; empty if all are zero
    std::vector<int32_t> sums;       ///< for each filter, of weights less the zero point

    std::vector<int32_t> midpoints; ///< for each filter, what its runs' starts took off its sum
    int64_t groupBlocks;

    /// Only for depthwise filters whose sums are exact: [filter][tap], less the zero point.
    std::vector<int16_t> depthwiseWeights;

private:
    [[nodiscard]] Block blockAt(int64_t index) const {
        const int64_t places = std::ssize(sources);
        return {&m_quads[index * blockRows * places], m_runStarts.data() + index * blockRows * 2 * m_runs, places,
                m_runKind, m_listed[index]};
    }
    void listPairs(int64_t block, std::span<int32_t> rowMidpoints);
    void packDepthwise(const Filters& filters);

    int64_t m_runKind = 0;
    int64_t m_runs = 0;
    std::vector<int8_t> m_quads;
    std::vector<int16_t> m_runStarts;
    std::vector<Listed> m_listed;
};

} // namespace quantscope
