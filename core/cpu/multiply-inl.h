// Multiplies a panel by a block of filters, with a pixel in each lane.

// Highway compiles this file once for each instruction set, so its guard must toggle.
#if defined(QUANTSCOPE_MULTIPLY_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef QUANTSCOPE_MULTIPLY_INL_H
#undef QUANTSCOPE_MULTIPLY_INL_H
#else
#define QUANTSCOPE_MULTIPLY_INL_H
#endif

#include "core/conv/requantize-inl.h"
#include "core/cpu/panel-inl.h"
#include "core/cpu/products-inl.h"

HWY_BEFORE_NAMESPACE();
namespace quantscope::HWY_NAMESPACE {

/// How many sums stay in registers, leaving room for the operands.
inline constexpr int64_t sumRegisters = HWY_ARCH_X86 && HWY_TARGET > HWY_AVX3 ? 8 : exactByteProducts ? 24 : 16;

/// Takes the sums of a tile, in rows that are longestStrip apart.
struct SumWriter {
    int32_t* sums;

    HWY_INLINE void write(int64_t row, int64_t pixel, const TileSums& totals) const {
        unrolled<4>([&](int64_t i)
                        HWY_ATTR { hn::Store(totals[i], ints, sums + row * longestStrip + pixel + i * lanes); });
    }
};

/// Requantizes them at once, which overlaps the products of the next tile.
struct CodeWriter {
    Shorts zero;
    Bytes sign;
    const float* factors; ///< for each row, under 1, and readable for a vector past the block
    uint8_t* codes;
    int64_t stride;
    int64_t pixels; ///< that are in vectors

    HWY_INLINE void write(int64_t row, int64_t pixel, const TileSums& sums) const {
        storeUpTo(inLaneOrder(narrowed(sums, hn::Set(floats, factors[row]), zero, shrunkInFloat)) ^ sign,
                  codes + row * stride + pixel, pixels - pixel);
    }

    /// Here each lane is a row from `row` on, and each vector one of `count` pixels.
    HWY_INLINE void writePixels(int64_t row, int64_t rows, int64_t pixel, int64_t count, const TileSums& sums) const {
        HWY_ALIGN std::array<uint8_t, tile> found; // NOLINT(*-member-init)
        hn::Store(inOwnLanes(narrowed(sums, hn::LoadU(floats, factors + row), zero, shrunkInFloat)) ^ sign, bytes,
                  found.data());
        uint8_t* to = codes + row * stride + pixel;
        for (const uint8_t* from = found.data(); rows > 0; --rows, from += 4, to += stride) {
            if (count == 4)
                std::memcpy(to, from, 4);
            else
                unrolled<3>([&](int64_t i) {
                    if (i < count) to[i] = from[i];
                });
        }
    }
};

/// The sums of `Rows` filters for the first `Vectors` vectors of a tile.
template <int64_t Vectors, int64_t Rows>
struct TileProduct {
    static constexpr int64_t count = Rows * Vectors;
    static constexpr int64_t quadBytes = 4 * PackedFilters::blockRows;
    std::array<Ints, count> totals{};

    /// Calls `add(i, read(vector), weights)` for one quad of places, where i counts the vectors of each row in turn.
    template <class Read, class Add>
    static HWY_INLINE void forQuad(const int8_t* quad, const Read& read, const Add& add) {
        if constexpr (Rows > Vectors) { // the fewer operands wait in registers
            std::array<Bytes, Vectors> x{};
            unrolled<Vectors>([&](int64_t vector) HWY_ATTR { x[vector] = inOneRegister(read(vector)); });
            unrolled<Rows>([&](int64_t row) HWY_ATTR {
                const auto weights = inOneRegister(hn::BitCast(signedBytes, broadcastWord(quad + 4 * row)));
                unrolled<Vectors>([&](int64_t vector) HWY_ATTR { add(row * Vectors + vector, x[vector], weights); });
            });
            return;
        }
        std::array<Ints, Rows> weights{};
        unrolled<Rows>([&](int64_t row) HWY_ATTR { weights[row] = broadcastWord(quad + 4 * row); });
        unrolled<Vectors>([&](int64_t vector) HWY_ATTR {
            const Bytes x = inOneRegister(read(vector));
            unrolled<Rows>([&](int64_t row)
                               HWY_ATTR { add(row * Vectors + vector, x, hn::BitCast(signedBytes, weights[row])); });
        });
    }

    template <bool IsMasked>
    HWY_INLINE void addExactly(const Panel& panel, int64_t pixel, const int8_t* quads) {
        const Bytes padding = hn::Set(bytes, panel.padding);
        int64_t section = 0;
        do {
            std::array<Bytes, Vectors> masks{};
            if constexpr (IsMasked)
                unrolled<Vectors>(
                    [&](int64_t i) HWY_ATTR { masks[i] = hn::Load(bytes, panel.masksAt(section, pixel) + i * tile); });
            const uint8_t* inputs = panel.tileAt(section, pixel);
            const auto read = [&](int64_t i) HWY_ATTR {
                const Bytes x = hn::LoadU(bytes, inputs + i * tile);
                return IsMasked ? hn::IfVecThenElse(masks[i], x, padding) : x;
            };
            const int8_t* const end = quads + panel.quads * quadBytes;
            do {
                forQuad(quads, read, [&](int64_t i, Bytes x, auto weights) HWY_ATTR {
                    totals[i] = addQuads(x, weights, totals[i]);
                });
                inputs += panel.quadStride;
            } while ((quads += quadBytes) != end);
        } while (IsMasked && ++section < std::ssize(panel.offsets));
        unrolled<count>([&](int64_t i) HWY_ATTR { totals[i] = inOneRegister(totals[i]); });
    }

    /// For a packed panel.
    template <int64_t RunQuads>
    HWY_INLINE void addInRuns(const uint8_t* inputs, int64_t places, const int8_t* quads, const int16_t* runStarts) {
        const uint8_t* const end = inputs + places * tile;
        const auto addRun = [&](int64_t length) HWY_ATTR {
            std::array<Shorts, count> run{};
            unrolled<count>([&](int64_t i)
                                HWY_ATTR { run[i] = hn::BitCast(shorts, broadcastWord(runStarts + i / Vectors * 2)); });
            HWY_UNROLL(8)
            for (int64_t quad = 0; quad < length; ++quad) {
                forQuad(
                    quads + quad * quadBytes,
                    [&](int64_t i) HWY_ATTR { return hn::Load(bytes, inputs + (4 * quad + i) * tile); },
                    [&](int64_t i, Bytes x, auto weights)
                        HWY_ATTR { run[i] = inOneRegister(run[i] + hn::SatWidenMulPairwiseAdd(shorts, x, weights)); });
            }
            unrolled<count>([&](int64_t i) HWY_ATTR { totals[i] = inOneRegister(totals[i] + widened(ints, run[i])); });
            inputs += 4 * length * tile;
            quads += length * quadBytes;
            runStarts += 2 * PackedFilters::blockRows;
        };
        while (end - inputs >= 4 * RunQuads * tile) addRun(RunQuads);
        if (inputs != end) addRun((end - inputs) / (4 * tile));
    }
};

/// Some filters of a block, each of whose sums begins from its entry in `starts`. That has room for a whole block.
struct BlockRows {
    PackedFilters::Block block;
    int64_t count;
    const int32_t* starts;
};

/// How a kernel reads its panel.
template <int64_t Quads, bool Masked>
struct Reading {
    static constexpr int64_t runQuads = Quads;
    static constexpr bool isMasked = Masked;
};

template <int64_t Vectors, int64_t Rows, class Reading, class Writer>
HWY_NOINLINE HWY_FLATTEN void multiplyTile(const Panel& panel, int64_t pixel, const BlockRows& rows, int64_t row,
                                           const Writer& sharedWriter) {
    const PackedFilters::Block& block = rows.block;
    TileProduct<Vectors, Rows> product;
    unrolled<Rows * Vectors>(
        [&](int64_t i) HWY_ATTR { product.totals[i] = inOneRegister(hn::Set(ints, rows.starts[row + i / Vectors])); });
    if constexpr (exactByteProducts)
        product.template addExactly<Reading::isMasked>(panel, pixel, block.quads + 4 * row);
    else
        product.template addInRuns<Reading::runQuads>(panel.start + pixel * block.places, block.places,
                                                      block.quads + 4 * row, block.runStarts + 2 * row);
    const Writer writer = sharedWriter; // a copy, which the stores cannot alias
    const int64_t count = rows.count;
    unrolled<Rows>([&](int64_t i) HWY_ATTR {
        const auto part = [&](int64_t vector) HWY_ATTR { return product.totals[i * Vectors + vector % Vectors]; };
        if (i < 2 || row + i < count) writer.write(row + i, pixel, {part(0), part(1), part(2), part(3)});
    });
}

template <int64_t Vectors, class Reading, class Writer>
HWY_INLINE void multiplyRows(const Panel& panel, int64_t pixel, const BlockRows& rows, const Writer& writer) {
    constexpr auto together = static_cast<int64_t>(
        std::bit_floor(static_cast<uint64_t>(std::min(PackedFilters::blockRows, sumRegisters / Vectors))));
    int64_t row = 0;
    for (; row + 1 < rows.count; row += together)
        multiplyTile<Vectors, together, Reading>(panel, pixel, rows, row, writer);
    if (row < rows.count) multiplyTile<Vectors, 1, Reading>(panel, pixel, rows, row, writer);
}

/// Multiplies the first `pixels` of a panel.
template <class Writer>
HWY_INLINE void multiplyPanel(const Panel& panel, int64_t pixels, const BlockRows& rows, const Writer& writer) {
    const auto multiply = [&]<class How>(How /*tag*/) HWY_ATTR {
        int64_t pixel = 0;
        for (; pixels - pixel > 3 * lanes; pixel += tile) multiplyRows<4, How>(panel, pixel, rows, writer);
        if (pixels - pixel > 2 * lanes) return multiplyRows<3, How>(panel, pixel, rows, writer);
        if (pixels - pixel > lanes) return multiplyRows<2, How>(panel, pixel, rows, writer);
        if (pixels > pixel) multiplyRows<1, How>(panel, pixel, rows, writer);
    };
    withRunQuads(rows.block, [&](auto runQuads) HWY_ATTR {
        if (panel.masks == nullptr) return multiply(Reading<runQuads(), false>());
        multiply(Reading<runQuads(), exactByteProducts>());
    });
}

} // namespace quantscope::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
