// Resamples input channels into a Window's planes, and reads them without leaving their memory.

// Highway compiles this file once for each instruction set, so its guard must toggle.
#if defined(QUANTSCOPE_PLANES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef QUANTSCOPE_PLANES_INL_H
#undef QUANTSCOPE_PLANES_INL_H
#else
#define QUANTSCOPE_PLANES_INL_H
#endif

#include <algorithm>
#include <array>
#include <cstring>

#include "core/base/parallel.h"
#include "core/base/tensor.h"
#include "core/conv/window.h"
#include "core/kernels/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace quantscope::HWY_NAMESPACE {

/// The most output pixels that a kernel handles in one go.
inline constexpr int64_t longestStrip = 512;

HWY_NOINLINE inline const uint8_t* copyOverlap(std::span<const uint8_t> memory, int64_t at, int64_t length,
                                               uint8_t* spare) {
    const int64_t from = std::clamp<int64_t>(at, 0, std::ssize(memory));
    const int64_t to = std::clamp<int64_t>(at + length, 0, std::ssize(memory));
    if (from < to) std::memcpy(spare + (from - at), &memory[from], to - from);
    return spare;
}

/// `length` bytes from `at`. Where they run off `memory`, the part inside is served from `spare`; the rest is junk.
HWY_INLINE const uint8_t* readable(std::span<const uint8_t> memory, int64_t at, int64_t length, uint8_t* spare) {
    if (HWY_LIKELY(at >= 0 && at + length <= std::ssize(memory))) return memory.data() + at;
    return copyOverlap(memory, at, length, spare);
}

/// Unsigned codes of some channels, as a Window's planes.
struct Planes {
    std::span<const uint8_t> memory;
    int64_t start = 0;
    int64_t channelStride = 0;
    Tensor storage;
};

class Resampler {
public:
    /// `padding` is an unsigned code.
    Resampler(const Window& window, Codes input, int64_t inputPixels, uint8_t padding)
        : m_window(window),
          m_input(input),
          m_inputPixels(inputPixels),
          m_padding(padding),
          m_isNeeded(!window.readsInputAsItIs() || input.isSigned) {
        if (!m_isNeeded) return;
        const int64_t width = window.rowAxis().output();
        const int64_t step = isNarrow() ? narrow : tile;
        int64_t to = 0;
        for (const auto [source, before, count] : window.rows()) {
            for (int64_t i = 0; i < count; i += step)
                m_moves.push_back({source + i * window.rowAxis().stride, to + before + i});
            if (before > 0) m_gaps.push_back({to, before});
            if (before + count < width) m_gaps.push_back({to + before + count, width - before - count});
            to += width;
        }
    }

    /// Channels are counted through the whole batch.
    [[nodiscard]] Planes planes(int64_t firstChannel, int64_t channels) const {
        if (!m_isNeeded) return {m_input.bytes, firstChannel * m_inputPixels, m_inputPixels, {}};
        const int64_t stride = m_window.planes() * m_window.pixels() + tile; // rows are written a vector at a time
        const Tensor storage(DataType::UInt8, {channels * stride + longestStrip});
        parallelFor(channels, (1 << 16) / stride, [&](int64_t begin, int64_t end) HWY_ATTR {
            const int64_t reach = m_inputPixels + tile * m_window.rowAxis().stride;
            const Tensor spare(DataType::UInt8, {reach});
            uint8_t* const spareBytes = spare.values<uint8_t>().data();
            uint8_t* const planes = storage.values<uint8_t>().data();
            for (int64_t channel = begin; channel < end; ++channel) {
                const uint8_t* const from =
                    readable(m_input.bytes, (firstChannel + channel) * m_inputPixels, reach, spareBytes);
                uint8_t* const to = planes + channel * stride;
                isNarrow() ? resample(hn::CappedTag<uint8_t, narrow>(), from, to) : resample(bytes, from, to);
            }
        });
        return {storage.values<const uint8_t>(), 0, stride, storage};
    }

private:
    static constexpr int64_t narrow = 16;

    /// One vector of a row. It may run into what follows, which is written later.
    struct Move {
        int64_t from;
        int64_t to;
    };

    struct Gap {
        int64_t at;
        int64_t length;
    };

    [[nodiscard]] bool isNarrow() const { return m_window.rowAxis().output() <= narrow; }

    template <class Tag>
    void resample(Tag tag, const uint8_t* HWY_RESTRICT input, uint8_t* HWY_RESTRICT planes) const {
        const auto sign = hn::ResizeBitCast(tag, signFlip(m_input.isSigned));
        const auto move = [&](const auto& read) HWY_ATTR {
            for (const auto [from, to] : m_moves) hn::StoreU(read(input + from) ^ sign, tag, planes + to);
        };
        if (const int64_t stride = m_window.rowAxis().stride; stride == 1) {
            move([&](const uint8_t* at) HWY_ATTR { return hn::LoadU(tag, at); });
        } else if (stride == 2) {
            move([&](const uint8_t* at)
                     HWY_ATTR { return hn::ConcatEven(tag, hn::LoadU(tag, at + hn::Lanes(tag)), hn::LoadU(tag, at)); });
        } else {
            move([&](const uint8_t* at) HWY_ATTR {
                std::array<uint8_t, hn::MaxLanes(Tag())> values{};
                for (size_t i = 0; i < values.size(); ++i) values[i] = at[i * stride];
                return hn::LoadU(tag, values.data());
            });
        }
        for (const auto [at, length] : m_gaps)
            length == 1 ? void(planes[at] = m_padding) : void(std::fill_n(planes + at, length, m_padding));
    }

    const Window& m_window;
    Codes m_input;
    int64_t m_inputPixels;
    uint8_t m_padding;
    bool m_isNeeded;
    std::vector<Move> m_moves;
    std::vector<Gap> m_gaps;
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

/// Picks, of three forms of a kernel in the order of Masking, the one for this strip.
template <class Kernel>
Kernel forMasking(const Strip& strip, Kernel none, Kernel zeros, Kernel padding) {
    return strip.masks == nullptr ? none : strip.padding == 0 ? zeros : padding;
}

template <Masking Mode>
HWY_INLINE Bytes loadTap(const uint8_t* values, const uint8_t* masks, int64_t maskOffset, int64_t pixel,
                         Bytes padding) {
    const Bytes loaded = hn::LoadU(bytes, values + pixel);
    if constexpr (Mode == Masking::None) return loaded;
    const Bytes mask = hn::LoadU(bytes, masks + maskOffset + pixel);
    return Mode == Masking::Zeros ? loaded & mask : hn::IfVecThenElse(mask, loaded, padding);
}

} // namespace quantscope::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
