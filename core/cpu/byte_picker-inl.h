// Rearranges the bytes of many channels alike, several short rows at a time.

// Highway compiles this file once for each instruction set, so its guard must toggle.
#if defined(QUANTSCOPE_BYTE_PICKER_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef QUANTSCOPE_BYTE_PICKER_INL_H
#undef QUANTSCOPE_BYTE_PICKER_INL_H
#else
#define QUANTSCOPE_BYTE_PICKER_INL_H
#endif

#include <algorithm>
#include <vector>

#include "core/kernels/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace quantscope::HWY_NAMESPACE {

/// Channels of one buffer, and how far it may be touched.
template <class Byte>
struct Channels {
    Channels(std::span<Byte> memory, int64_t stride)
        : start(memory.data()), stride(stride), end(start + memory.size()) {}

    Byte* start;
    int64_t stride;
    const uint8_t* end;
};

/// Whether one instruction picks any bytes of a vector, or of two.
inline constexpr bool picksBytes = HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3_DL;

class BytePicker {
public:
    /// Whether it beats moving one row at a time.
    static constexpr bool suits(int64_t rowLength) { return picksBytes && rowLength <= tile * 5 / 8; }

    /// In the order of `to`.
    void add(int64_t from, int64_t to) {
        if (m_picks.empty() || to - m_picks.back().to >= tile || from < m_picks.back().from ||
            from - m_picks.back().from >= 2 * tile)
            m_picks.emplace_back(Pick{from, to / tile * tile}).sources.fill(Pick::none);
        Pick& pick = m_picks.back();
        pick.sources[to - pick.to] = static_cast<uint8_t>(from - pick.from);
        pick.last = std::max(pick.last, pick.sources[to - pick.to]);
    }

    /// It touches no other byte of the output.
    void copy(int64_t channels, Channels<const uint8_t> input, Channels<uint8_t> output, bool flipSign) const {
        const Bytes sign = signFlip(flipSign);
        for (const Pick& pick : m_picks) {
            const Bytes sources = hn::LoadU(bytes, pick.sources.data());
            const auto isTaken = sources != hn::Set(bytes, Pick::none);
            const auto indices = hn::IndicesFromVec(bytes, hn::IfThenElseZero(isTaken, sources));
            const auto forChannels = [&, from = input.start + pick.from,
                                      to = output.start + pick.to](const auto& read) HWY_ATTR {
                for (int64_t i = 0; i < channels; ++i)
                    hn::BlendedStore(read(from + i * input.stride) ^ sign, isTaken, bytes, to + i * output.stride);
            };
            const auto inLast = hn::FirstN(bytes, pick.last % tile + 1);
            if (pick.last < tile)
                forChannels([&](const uint8_t* at)
                                HWY_ATTR { return hn::TableLookupLanes(hn::MaskedLoad(inLast, bytes, at), indices); });
            else
                forChannels([&](const uint8_t* at) HWY_ATTR {
                    return hn::TwoTablesLookupLanes(bytes, hn::LoadU(bytes, at),
                                                    hn::MaskedLoad(inLast, bytes, at + tile), indices);
                });
        }
    }

private:
    /// One vector of the output, from two of the input.
    struct Pick {
        static constexpr uint8_t none = 0xFF;
        int64_t from;
        int64_t to;
        uint8_t last; ///< of its sources
        std::array<uint8_t, tile> sources;
    };

    std::vector<Pick> m_picks;
};

} // namespace quantscope::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
