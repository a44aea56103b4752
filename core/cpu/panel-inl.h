// Lays out the inputs of a dense convolution. Each 32-bit lane is one output pixel, and carries a quad: four inputs
// that meet four broadcast weights.

// Highway compiles this file once for each instruction set, so its guard must toggle.
#if defined(QUANTSCOPE_PANEL_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef QUANTSCOPE_PANEL_INL_H
#undef QUANTSCOPE_PANEL_INL_H
#else
#define QUANTSCOPE_PANEL_INL_H
#endif

#include "core/cpu/packed_filters.h"
#include "core/cpu/planes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace quantscope::HWY_NAMESPACE {

/// The quads of one strip, in sections. A packed panel is one section of [tile][quad][pixel]. Otherwise each tap is a
/// section, and reads the same [quad][pixel] at its own offset.
struct Panel {
    const uint8_t* start;
    int64_t pixels;
    int64_t quads; ///< in each section
    int64_t quadStride;
    int64_t tileStride;
    std::span<const int64_t> offsets; ///< of the sections
    const uint8_t* masks;             ///< [section][pixel][4], or null
    int64_t maskStride;
    uint8_t padding;

    /// `pixel` is the first of a tile.
    [[nodiscard]] const uint8_t* tileAt(int64_t section, int64_t pixel) const {
        return start + offsets[section] + static_cast<uint64_t>(pixel) / tile * tileStride;
    }

    [[nodiscard]] const uint8_t* masksAt(int64_t section, int64_t pixel) const {
        return masks + section * maskStride + 4 * pixel;
    }

    /// Copies all the quads of one pixel.
    void gather(int64_t pixel, uint32_t* HWY_RESTRICT to) const {
        for (int64_t section = 0; section < std::ssize(offsets); ++section, to += quads) {
            const uint8_t* const from = tileAt(section, pixel) + pixel % tile * 4;
            if (masks != nullptr && *masksAt(section, pixel) == 0)
                std::fill_n(to, quads, padding * 0x01010101U);
            else
                for (int64_t quad = 0; quad < quads; ++quad) std::memcpy(to + quad, from + quad * quadStride, 4);
        }
    }
};

/// A run of output pixels, and the means to read each tap's inputs for it.
struct Strip {
    std::span<const uint8_t> memory;
    int64_t start;        ///< where the group's first channel has the strip's first pixel
    int64_t pixels;       ///< that count
    int64_t length;       ///< `pixels`, rounded up to whole tiles
    const uint8_t* masks; ///< `length` bytes for each tap, or null
    uint8_t padding;
};

/// After a Relu, padding is code 0, and masking takes one instruction.
enum class Masking : std::uint8_t { None, Zeros, Padding };

template <Masking Mode>
void packMasked(const Strip& strip, const PackedFilters& filters, const int64_t* offsets, uint8_t* HWY_RESTRICT panel) {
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
            const auto load = [&](size_t i) HWY_ATTR {
                const Bytes loaded = inOneRegister(hn::LoadU(bytes, values[i] + pixel));
                if constexpr (Mode == Masking::None) return loaded;
                const Bytes mask = hn::LoadU(bytes, in.masks + masks[i] + pixel);
                return Mode == Masking::Zeros ? loaded & mask : hn::IfVecThenElse(mask, loaded, padding);
            };
            hn::StoreInterleaved4(load(0), load(1), load(2), load(3), bytes, panel + pixel * places + place * tile);
        }
    }
}

/// `offsets` gives, for each place in the summation order, where it reads relative to the strip's start.
inline void packPanel(const Strip& strip, const PackedFilters& filters, const int64_t* offsets, uint8_t* panel) {
    const auto masked = strip.padding == 0 ? packMasked<Masking::Zeros> : packMasked<Masking::Padding>;
    (strip.masks == nullptr ? packMasked<Masking::None> : masked)(strip, filters, offsets, panel);
}

/// Joins `length` bytes of up to four channels into quads. `length` is a whole number of tiles.
inline void interleaveChannels(std::span<const uint8_t> memory, int64_t start, int64_t channelStride, int64_t channels,
                               int64_t length, uint8_t* HWY_RESTRICT quads) {
    std::array<std::array<uint8_t, tile>, 4> spare; // NOLINT(*-member-init): junk is masked or dropped
    for (int64_t at = 0; at < length; at += tile) {
        const auto load = [&](int64_t i) HWY_ATTR {
            const int64_t from = start + std::min(i, channels - 1) * channelStride + at;
            return inOneRegister(hn::LoadU(bytes, readable(memory, from, tile, spare[i].data())));
        };
        hn::StoreInterleaved4(load(0), load(1), load(2), load(3), bytes, quads + 4 * at);
    }
}

} // namespace quantscope::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
