// Multiplies a block of filters by one pixel, which would leave most lanes idle: here each lane is a filter.

// Highway compiles this file once for each instruction set, so its guard must toggle.
#if defined(QUANTSCOPE_LONE_PIXEL_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef QUANTSCOPE_LONE_PIXEL_INL_H
#undef QUANTSCOPE_LONE_PIXEL_INL_H
#else
#define QUANTSCOPE_LONE_PIXEL_INL_H
#endif

#include "core/cpu/packed_filters.h"
#include "core/cpu/products-inl.h"

HWY_BEFORE_NAMESPACE();
namespace quantscope::HWY_NAMESPACE {

/// One for each row, in whole vectors.
using BlockSums = std::array<int32_t, std::max(PackedFilters::blockRows, lanes)>;

/// How many pixels share a pass over the weights.
inline constexpr int64_t pixelsTogether = exactByteProducts ? 4 : 1;

/// A vector twice as wide as a block takes two quads at once, so that a filter has two lanes.
template <int64_t Pixels>
HWY_INLINE void sumExactly(const uint32_t* inputs, int64_t stride, const PackedFilters::Block& block, BlockSums* sums) {
    constexpr int64_t blockRows = PackedFilters::blockRows;
    constexpr int64_t together = lanes > blockRows ? 2 : 1;
    constexpr int64_t chains = PackedFilters::spareQuads / 2;
    using Word = hwy::SignedFromSize<4 * together>;
    const Ints lane = hn::Iota(ints, 0);
    const auto sideBySide =
        hn::IndicesFromVec(ints, hn::ShiftRight<1>(lane) + hn::ShiftLeft<3>(lane & hn::Set(ints, 1)));
    for (int64_t row = 0; row < blockRows; row += lanes) {
        std::array<Ints, chains> totals{};
        for (int64_t first = 0; first < block.places / 4; first += chains / Pixels * together) {
            unrolled<chains / Pixels>([&](int64_t step) HWY_ATTR {
                const int64_t quad = first + step * together;
                Ints weights = hn::BitCast(ints, hn::LoadU(signedBytes, block.quads + 4 * (quad * blockRows + row)));
                if constexpr (together == 2) weights = hn::TableLookupLanes(weights, sideBySide);
                unrolled<Pixels>([&](int64_t pixel) HWY_ATTR {
                    Ints& total = totals[step * Pixels + pixel];
                    total = addQuads(hn::BitCast(bytes, broadcastWord<Word>(inputs + pixel * stride + quad)),
                                     hn::BitCast(signedBytes, weights), total);
                });
            });
        }
        unrolled<chains>([&](int64_t i) HWY_ATTR { totals[i] = inOneRegister(totals[i]); });
        unrolled<chains - Pixels>([&](int64_t i) HWY_ATTR { totals[i % Pixels] += totals[Pixels + i]; });
        unrolled<Pixels>([&](int64_t pixel) HWY_ATTR {
            Ints total = totals[pixel];
            if constexpr (together == 2) total = hn::ConcatEven(ints, total, total) + hn::ConcatOdd(ints, total, total);
            hn::StoreU(total, ints, &sums[pixel][row]);
        });
    }
}

template <int64_t RunQuads>
HWY_INLINE BlockSums pixelSumsInRuns(const uint32_t* inputs, const PackedFilters::Block& block) {
    constexpr int64_t blockRows = PackedFilters::blockRows;
    const hn::CappedTag<int32_t, blockRows> tag;
    const hn::Repartition<int16_t, decltype(tag)> pairs;
    BlockSums sums{};
    for (int64_t row = 0; row < blockRows; row += hn::MaxLanes(tag)) {
        auto total = hn::Zero(tag);
        for (int64_t run = 0; run * RunQuads < block.places / 4; ++run) {
            auto narrow = hn::LoadU(pairs, block.runStarts + 2 * (run * blockRows + row));
            HWY_UNROLL(8)
            for (int64_t i = 0; i < RunQuads; ++i) {
                const int64_t quad = run * RunQuads + i;
                narrow += hn::SatWidenMulPairwiseAdd(
                    pairs, hn::ResizeBitCast(hn::Repartition<uint8_t, decltype(tag)>(), broadcastWord(inputs + quad)),
                    hn::LoadU(hn::Repartition<int8_t, decltype(tag)>(), block.quads + 4 * (quad * blockRows + row)));
            }
            total += widened(tag, narrow);
        }
        hn::StoreU(total, tag, &sums[row]);
    }
    return sums;
}

/// Sums one pixel, or up to `pixelsTogether`. Each pixel's quads must end in `spareQuads` of zeros.
HWY_NOINLINE HWY_FLATTEN inline void sumPixels(const uint32_t* inputs, int64_t stride, int64_t pixels,
                                               const PackedFilters::Block& block, BlockSums* sums) {
    if constexpr (exactByteProducts) // elsewhere pixelsTogether is 1, and the two calls are alike
        pixels == 1 ? sumExactly<1>(inputs, stride, block, sums)
                    : sumExactly<pixelsTogether>(inputs, stride, block, sums); // NOLINT(*-redundant-expression)
    else
        *sums = withRunQuads(block, [&](auto runQuads) HWY_ATTR { return pixelSumsInRuns<runQuads()>(inputs, block); });
}

} // namespace quantscope::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
