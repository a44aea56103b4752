// Multiplies a panel by a block of filters, and adds the block's listed pairs.

// Highway compiles this file once for each instruction set, so its guard must toggle.
#if defined(QUANTSCOPE_MULTIPLY_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef QUANTSCOPE_MULTIPLY_INL_H
#undef QUANTSCOPE_MULTIPLY_INL_H
#else
#define QUANTSCOPE_MULTIPLY_INL_H
#endif

#include <utility>

#include "core/cpu/panel-inl.h"
#include "core/cpu/products-inl.h"

HWY_BEFORE_NAMESPACE();
namespace quantscope::HWY_NAMESPACE {

/// How many sums stay in registers, leaving room for the operands.
inline constexpr int64_t sumRegisters = HWY_ARCH_X86 && HWY_TARGET > HWY_AVX3 ? 8 : 16;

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
                totals[i] = addQuads(ints, x, weights, totals[i]);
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
            for (int64_t i = 0; i < count; ++i) totals[i] = inOneRegister(totals[i] + widened(ints, run[i]));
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

/// For a pixel or a few, which would leave most lanes idle: here each lane is a filter of the block.
template <int64_t RunQuads>
HWY_NOINLINE HWY_FLATTEN void multiplyPixel(const uint8_t* inputs, const PackedFilters::Block& block, int64_t rows,
                                            const int32_t* starts, int32_t* sums) {
    constexpr int64_t blockRows = PackedFilters::blockRows;
    constexpr int64_t runQuads = exactByteProducts ? 4 : RunQuads; // runs also keep chains of exact sums short
    const hn::CappedTag<int32_t, blockRows> tag;
    const hn::Repartition<int16_t, decltype(tag)> pairs;
    std::array<int32_t, blockRows> totals{};
    for (int64_t row = 0; row < rows; row += hn::MaxLanes(tag)) {
        auto total = hn::Zero(tag);
        const auto addRun = [&](int64_t run, int64_t length) HWY_ATTR {
            auto exact = hn::Zero(tag);
            auto narrow =
                exactByteProducts ? hn::Zero(pairs) : hn::LoadU(pairs, block.runStarts + 2 * (run * blockRows + row));
            HWY_UNROLL(8)
            for (int64_t i = 0; i < length; ++i) {
                const int64_t quad = run * runQuads + i;
                const auto x = hn::ResizeBitCast(hn::Repartition<uint8_t, decltype(tag)>(),
                                                 broadcastWord(inputs + 4 * quad * tile));
                const auto weights =
                    hn::LoadU(hn::Repartition<int8_t, decltype(tag)>(), block.quads + 4 * (quad * blockRows + row));
                if constexpr (exactByteProducts)
                    exact = addQuads(tag, x, weights, exact);
                else
                    narrow += hn::SatWidenMulPairwiseAdd(pairs, x, weights);
            }
            total += exactByteProducts ? exact : widened(tag, narrow);
        };
        const int64_t runs = block.places / 4 / runQuads;
        const int64_t rest = block.places / 4 % runQuads;
        for (int64_t run = 0; run < runs; ++run) addRun(run, runQuads);
        if (rest > 0) addRun(runs, rest);
        hn::StoreU(total, tag, &totals[row]);
    }
    for (int64_t row = 0; row < rows; ++row)
        sums[row * longestStrip] = static_cast<int32_t>(int64_t{totals[row]} + starts[row]);
}

constexpr int64_t quadsInRun(size_t runKind) {
    return exactByteProducts ? 0 : PackedFilters::runLengths[runKind] / 4;
}

/// For each length of run, the kernels for a pixel and for one to four vectors. A run of known length is unrolled.
template <size_t... Kind>
constexpr auto kernelsFor(std::index_sequence<Kind...> /*all*/) {
    return std::array{std::array{multiplyPixel<quadsInRun(Kind)>, multiplyRows<1, quadsInRun(Kind)>,
                                 multiplyRows<2, quadsInRun(Kind)>, multiplyRows<3, quadsInRun(Kind)>,
                                 multiplyRows<4, quadsInRun(Kind)>}...};
}

/// Multiplies the first `rows` filters of a block by a panel. Each row of sums begins from its entry in `starts`.
HWY_INLINE void multiplyPanel(const uint8_t* panel, int64_t pixels, const PackedFilters::Block& block, int64_t rows,
                              const int32_t* starts, int32_t* sums) {
    static constexpr auto allKernels = kernelsFor(std::make_index_sequence<PackedFilters::runLengths.size()>());
    const auto& kernels = allKernels[block.runKind];
    // A lone pixel costs about a sixth of a block's vector, and as much again as 32 places to spread over the rows.
    const int64_t rest = pixels % lanes;
    const int64_t inVectors = rest * (block.places + 32) * 8 <= block.places * rows * 5 ? pixels - rest : pixels;
    for (int64_t pixel = 0; pixel < inVectors; pixel += tile) {
        const int64_t vectors = (std::min(tile, inVectors - pixel) + lanes - 1) / lanes;
        kernels[vectors](panel + pixel * block.places, block, rows, starts, sums + pixel);
    }
    for (int64_t pixel = inVectors; pixel < pixels; ++pixel)
        kernels[0](panel + pixel / tile * tile * block.places + pixel % tile * 4, block, rows, starts, sums + pixel);
}

enum class PairSums : std::uint8_t { Exact, ExactAndCounted, ClampedAndCounted };

/// Adds a block's listed pairs to its sums. If they are counted, those that leave 16 bits go into each row's
/// `saturated`.
template <PairSums Mode>
void addListedPairs(const uint8_t* HWY_RESTRICT panel, int64_t pixels, int64_t places,
                    std::span<const PackedFilters::ListedRow> rows, int32_t* HWY_RESTRICT sums, uint64_t* saturated) {
    // Byte shuffles that widen the first or the second half of each lane to two 16-bit values.
    constexpr uint8_t o = 0x80;
    alignas(16) static constexpr std::array<std::array<uint8_t, 16>, 2> widenHalf{
        {{0, o, 1, o, 4, o, 5, o, 8, o, 9, o, 12, o, 13, o}, {2, o, 3, o, 6, o, 7, o, 10, o, 11, o, 14, o, 15, o}}};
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
                const uint8_t* inputs = panel + pixel * places + (pair.pair >> 1) * (4 * tile);
                const Bytes widen = hn::LoadDup128(bytes, widenHalf[pair.pair & 1].data());
                const Shorts weights = hn::BitCast(shorts, broadcastWord(pair.weights.data()));
                HWY_UNROLL(4)
                for (int64_t i = 0; i < 4; ++i) {
                    const Bytes wide = hn::TableLookupBytesOr0(hn::Load(bytes, inputs + i * tile), widen);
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

HWY_INLINE void subtractMultiple(const int32_t* inputSums, int32_t factor, int64_t length, int32_t* sums) {
    for (int64_t i = 0; i < length; i += lanes) {
        hn::Store(hn::Load(ints, sums + i) - hn::Load(ints, inputSums + i) * hn::Set(ints, factor), ints, sums + i);
    }
}

} // namespace quantscope::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
