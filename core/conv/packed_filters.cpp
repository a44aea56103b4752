#include "core/conv/packed_filters.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "core/base/parallel.h"

namespace quantscope {
namespace {

constexpr int32_t largestRunMagnitude = 255;

/// A filter's weights as signed codes, in summation order.
std::vector<int16_t> orderedWeights(const Filters& filters, const std::vector<int32_t>& order, int64_t filter) {
    const Codes row{filters.codes.bytes.subspan(filter * filters.shape.depth()), filters.codes.isSigned};
    const int32_t toSigned = row.isSigned ? 0 : -128;
    std::vector<int16_t> weights(order.size());
    std::ranges::transform(order, weights.begin(),
                           [&](int32_t index) { return index == noWeight ? 0 : row[index] + toSigned; });
    return weights;
}

int32_t magnitudeOfPair(const int16_t* pair) {
    return std::abs(pair[0]) + std::abs(pair[1]);
}

/// Each 16-bit lane adds every other pair, so a run has two such magnitudes.
int32_t magnitudeOfLane(const std::vector<int16_t>& weights, int64_t firstPlace, int64_t end) {
    int32_t magnitude = 0;
    for (int64_t place = firstPlace; place < end; place += 4) magnitude += magnitudeOfPair(&weights[place]);
    return magnitude;
}

/// Longer runs widen less often, and list more pairs. A few filters are enough to find the balance.
int64_t chooseRunKind(const Filters& filters, const std::vector<int32_t>& order) {
    constexpr int64_t listedPairCost = 4; // in widenings
    constexpr std::array lengths = PackedFilters::runLengths;
    std::array<int64_t, lengths.size()> costs{};
    const int64_t places = std::ssize(order);
    for (int64_t filter = 0; filter < filters.shape.outChannels; filter += filters.shape.outChannels / 8 + 1) {
        const std::vector<int16_t> weights = orderedWeights(filters, order, filter);
        for (size_t i = 0; i < lengths.size(); ++i) {
            for (int64_t start = 0; start < places; start += lengths[i]) {
                const auto excess = [&](int64_t lane) { // a listed pair takes about half the limit with it
                    return std::max(magnitudeOfLane(weights, start + lane, std::min(start + lengths[i], places)) - 128,
                                    0) /
                           128;
                };
                costs[i] += 1 + listedPairCost * (excess(0) + excess(2));
            }
        }
    }
    return std::ranges::min_element(costs) - costs.begin();
}

int64_t offsetInBlock(int64_t row, int64_t place) {
    return place / 4 * 4 * PackedFilters::blockRows + row * 4 + place % 4;
}

} // namespace

PackedFilters::PackedFilters(const Filters& filters, Pairing pairing)
    : shape(filters.shape),
      pairing(pairing),
      sums(shape.outChannels),
      midpoints(shape.outChannels),
      groupBlocks((shape.groupFilters() + blockRows - 1) / blockRows) {
    const std::vector<int32_t> order = summationOrder(shape, pairing);
    const int64_t places = std::ssize(order);
    const int64_t blocks = shape.groups * groupBlocks;
    if (!hasExactByteProducts()) {
        m_runKind = chooseRunKind(filters, order);
        m_runs = (places + runLengths[m_runKind] - 1) / runLengths[m_runKind];
    }
    m_quads.resize((blocks + 1) * blockRows * places);
    m_runStarts.resize((blocks + 1) * blockRows * 2 * m_runs);
    m_listed.resize(blocks + 1);
    const auto taps = static_cast<int32_t>(shape.taps);
    for (int64_t place = 0; place < places; ++place) {
        const int32_t index = std::max(order[place], 0);
        sources.push_back({index / taps, index % taps});
        m_quads[blocks * blockRows * places + offsetInBlock(0, place)] = order[place] == noWeight ? 0 : 1;
    }

    const auto zeroPointOf = [&](int64_t filter) {
        return forChannel(filters.zeroPoints, filter) - (filters.codes.isSigned ? 0 : 128);
    };
    for (int64_t filter = 0; filter < shape.outChannels; ++filter) zeroPoints.push_back(zeroPointOf(filter));
    if (std::ranges::count(zeroPoints, 0) == shape.outChannels) zeroPoints.clear();
    parallelFor(blocks, (1 << 13) / places, [&](int64_t begin, int64_t end) {
        for (int64_t block = begin; block < end; ++block) {
            const int64_t firstRow = block % groupBlocks * blockRows;
            for (int64_t row = 0; row < std::min(blockRows, shape.groupFilters() - firstRow); ++row) {
                const int64_t filter = block / groupBlocks * shape.groupFilters() + firstRow + row;
                std::vector<int16_t> weights = orderedWeights(filters, order, filter);
                sums[filter] = static_cast<int32_t>(
                    std::accumulate(weights.begin(), weights.end(), -zeroPointOf(filter) * shape.depth()));
                packFilter(std::move(weights), filter, block, row);
            }
        }
    });
    if (shape.isDepthwise() && riskyPairs() == 0) packDepthwise(filters);
}

void PackedFilters::packFilter(std::vector<int16_t> weights, int64_t filter, int64_t blockIndex, int64_t row) {
    const int64_t places = std::ssize(weights);
    Listed& listed = m_listed[blockIndex];
    const auto list = [&](int64_t place, std::vector<ListedRow>& rows) {
        if (rows.empty() || rows.back().row != row) rows.push_back({row});
        rows.back().pairs.push_back({static_cast<int32_t>(place / 2),
                                     {std::exchange(weights[place], 0), std::exchange(weights[place + 1], 0)}});
    };
    for (int64_t place = 0; place < places && (pairing != Pairing::None || m_runs > 0); place += 2) {
        if (isRisky(weights[place], weights[place + 1]))
            list(place, pairing == Pairing::None ? listed.exact : listed.counted);
    }

    for (int64_t lane = 0; lane < 2 * m_runs; ++lane) {
        const int64_t first = lane / 2 * runLengths[m_runKind] + lane % 2 * 2;
        const int64_t end = std::min((lane / 2 + 1) * runLengths[m_runKind], places);
        while (magnitudeOfLane(weights, first, end) > largestRunMagnitude) {
            int64_t largest = first;
            for (int64_t place = first; place < end; place += 4) {
                if (magnitudeOfPair(&weights[place]) > magnitudeOfPair(&weights[largest])) largest = place;
            }
            list(largest, listed.exact);
        }
        int32_t midpoint = 0;
        for (int64_t place = first; place < end; place += 4) midpoint += 128 * (weights[place] + weights[place + 1]);
        m_runStarts[((blockIndex * m_runs + lane / 2) * blockRows + row) * 2 + lane % 2] =
            static_cast<int16_t>(-midpoint);
        midpoints[filter] = static_cast<int32_t>(int64_t{midpoints[filter]} + midpoint);
    }

    int8_t* const quads = &m_quads[blockIndex * blockRows * places];
    for (int64_t place = 0; place < places; place += 4)
        std::copy_n(&weights[place], 4, quads + offsetInBlock(row, place));
}

void PackedFilters::packDepthwise(const Filters& filters) {
    for (int64_t filter = 0; filter < shape.outChannels; ++filter) {
        for (int64_t tap = 0; tap < shape.taps; ++tap) {
            depthwiseWeights.push_back(static_cast<int16_t>(filters.codes[filter * shape.taps + tap] -
                                                            forChannel(filters.zeroPoints, filter)));
        }
    }
}

uint64_t PackedFilters::riskyPairs() const {
    uint64_t count = 0;
    for (const Listed& listed : m_listed) {
        for (const ListedRow& row : listed.counted) count += row.pairs.size();
    }
    return count;
}

} // namespace quantscope
