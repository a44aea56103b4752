#include "core/kernels/packed_filters.h"

#include <algorithm>

#include "core/base/parallel.h"

namespace quantscope {

PackedFilters::PackedFilters(const Filters& filters, Pairing pairing)
    : shape(filters.shape),
      pairing(pairing),
      sums(shape.outChannels),
      groupBlocks((shape.groupFilters() + blockRows - 1) / blockRows),
      riskyPairs(shape.outChannels) {
    const std::vector<int32_t> order = summationOrder(shape, pairing);
    const int64_t places = std::ssize(order);
    const auto taps = static_cast<int32_t>(shape.taps);
    const auto offsetOf = [](int64_t place) { return place / 4 * 4 * blockRows + place % 4; };
    ones.resize(places * blockRows);
    for (int64_t place = 0; place < places; ++place) {
        const int32_t index = std::max(order[place], 0);
        sources.push_back({index / taps, index % taps});
        ones[offsetOf(place)] = order[place] == noWeight ? 0 : 1;
    }

    const int32_t toSigned = filters.codes.isSigned ? 0 : -128;
    const bool listRiskyPairs = pairing != Pairing::None || !hasExactByteProducts();
    quads.resize(shape.groups * groupBlocks * blockRows * places);
    parallelFor(shape.outChannels, (1 << 16) / places, [&](int64_t begin, int64_t end) {
        for (int64_t filter = begin; filter < end; ++filter) {
            const Codes row{filters.codes.bytes.subspan(filter * shape.depth()), filters.codes.isSigned};
            const auto weightAt = [&](int64_t place) {
                return static_cast<int16_t>(order[place] == noWeight ? 0 : row[order[place]] + toSigned);
            };
            int8_t* packed = &quads[quadsOf(filter / shape.groupFilters(), filter % shape.groupFilters())];
            int64_t sum = -(forChannel(filters.zeroPoints, filter) + toSigned) * shape.depth();
            for (int64_t place = 0; place < places; place += 2) {
                const std::array pair{weightAt(place), weightAt(place + 1)};
                sum += pair[0] + pair[1];
                if (listRiskyPairs && isRisky(pair[0], pair[1])) {
                    riskyPairs[filter].push_back({static_cast<int32_t>(place / 2), pair});
                } else {
                    packed[offsetOf(place)] = static_cast<int8_t>(pair[0]);
                    packed[offsetOf(place) + 1] = static_cast<int8_t>(pair[1]);
                }
            }
            sums[filter] = static_cast<int32_t>(sum);
        }
    });

    if (std::ranges::any_of(filters.zeroPoints, [&](int32_t zero) { return zero + toSigned != 0; })) {
        for (int64_t filter = 0; filter < shape.outChannels; ++filter) {
            zeroPoints.push_back(forChannel(filters.zeroPoints, filter) + toSigned);
        }
    }

    const bool canClamp = pairing != Pairing::None && !std::ranges::all_of(riskyPairs, &std::vector<RiskyPair>::empty);
    if (!shape.isDepthwise() || canClamp) return;
    for (int64_t filter = 0; filter < shape.outChannels; ++filter) {
        for (int64_t tap = 0; tap < taps; ++tap) {
            const int32_t weight = filters.codes[filter * taps + tap] - forChannel(filters.zeroPoints, filter);
            wideWeights.push_back(static_cast<int16_t>(weight));
        }
        if (taps % 2 == 1) wideWeights.push_back(0);
    }
}

} // namespace quantscope
