// Copies rows between the channels of a tensor and the planes of a depthwise convolution.

// Highway compiles this file once for each instruction set, so its guard must toggle.
#if defined(QUANTSCOPE_ROW_COPIER_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef QUANTSCOPE_ROW_COPIER_INL_H
#undef QUANTSCOPE_ROW_COPIER_INL_H
#else
#define QUANTSCOPE_ROW_COPIER_INL_H
#endif

#include <algorithm>

#include "core/cpu/depthwise_layout.h"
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

/// Rows move in whole vectors, so up to a vector after each is overwritten with `fill`, until the next row is written.
template <int64_t Width, bool IsOneVector>
void copyRowsIn(const RowCopies& copies, int64_t channels, Channels<const uint8_t> input, Channels<uint8_t> output,
                bool flipSign, uint8_t fill) {
    const hn::CappedTag<uint8_t, Width> tag;
    const int64_t length = copies.length;
    const int64_t last = IsOneVector ? 0 : (length - 1) / Width * Width;
    const auto sign = hn::ResizeBitCast(tag, signFlip(flipSign));
    const auto inRow = hn::VecFromMask(tag, hn::FirstN(tag, copies.length - last));
    const auto signOrFill = hn::IfVecThenElse(inRow, sign, hn::Set(tag, fill));
    for (; channels > 0; --channels, input.start += input.stride, output.start += output.stride) {
        const auto forRows = [&](const auto& copy) HWY_ATTR __attribute__((always_inline)) {
            for (RowCopies::Run run : copies.runs) {
                const uint8_t* from = input.start + run.from;
                uint8_t* to = output.start + run.to;
                for (; run.count > 0; --run.count, from += run.fromStep, to += run.toStep) copy(from, to);
            }
        };
        if (input.end - input.start < input.stride + Width || output.end - output.start < output.stride + Width) {
            forRows([&](const uint8_t* from, uint8_t* to) HWY_ATTR {
                for (int64_t i = 0; i < length; i += Width)
                    hn::StoreN(hn::LoadN(tag, from + i, length - i) ^ sign, tag, to + i, length - i);
            });
        } else {
            forRows([&](const uint8_t* from, uint8_t* to) HWY_ATTR {
                for (int64_t i = 0; i < last; i += Width) hn::StoreU(hn::LoadU(tag, from + i) ^ sign, tag, to + i);
                hn::StoreU((hn::LoadU(tag, from + last) & inRow) ^ signOrFill, tag, to + last);
            });
        }
    }
}

inline void copyRows(const RowCopies& copies, int64_t channels, Channels<const uint8_t> input, Channels<uint8_t> output,
                     bool flipSign, uint8_t fill) {
    if (copies.length == 0) return;
    const auto copy = copies.length <= 16     ? copyRowsIn<16, true>
                      : copies.length <= tile ? copyRowsIn<tile, true>
                                              : copyRowsIn<tile, false>;
    copy(copies, channels, input, output, flipSign, fill);
}

/// Whether one instruction picks any bytes of a vector, or of two.
inline constexpr bool picksBytes = HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3_DL;

/// Where it can, it moves several short rows at once.
class RowCopier {
public:
    explicit RowCopier(const RowCopies& copies) : m_copies(copies) {
        if (picksBytes && copies.length <= tile * 5 / 8)
            copies.forEachByte([&](int64_t from, int64_t to) { addByte(from, to); });
    }

    /// Bytes between the rows of `output` either stay or become `fill`.
    void copy(int64_t channels, Channels<const uint8_t> input, Channels<uint8_t> output, bool flipSign,
              uint8_t fill) const {
        if (!picksBytes || m_picks.empty()) return copyRows(m_copies, channels, input, output, flipSign, fill);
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

    void addByte(int64_t from, int64_t to) {
        if (m_picks.empty() || to - m_picks.back().to >= tile || from < m_picks.back().from ||
            from - m_picks.back().from >= 2 * tile)
            m_picks.emplace_back(Pick{from, to / tile * tile}).sources.fill(Pick::none);
        Pick& pick = m_picks.back();
        pick.sources[to - pick.to] = static_cast<uint8_t>(from - pick.from);
        pick.last = std::max(pick.last, pick.sources[to - pick.to]);
    }

    const RowCopies& m_copies;
    std::vector<Pick> m_picks;
};

} // namespace quantscope::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
