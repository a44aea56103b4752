// The steps of a dense integer convolution over one strip: pack, multiply, add the risky pairs.
//
// A panel holds the strip's inputs as [tile][place / 4][pixel][place % 4]: each 32-bit lane is one output pixel,
// and carries four inputs that meet four broadcast weights.

// Highway compiles this file once for each instruction set, so its guard must toggle.
#if defined(QUANTSCOPE_DENSE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef QUANTSCOPE_DENSE_INL_H
#undef QUANTSCOPE_DENSE_INL_H
#else
#define QUANTSCOPE_DENSE_INL_H
#endif

#include "core/kernels/packed_filters.h"
#include "core/kernels/planes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace quantscope::HWY_NAMESPACE {

inline constexpr bool exactByteProducts = !HWY_ARCH_X86 || HWY_TARGET <= HWY_AVX3_DL;

/// How many sums stay in registers, leaving room for the operands.
inline constexpr int64_t sumRegisters = HWY_ARCH_X86 && HWY_TARGET > HWY_AVX3 ? 8 : 16;

HWY_INLINE Ints addQuadProducts(Bytes inputs, Ints weights, Ints sums) {
    const auto signedWeights = hn::BitCast(signedBytes, weights);
    if constexpr (exactByteProducts) return hn::SumOfMulQuadAccumulate(ints, inputs, signedWeights, sums);
    const Shorts pairs = hn::SatWidenMulPairwiseAdd(shorts, inputs, signedWeights);
    return sums + hn::WidenMulPairwiseAdd(ints, pairs, hn::Set(shorts, 1));
}

/// Four bytes in every 32-bit lane.
HWY_INLINE Ints broadcastWord(const void* word) {
    int32_t value = 0;
    std::memcpy(&value, word, sizeof value);
    return hn::Set(ints, value);
}

/// `offsets` gives, for each place in the summation order, where it reads relative to the strip's start.
template <bool Masked>
void packPanel(const Strip& strip, const PackedFilters& filters, const int64_t* offsets, uint8_t* HWY_RESTRICT panel) {
    const Strip in = strip; // a copy, which the stores below cannot alias
    const int64_t places = std::ssize(filters.sources);
    const PackedFilters::Source* sources = filters.sources.data();
    const Bytes padding = hn::Set(bytes, in.padding);
    std::array<std::array<uint8_t, longestStrip>, 4> spare; // NOLINT(*-member-init): junk is masked or dropped
    for (int64_t place = 0; place < places; place += 4) {
        std::array<const uint8_t*, 4> values{};
        std::array<const uint8_t*, 4> masks{};
        HWY_UNROLL(4)
        for (int64_t i = 0; i < 4; ++i) {
            values[i] = readable(in.memory, in.start + offsets[place + i], in.length, spare[i].data());
            if constexpr (Masked) masks[i] = in.masks + sources[place + i].tap * in.length;
        }
        for (int64_t pixel = 0; pixel < in.length; pixel += tile) {
            const auto load = [&](size_t i) HWY_ATTR { return loadTap<Masked>(values[i], masks[i], pixel, padding); };
            hn::StoreInterleaved4(load(0), load(1), load(2), load(3), bytes, panel + pixel * places + place * tile);
        }
    }
}

/// Multiplies `Rows` filters by the first `Vectors` vectors of a tile. Rows of `sums` are longestStrip apart.
template <int64_t Vectors, int64_t Rows>
HWY_INLINE void multiplyTile(const uint8_t* HWY_RESTRICT inputs, const int8_t* HWY_RESTRICT weights, int64_t places,
                             const int32_t* starts, int32_t* HWY_RESTRICT sums) {
    std::array<Ints, Rows * Vectors> totals;
    HWY_UNROLL(16)
    for (int64_t i = 0; i < Rows * Vectors; ++i) totals[i] = hn::Set(ints, starts[i / Vectors]);
    const uint8_t* const end = inputs + places * tile;
    do {
        HWY_UNROLL(16)
        for (int64_t i = 0; i < Rows * Vectors; ++i) {
            totals[i] = addQuadProducts(hn::Load(bytes, inputs + i % Vectors * tile),
                                        broadcastWord(weights + i / Vectors * 4), totals[i]);
        }
        inputs += 4 * tile;
        weights += 4 * PackedFilters::blockRows;
    } while (inputs != end);
    HWY_UNROLL(16)
    for (int64_t i = 0; i < Rows * Vectors; ++i) {
        hn::Store(totals[i], ints, sums + i / Vectors * longestStrip + i % Vectors * lanes);
    }
}

template <int64_t Vectors>
HWY_NOINLINE void multiplyRows(const uint8_t* inputs, const int8_t* weights, int64_t places, int64_t rows,
                               const int32_t* starts, int32_t* sums) {
    constexpr auto together = static_cast<int64_t>(
        std::bit_floor(static_cast<uint64_t>(std::min(PackedFilters::blockRows, sumRegisters / Vectors))));
    int64_t row = 0;
    for (; row + together <= rows; row += together) {
        multiplyTile<Vectors, together>(inputs, weights + 4 * row, places, starts + row, sums + row * longestStrip);
    }
    for (; row < rows; ++row) {
        multiplyTile<Vectors, 1>(inputs, weights + 4 * row, places, starts + row, sums + row * longestStrip);
    }
}

/// Multiplies up to one block of filters by a panel. Each row of sums begins from its entry in `starts`.
HWY_INLINE void multiplyPanel(const uint8_t* panel, int64_t pixels, const int8_t* weights, int64_t places, int64_t rows,
                              const int32_t* starts, int32_t* sums) {
    constexpr std::array byWidth{multiplyRows<1>, multiplyRows<2>, multiplyRows<3>, multiplyRows<4>};
    for (int64_t pixel = 0; pixel < pixels; pixel += tile) {
        const int64_t vectors = (std::min(tile, pixels - pixel) + lanes - 1) / lanes;
        byWidth[vectors - 1](panel + pixel * places, weights, places, rows, starts, sums + pixel);
    }
}

/// Adds one filter's risky pairs to its sums, and returns how many leave 16 bits.
template <bool Clamp>
uint64_t addRiskyPairs(const uint8_t* HWY_RESTRICT panel, int64_t pixels, int64_t places,
                       std::span<const PackedFilters::RiskyPair> pairs, int32_t* HWY_RESTRICT sums) {
    // Byte shuffles that widen the first or the second half of each lane to two 16-bit values.
    constexpr uint8_t o = 0x80;
    alignas(16) static constexpr std::array<std::array<uint8_t, 16>, 2> widenHalf{
        {{0, o, 1, o, 4, o, 5, o, 8, o, 9, o, 12, o, 13, o}, {2, o, 3, o, 6, o, 7, o, 10, o, 11, o, 14, o, 15, o}}};
    uint64_t saturated = 0;
    for (int64_t pixel = 0; pixel < pixels; pixel += tile) {
        std::array<Ints, 4> totals;
        std::array<Ints, 4> counts;
        HWY_UNROLL(4)
        for (int64_t i = 0; i < 4; ++i) {
            totals[i] = hn::Load(ints, sums + pixel + i * lanes);
            counts[i] = hn::Zero(ints);
        }
        for (const PackedFilters::RiskyPair& risky : pairs) {
            const uint8_t* inputs = panel + pixel * places + (risky.pair >> 1) * (4 * tile);
            const Bytes widen = hn::LoadDup128(bytes, widenHalf[risky.pair & 1].data());
            const Shorts weights = hn::BitCast(shorts, broadcastWord(risky.weights.data()));
            HWY_UNROLL(4)
            for (int64_t i = 0; i < 4; ++i) {
                const Bytes wide = hn::TableLookupBytesOr0(hn::Load(bytes, inputs + i * tile), widen);
                const Ints exact = hn::WidenMulPairwiseAdd(ints, hn::BitCast(shorts, wide), weights);
                const Ints clamped = hn::Clamp(exact, hn::Set(ints, pairSumMin), hn::Set(ints, pairSumMax));
                totals[i] += Clamp ? clamped : exact;
                counts[i] = hn::MaskedAddOr(counts[i], exact != clamped, counts[i], hn::Set(ints, 1));
            }
        }
        Ints count = hn::Zero(ints);
        HWY_UNROLL(4)
        for (int64_t i = 0; i < 4; ++i) {
            hn::Store(totals[i], ints, sums + pixel + i * lanes);
            const auto inStrip = hn::Iota(ints, i * lanes) < hn::Set(ints, static_cast<int32_t>(pixels - pixel));
            count += hn::IfThenElseZero(inStrip, counts[i]);
        }
        saturated += hn::ReduceSum(ints, count);
    }
    return saturated;
}

HWY_INLINE void subtractMultiple(const int32_t* inputSums, int32_t factor, int64_t length, int32_t* sums) {
    for (int64_t i = 0; i < length; i += lanes) {
        hn::Store(hn::Load(ints, sums + i) - hn::Load(ints, inputSums + i) * hn::Set(ints, factor), ints, sums + i);
    }
}

} // namespace quantscope::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
