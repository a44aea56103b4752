// Adds the pairs that were taken out of a block of filters, and counts those that saturate.

// Highway compiles this file once for each instruction set, so its guard must toggle.
#if defined(QUANTSCOPE_LISTED_PAIRS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef QUANTSCOPE_LISTED_PAIRS_INL_H
#undef QUANTSCOPE_LISTED_PAIRS_INL_H
#else
#define QUANTSCOPE_LISTED_PAIRS_INL_H
#endif

#include "core/cpu/panel-inl.h"
#include "core/cpu/products-inl.h"

HWY_BEFORE_NAMESPACE();
namespace quantscope::HWY_NAMESPACE {

enum class PairSums : std::uint8_t { Exact, ExactAndCounted, ClampedAndCounted };

/// Adds a block's listed pairs to its sums. If they are counted, those that leave 16 bits go into each row's
/// `saturated`.
template <PairSums Mode>
void addListedPairs(const Panel panel, std::span<const PackedFilters::ListedRow> rows, int32_t* HWY_RESTRICT sums,
                    uint64_t* saturated) {
    // Byte shuffles that widen the first or the second half of each lane to two 16-bit values.
    constexpr uint8_t o = 0x80;
    alignas(16) static constexpr std::array<std::array<uint8_t, 16>, 2> widenHalf{
        {{0, o, 1, o, 4, o, 5, o, 8, o, 9, o, 12, o, 13, o}, {2, o, 3, o, 6, o, 7, o, 10, o, 11, o, 14, o, 15, o}}};
    const int64_t pixels = panel.pixels;
    const Bytes padding = hn::Set(bytes, panel.padding);
    for (const PackedFilters::ListedRow& listed : rows) {
        const std::span<const PackedFilters::ListedPair> pairs = listed.pairs;
        int32_t* const row = sums + listed.row * longestStrip;
        Ints fitting = hn::Zero(ints); // less than zero by one for each pair sum that fits
        for (int64_t pixel = 0; pixel < pixels; pixel += tile) {
            std::array<Ints, 4> totals{};
            std::array<Ints, 4> fits{};
            HWY_UNROLL(4)
            for (int64_t i = 0; i < 4; ++i) {
                totals[i] = hn::Load(ints, row + pixel + i * lanes);
                fits[i] = hn::Zero(ints);
            }
            for (const PackedFilters::ListedPair& pair : pairs) {
                const uint8_t* inputs = exactByteProducts
                                            ? panel.tileAt(pair.section, pixel) + (pair.pair >> 1) * panel.quadStride
                                            : panel.start + pixel * 4 * panel.quads + (pair.pair >> 1) * (4 * tile);
                const Bytes widen = hn::LoadDup128(bytes, widenHalf[pair.pair & 1].data());
                const Shorts weights = hn::BitCast(shorts, broadcastWord(pair.weights.data()));
                HWY_UNROLL(4)
                for (int64_t i = 0; i < 4; ++i) {
                    Bytes x = hn::LoadU(bytes, inputs + i * tile);
                    if (exactByteProducts && panel.masks != nullptr)
                        x = hn::IfVecThenElse(hn::Load(bytes, panel.masksAt(pair.section, pixel) + i * tile), x,
                                              padding);
                    const Bytes wide = hn::TableLookupBytesOr0(x, widen);
                    const Ints exact = hn::WidenMulPairwiseAdd(ints, hn::BitCast(shorts, wide), weights);
                    const Ints clamped = hn::Clamp(exact, hn::Set(ints, pairSumMin), hn::Set(ints, pairSumMax));
                    totals[i] += Mode == PairSums::ClampedAndCounted ? clamped : exact;
                    fits[i] += hn::VecFromMask(ints, exact == clamped);
                }
            }
            HWY_UNROLL(4)
            for (int64_t i = 0; i < 4; ++i) {
                hn::Store(totals[i], ints, row + pixel + i * lanes);
                const auto inStrip = hn::Iota(ints, i * lanes) < hn::Set(ints, static_cast<int32_t>(pixels - pixel));
                fitting += HWY_LIKELY(pixel + tile <= pixels) ? fits[i] : hn::IfThenElseZero(inStrip, fits[i]);
            }
        }
        if constexpr (Mode != PairSums::Exact)
            saturated[listed.row] += pixels * std::ssize(pairs) + hn::ReduceSum(ints, fitting);
    }
}

} // namespace quantscope::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
