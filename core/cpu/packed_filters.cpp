#include "core/cpu/packed_filters.h"

#include <algorithm>
#include <cstring>
#include <ranges>
#include <utility>

#include "core/base/parallel.h"

namespace quantscope {
namespace {

constexpr int32_t largestRunMagnitude = 255;
constexpr int64_t blockRows = PackedFilters::blockRows;

/// A 16-bit lane adds every other pair of one filter's run, so a quad of places has two lanes for each row.
constexpr int64_t lanes = 2 * blockRows;

/// Writes some filters as signed codes, in a block's layout.
void interleave(const Filters& filters, const std::vector<int32_t>& order, int64_t first, int64_t rows, int8_t* quads) {
    const uint8_t flip = filters.codes.isSigned ? 0 : 0x80;
    const int64_t depth = filters.shape.depth();
    const int64_t places = std::ssize(order);
    const int64_t inOrder = filters.shape.taps == 1 ? depth / 4 * 4 : 0;
    for (int64_t row = 0; row < rows; ++row) {
        const uint8_t* const codes = filters.codes.bytes.data() + (first + row) * depth;
        int8_t* to = quads + 4 * row;
        for (int64_t place = 0; place < inOrder; place += 4, to += 4 * blockRows) {
            uint32_t quad = 0;
            std::memcpy(&quad, codes + place, 4);
            quad ^= flip * 0x01010101U;
            std::memcpy(to, &quad, 4);
        }
        for (const int32_t* index = order.data() + inOrder; index != order.data() + places;
             index += 4, to += 4 * blockRows) {
#pragma GCC unroll 4
            for (int64_t i = 0; i < 4; ++i)
                to[i] = static_cast<int8_t>(index[i] == noWeight ? 0 : codes[index[i]] ^ flip);
        }
    }
}

/// For each lane of one run.
struct RunTotals {
    RunTotals(const int8_t* quads, int64_t count) {
        for (; count > 0; --count, quads += 2 * lanes) {
#pragma omp simd
            for (int64_t lane = 0; lane < lanes; ++lane) {
                const int16_t first = quads[2 * lane];
                const int16_t second = quads[2 * lane + 1];
                const auto sum = static_cast<int16_t>(first + second);
                sums[lane] = static_cast<int16_t>(sums[lane] + sum);
                magnitudes[lane] = static_cast<int16_t>(magnitudes[lane] + std::abs(first) + std::abs(second));
                isRisky[lane] |= static_cast<int16_t>((sum > largestSafePair) | (sum < -largestSafePair));
            }
        }
    }

    std::array<int16_t, lanes> sums{};
    std::array<int16_t, lanes> magnitudes{};
    std::array<int16_t, lanes> isRisky{};
};

/// Longer runs widen less often, and list more pairs. One block is enough to find the balance.
int64_t chooseRunKind(const Filters& filters, const std::vector<int32_t>& order) {
    constexpr int64_t listedPairCost = 4; // in widenings
    const int64_t places = std::ssize(order);
    const int64_t rows = std::min(blockRows, filters.shape.outChannels);
    std::vector<int8_t> quads(blockRows * places);
    for (int64_t row = 0; row < rows; ++row)
        interleave(filters, order, row * filters.shape.outChannels / rows, 1, &quads[4 * row]);
    const auto costOf = [&](int64_t length) {
        int64_t cost = 0;
        for (int64_t start = 0; start < places; start += length) {
            cost += rows;
            // A listed pair takes about half the limit with it.
            for (const int16_t magnitude :
                 RunTotals(&quads[start * blockRows], std::min(length, places - start) / 4).magnitudes)
                cost += listedPairCost * (std::max(magnitude - 128, 0) / 128);
        }
        return cost;
    };
    return std::ranges::min_element(PackedFilters::runLengths, {}, costOf) - PackedFilters::runLengths.begin();
}

/// Filling each tap's last quad wastes products, and saves packing the input for every tap. The products must then mask
/// their inputs, which only the cheap exact ones can afford.
bool suitsSections(const FilterShape& shape, Pairing pairing) {
    constexpr int64_t packingCost = 12; // in filters
    constexpr int64_t fewestChannels = 12;
    const int64_t channels = shape.groupChannels;
    return hasExactByteProducts() && channels >= fewestChannels &&
           (pairing != Pairing::AcrossTaps || channels % 2 == 0) &&
           (-channels & 3) * shape.groupFilters() < packingCost * channels;
}

int32_t sumOf(const Filters& filters, int64_t filter) {
    const int64_t depth = filters.shape.depth();
    const uint8_t* const codes = filters.codes.bytes.data() + filter * depth;
    const uint8_t flip = filters.codes.isSigned ? 0x80 : 0;
    uint32_t sum = 0;
#pragma omp simd reduction(+ : sum)
    for (int64_t i = 0; i < depth; ++i) sum += static_cast<uint8_t>(codes[i] ^ flip);
    return static_cast<int32_t>(sum - (forChannel(filters.zeroPoints, filter) + flip) * depth);
}

/// Takes pairs out of one lane of a run.
struct Lane {
    int8_t* quads; ///< of the block
    int64_t lane;
    int64_t firstQuad;
    int64_t endQuad;
    int64_t sectionQuads;
    RunTotals& totals;

    void takeRisky(std::vector<PackedFilters::ListedPair>& listed) const {
        for (int64_t quad = firstQuad; quad < endQuad; ++quad) {
            if (isRisky(pair(quad)[0], pair(quad)[1])) take(quad, listed);
        }
    }

    void takeLargest(std::vector<PackedFilters::ListedPair>& listed) const {
        take(std::ranges::max(std::views::iota(firstQuad, endQuad), {}, [&](int64_t quad) { return magnitude(quad); }),
             listed);
    }

    void take(int64_t quad, std::vector<PackedFilters::ListedPair>& listed) const {
        totals.magnitudes[lane] -= magnitude(quad);
        totals.sums[lane] -= pair(quad)[0] + pair(quad)[1];
        listed.push_back({static_cast<int32_t>(quad / sectionQuads),
                          static_cast<int32_t>(quad % sectionQuads * 2 + lane % 2),
                          {std::exchange(pair(quad)[0], 0), std::exchange(pair(quad)[1], 0)}});
    }

    [[nodiscard]] int8_t* pair(int64_t quad) const { return quads + 2 * (quad * lanes + lane); }
    [[nodiscard]] int32_t magnitude(int64_t quad) const { return std::abs(pair(quad)[0]) + std::abs(pair(quad)[1]); }
};

} // namespace

PackedFilters::PackedFilters(const Filters& filters, Pairing pairing)
    : shape(filters.shape),
      pairing(pairing),
      sections(suitsSections(shape, pairing) ? shape.taps : 1),
      sums(shape.outChannels),
      midpoints(shape.outChannels),
      groupBlocks((shape.groupFilters() + blockRows - 1) / blockRows) {
    const std::vector<int32_t> order = summationOrder(shape, pairing, sections > 1 ? 4 : 1);
    const int64_t places = std::ssize(order);
    const int64_t blocks = shape.groups * groupBlocks;
    if (!hasExactByteProducts()) {
        m_runKind = chooseRunKind(filters, order);
        m_runs = (places + runLengths[m_runKind] - 1) / runLengths[m_runKind];
    }
    m_quads.resize(((blocks + 1) * places + 4 * spareQuads) * blockRows);
    m_runStarts.resize((blocks + 1) * lanes * m_runs);
    m_listed.resize(blocks + 1);
    const auto taps = static_cast<int32_t>(shape.taps);
    for (int64_t place = 0; place < places; ++place) {
        const int32_t index = std::max(order[place], 0);
        sources.push_back({index / taps, index % taps});
        m_quads[(blocks * places + place / 4 * 4) * blockRows + place % 4] = order[place] == noWeight ? 0 : 1;
    }

    for (int64_t filter = 0; filter < shape.outChannels; ++filter)
        zeroPoints.push_back(forChannel(filters.zeroPoints, filter) - (filters.codes.isSigned ? 0 : 128));
    if (std::ranges::count(zeroPoints, 0) == shape.outChannels) zeroPoints.clear();
    parallelFor(blocks, (1 << 14) / places, [&](int64_t begin, int64_t end) {
        for (int64_t block = begin; block < end; ++block) {
            const int64_t firstRow = block % groupBlocks * blockRows;
            const int64_t first = block / groupBlocks * shape.groupFilters() + firstRow;
            const int64_t rows = std::min(blockRows, shape.groupFilters() - firstRow);
            for (int64_t filter = first; filter < first + rows; ++filter) sums[filter] = sumOf(filters, filter);
            interleave(filters, order, first, rows, &m_quads[block * blockRows * places]);
            if (pairing != Pairing::None || m_runs > 0) listPairs(block, std::span(midpoints).subspan(first, rows));
        }
    });
    if (shape.isDepthwise() && riskyPairs() == 0) packDepthwise(filters);
}

void PackedFilters::listPairs(int64_t block, std::span<int32_t> rowMidpoints) {
    const int64_t quadCount = std::ssize(sources) / 4;
    const int64_t runQuads = (m_runs > 0 ? runLengths[m_runKind] : runLengths.back()) / 4;
    int8_t* const quads = &m_quads[block * blockRows * 4 * quadCount];
    std::array<std::vector<ListedPair>, blockRows> counted;
    std::array<std::vector<ListedPair>, blockRows> exact;
    std::array<uint32_t, lanes> laneMidpoints{};
    for (int64_t run = 0; run * runQuads < quadCount; ++run) {
        const int64_t end = std::min((run + 1) * runQuads, quadCount);
        RunTotals totals(quads + run * runQuads * 2 * lanes, end - run * runQuads);
        for (int64_t i = 0; i < lanes; ++i) {
            const auto lane = [&] { return Lane{quads, i, run * runQuads, end, quadCount / sections, totals}; };
            if (totals.isRisky[i] != 0) lane().takeRisky((pairing == Pairing::None ? exact : counted)[i / 2]);
            while (totals.magnitudes[i] > largestRunMagnitude && m_runs > 0) lane().takeLargest(exact[i / 2]);
        }
        if (m_runs == 0) continue;
        int16_t* const starts = &m_runStarts[(block * m_runs + run) * lanes];
#pragma omp simd
        for (int64_t i = 0; i < lanes; ++i) {
            starts[i] = static_cast<int16_t>(-128 * totals.sums[i]);
            laneMidpoints[i] += 128 * totals.sums[i];
        }
    }
    for (int64_t row = 0; row < std::ssize(rowMidpoints); ++row) {
        rowMidpoints[row] = static_cast<int32_t>(laneMidpoints[2 * row] + laneMidpoints[2 * row + 1]);
        if (!counted[row].empty()) m_listed[block].counted.push_back({row, std::move(counted[row])});
        if (!exact[row].empty()) m_listed[block].exact.push_back({row, std::move(exact[row])});
    }
}

void PackedFilters::packDepthwise(const Filters& filters) {
    for (int64_t filter = 0; filter < shape.outChannels; ++filter) {
        for (int64_t tap = 0; tap < shape.taps; ++tap) {
            depthwiseWeights.push_back(static_cast<int16_t>(filters.codes[filter * shape.taps + tap] -
                                                            forChannel(filters.zeroPoints, filter)));
        }
    }
}

std::vector<int32_t> PackedFilters::startsFor(const Activations& input, const OutputStage& stage, bool inRuns) const {
    std::vector<int32_t> starts(shape.outChannels);
    std::ranges::copy(stage.bias, starts.begin());
    const uint32_t zero = input.unsignedZeroPoint();
    const uint32_t kept = inRuns ? UINT32_MAX : 0;
    int32_t* const values = starts.data();
    const int32_t* const taken = midpoints.data();
    const int32_t* const totals = sums.data();
    const int64_t count = shape.outChannels;
#pragma omp simd
    for (int64_t i = 0; i < count; ++i)
        values[i] = static_cast<int32_t>(values[i] + (taken[i] & kept) - zero * totals[i]);
    return starts;
}

uint64_t PackedFilters::riskyPairs() const {
    uint64_t count = 0;
    for (const Listed& listed : m_listed) {
        for (const ListedRow& row : listed.counted) count += row.pairs.size();
    }
    return count;
}

} // namespace quantscope
