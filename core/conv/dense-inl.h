// The steps of a dense integer convolution over one strip: pack, multiply, add the listed pairs.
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

#include <utility>

#include "core/conv/packed_filters.h"
#include "core/conv/planes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace quantscope::HWY_NAMESPACE {

inline constexpr bool exactByteProducts = !HWY_ARCH_X86 || HWY_TARGET <= HWY_AVX3_DL;

/// How many sums stay in registers, leaving room for the operands.
inline constexpr int64_t sumRegisters = HWY_ARCH_X86 && HWY_TARGET > HWY_AVX3 ? 8 : 16;

/// Four bytes in every 32-bit lane.
HWY_INLINE Ints broadcastWord(const void* word) {
    int32_t value = 0;
    std::memcpy(&value, word, sizeof value);
    return hn::Set(ints, value);
}

/// `offsets` gives, for each place in the summation order, where it reads relative to the strip's start.
template <Masking Mode>
void packPanel(const Strip& strip, const PackedFilters& filters, const int64_t* offsets, uint8_t* HWY_RESTRICT panel) {
    const Strip in = strip; // a copy, which the stores below cannot alias
    const int64_t places = std::ssize(filters.sources);
    const PackedFilters::Source* sources = filters.sources.data();
    const Bytes padding = hn::Set(bytes, in.padding);
    std::array<std::array<uint8_t, longestStrip>, 4> spare; // NOLINT(*-member-init): junk is masked or dropped
    for (int64_t place = 0; place < places; place += 4) {
        std::array<const uint8_t*, 4> values{};
        std::array<int64_t, 4> masks{};
        HWY_UNROLL(4)
        for (int64_t i = 0; i < 4; ++i) {
            values[i] = readable(in.memory, in.start + offsets[place + i], in.length, spare[i].data());
            masks[i] = sources[place + i].tap * in.length;
        }
        for (int64_t pixel = 0; pixel < in.length; pixel += tile) {
            const auto load = [&](size_t i)
                                  HWY_ATTR { return loadTap<Mode>(values[i], in.masks, masks[i], pixel, padding); };
            hn::StoreInterleaved4(load(0), load(1), load(2), load(3), bytes, panel + pixel * places + place * tile);
        }
    }
}

/// Calls `add(i, inputs, weights)` for one quad of places, where i counts the vectors of each row in turn.
template <int64_t Vectors, int64_t Rows, class Add>
HWY_INLINE void forQuad(const uint8_t* inputs, const int8_t* quads, int64_t quad, const Add& add) {
    std::array<Ints, Rows> weights{};
    HWY_UNROLL(8)
    for (int64_t row = 0; row < Rows; ++row)
        weights[row] = broadcastWord(quads + (quad * PackedFilters::blockRows + row) * 4);
    HWY_UNROLL(4)
    for (int64_t vector = 0; vector < Vectors; ++vector) {
        const Bytes x = inOneRegister(hn::Load(bytes, inputs + (4 * quad + vector) * tile));
        HWY_UNROLL(8)
        for (int64_t row = 0; row < Rows; ++row) add(row * Vectors + vector, x, hn::BitCast(signedBytes, weights[row]));
    }
}

/// Multiplies `Rows` filters by the first `Vectors` vectors of a tile. Rows of `sums` are longestStrip apart.
template <int64_t Vectors, int64_t Rows, int64_t RunQuads>
HWY_INLINE void multiplyTile(const uint8_t* inputs, const PackedFilters::Block& block, int64_t row,
                             const int32_t* starts, int32_t* HWY_RESTRICT sums) {
    constexpr int64_t count = Rows * Vectors;
    const uint8_t* const end = inputs + block.places * tile;
    const int8_t* quads = block.quads + 4 * row;
    std::array<Ints, count> totals{};
    HWY_UNROLL(16)
    for (int64_t i = 0; i < count; ++i) totals[i] = hn::Set(ints, starts[row + i / Vectors]);
    if constexpr (exactByteProducts) {
        for (; inputs != end; inputs += 4 * tile, quads += 4 * PackedFilters::blockRows) {
            forQuad<Vectors, Rows>(inputs, quads, 0, [&](int64_t i, Bytes x, auto weights) HWY_ATTR {
                totals[i] = inOneRegister(hn::SumOfMulQuadAccumulate(ints, x, weights, totals[i]));
            });
        }
    } else {
        const int16_t* runStarts = block.runStarts + 2 * row;
        const auto addRun = [&](int64_t length) HWY_ATTR {
            std::array<Shorts, count> run{};
            HWY_UNROLL(16)
            for (int64_t i = 0; i < count; ++i)
                run[i] = hn::BitCast(shorts, broadcastWord(runStarts + i / Vectors * 2));
            HWY_UNROLL(8)
            for (int64_t quad = 0; quad < length; ++quad) {
                forQuad<Vectors, Rows>(inputs, quads, quad, [&](int64_t i, Bytes x, auto weights) HWY_ATTR {
                    run[i] = inOneRegister(run[i] + hn::SatWidenMulPairwiseAdd(shorts, x, weights));
                });
            }
            HWY_UNROLL(16)
            for (int64_t i = 0; i < count; ++i)
                totals[i] = inOneRegister(totals[i] + hn::WidenMulPairwiseAdd(ints, run[i], hn::Set(shorts, 1)));
            inputs += 4 * length * tile;
            quads += 4 * length * PackedFilters::blockRows;
            runStarts += 2 * PackedFilters::blockRows;
        };
        while (end - inputs >= 4 * RunQuads * tile) addRun(RunQuads);
        if (inputs != end) addRun((end - inputs) / (4 * tile));
    }
    HWY_UNROLL(16)
    for (int64_t i = 0; i < count; ++i)
        hn::Store(totals[i], ints, sums + (row + i / Vectors) * longestStrip + i % Vectors * lanes);
}

template <int64_t Vectors, int64_t RunQuads>
HWY_NOINLINE HWY_FLATTEN void multiplyRows(const uint8_t* inputs, const PackedFilters::Block& block, int64_t rows,
                                           const int32_t* starts, int32_t* sums) {
    constexpr auto together = static_cast<int64_t>(
        std::bit_floor(static_cast<uint64_t>(std::min(PackedFilters::blockRows, sumRegisters / Vectors))));
    int64_t row = 0;
    for (; row + together <= rows; row += together)
        multiplyTile<Vectors, together, RunQuads>(inputs, block, row, starts, sums);
    for (; row < rows; ++row) multiplyTile<Vectors, 1, RunQuads>(inputs, block, row, starts, sums);
}

constexpr int64_t quadsInRun(size_t runKind) {
    return exactByteProducts ? 0 : PackedFilters::runLengths[runKind] / 4;
}

/// For each length of run, the kernels for one to four vectors. A run of known length is unrolled.
template <size_t... Index>
constexpr auto kernelsFor(std::index_sequence<Index...> /*all*/) {
    return std::array{multiplyRows<(Index % 4) + 1, quadsInRun(Index / 4)>...};
}

/// Multiplies the first `rows` filters of a block by a panel. Each row of sums begins from its entry in `starts`.
HWY_INLINE void multiplyPanel(const uint8_t* panel, int64_t pixels, const PackedFilters::Block& block, int64_t rows,
                              const int32_t* starts, int32_t* sums) {
    static constexpr auto kernels = kernelsFor(std::make_index_sequence<4 * PackedFilters::runLengths.size()>());
    for (int64_t pixel = 0; pixel < pixels; pixel += tile) {
        const int64_t vectors = (std::min(tile, pixels - pixel) + lanes - 1) / lanes;
        kernels[4 * block.runKind + vectors - 1](panel + pixel * block.places, block, rows, starts, sums + pixel);
    }
}

enum class PairSums : std::uint8_t { Exact, ExactAndCounted, ClampedAndCounted };

/// Adds one filter's listed pairs to its sums. Returns how many leave 16 bits, if those are counted.
template <PairSums Mode>
uint64_t addListedPairs(const uint8_t* HWY_RESTRICT panel, int64_t pixels, int64_t places,
                        std::span<const PackedFilters::ListedPair> pairs, int32_t* HWY_RESTRICT sums) {
    // Byte shuffles that widen the first or the second half of each lane to two 16-bit values.
    constexpr uint8_t o = 0x80;
    alignas(16) static constexpr std::array<std::array<uint8_t, 16>, 2> widenHalf{
        {{0, o, 1, o, 4, o, 5, o, 8, o, 9, o, 12, o, 13, o}, {2, o, 3, o, 6, o, 7, o, 10, o, 11, o, 14, o, 15, o}}};
    Ints saturated = hn::Zero(ints);
    for (int64_t pixel = 0; pixel < pixels; pixel += tile) {
        std::array<Ints, 4> totals{};
        std::array<Ints, 4> fitting{}; // less than zero by one for each pair sum that fits
        HWY_UNROLL(4)
        for (int64_t i = 0; i < 4; ++i) {
            totals[i] = hn::Load(ints, sums + pixel + i * lanes);
            fitting[i] = hn::Zero(ints);
        }
        for (const PackedFilters::ListedPair& listed : pairs) {
            const uint8_t* inputs = panel + pixel * places + (listed.pair >> 1) * (4 * tile);
            const Bytes widen = hn::LoadDup128(bytes, widenHalf[listed.pair & 1].data());
            const Shorts weights = hn::BitCast(shorts, broadcastWord(listed.weights.data()));
            HWY_UNROLL(4)
            for (int64_t i = 0; i < 4; ++i) {
                const Bytes wide = hn::TableLookupBytesOr0(hn::Load(bytes, inputs + i * tile), widen);
                const Ints exact = hn::WidenMulPairwiseAdd(ints, hn::BitCast(shorts, wide), weights);
                const Ints clamped = hn::Clamp(exact, hn::Set(ints, pairSumMin), hn::Set(ints, pairSumMax));
                totals[i] += Mode == PairSums::ClampedAndCounted ? clamped : exact;
                fitting[i] += hn::VecFromMask(ints, exact == clamped);
            }
        }
        HWY_UNROLL(4)
        for (int64_t i = 0; i < 4; ++i) {
            hn::Store(totals[i], ints, sums + pixel + i * lanes);
            const auto inStrip = hn::Iota(ints, i * lanes) < hn::Set(ints, static_cast<int32_t>(pixels - pixel));
            saturated += hn::IfThenElseZero(inStrip, fitting[i] + hn::Set(ints, static_cast<int32_t>(pairs.size())));
        }
    }
    return Mode == PairSums::Exact ? 0 : hn::ReduceSum(ints, saturated);
}

HWY_INLINE void subtractMultiple(const int32_t* inputSums, int32_t factor, int64_t length, int32_t* sums) {
    for (int64_t i = 0; i < length; i += lanes) {
        hn::Store(hn::Load(ints, sums + i) - hn::Load(ints, inputSums + i) * hn::Set(ints, factor), ints, sums + i);
    }
}

} // namespace quantscope::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
