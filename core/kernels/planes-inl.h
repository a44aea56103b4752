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
#include "core/kernels/vectors-inl.h"
#include "core/kernels/window.h"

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
        : m_window(window), m_input(input), m_inputPixels(inputPixels), m_padding(padding) {
        if (!window.readsInputAsItIs() || input.isSigned) m_rows = window.rows();
    }

    /// Channels are counted through the whole batch.
    [[nodiscard]] Planes planes(int64_t firstChannel, int64_t channels) const {
        if (m_rows.empty()) return {m_input.bytes, firstChannel * m_inputPixels, m_inputPixels, {}};
        const int64_t stride = m_window.planes() * m_window.pixels() + tile; // rows are written a tile at a time
        const Tensor storage(DataType::UInt8, {channels * stride + longestStrip});
        parallelFor(channels, (1 << 16) / stride, [&](int64_t begin, int64_t end) HWY_ATTR {
            for (int64_t channel = begin; channel < end; ++channel) {
                resample((firstChannel + channel) * m_inputPixels, &storage.values<uint8_t>()[channel * stride]);
            }
        });
        return {storage.values<const uint8_t>(), 0, stride, storage};
    }

private:
    void resample(int64_t channelStart, uint8_t* to) const {
        const std::span<const uint8_t> input = m_input.bytes;
        const int64_t width = m_window.rowAxis().output();
        const int64_t stride = m_window.rowAxis().stride;
        const Bytes sign = signFlip(m_input.isSigned);
        const Bytes padding = hn::Set(bytes, m_padding);
        HWY_ALIGN std::array<uint8_t, 2 * tile> spare{};
        for (const auto [source, before, count] : m_rows) {
            for (int64_t i = 0; i < before; i += tile) hn::StoreU(padding, bytes, to + i);
            for (int64_t i = 0; i < count; i += tile) {
                const int64_t at = channelStart + source + i * stride;
                const uint8_t* from = spare.data();
                if (stride <= 2) {
                    from = readable(input, at, 2 * tile, spare.data());
                } else {
                    for (int64_t j = 0; j < std::min(tile, count - i); ++j) spare[j] = input[at + j * stride];
                }
                Bytes values = hn::LoadU(bytes, from);
                if (stride == 2) values = hn::ConcatEven(bytes, hn::LoadU(bytes, from + tile), values);
                hn::StoreU(values ^ sign, bytes, to + before + i);
            }
            for (int64_t i = before + count; i < width; i += tile) hn::StoreU(padding, bytes, to + i);
            to += width;
        }
    }

    const Window& m_window;
    Codes m_input;
    int64_t m_inputPixels;
    uint8_t m_padding;
    std::vector<Window::Row> m_rows;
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
