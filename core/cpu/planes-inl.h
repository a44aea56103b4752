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
#include "core/cpu/byte_picker-inl.h"
#include "core/cpu/window.h"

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
    Tensor storage;
};

class Resampler {
public:
    explicit Resampler(const Window& window)
        : m_window(window), m_step(std::clamp<int64_t>(std::bit_ceil<uint64_t>(window.rowAxis().output()), 16, tile)) {
        if (window.readsInputAsItIs()) return;
        const int64_t width = window.rowAxis().output();
        int64_t to = 0;
        for (const auto [source, before, count] : window.rows()) {
            for (int64_t i = 0; i < count && picks(); ++i)
                m_picker.add(source + i * window.rowAxis().stride, to + before + i);
            for (int64_t i = 0; i < count && !picks(); i += m_step)
                m_moves.push_back({source + i * window.rowAxis().stride, to + before + i});
            if (before > 0) m_gaps.push_back({to, before});
            if (before + count < width) m_gaps.push_back({to + before + count, width - before - count});
            to += width;
        }
    }

    /// Rows are written a vector at a time, so a channel's planes are followed by a gap.
    [[nodiscard]] int64_t channelStride() const {
        return m_window.readsInputAsItIs() ? m_window.pixels() : m_window.planes() * m_window.pixels() + tile;
    }

    /// `padding` is an unsigned code. Channels are counted through the whole batch.
    [[nodiscard]] Planes planes(Codes input, uint8_t padding, int64_t firstChannel, int64_t channels) const {
        const int64_t inputPixels = m_window.inputPixels();
        if (m_window.readsInputAsItIs() && !input.isSigned) return {input.bytes, firstChannel * inputPixels, {}};
        const int64_t stride = channelStride();
        const Tensor storage(DataType::UInt8, {channels * stride + longestStrip});
        uint8_t* const planes = storage.values<uint8_t>().data();
        if (m_window.readsInputAsItIs()) {
            const uint8_t* const from = input.bytes.data() + firstChannel * inputPixels;
#pragma omp simd
            for (int64_t i = 0; i < channels * stride; ++i) planes[i] = from[i] ^ 0x80;
        } else if (picks()) {
            if (!m_gaps.empty()) std::memset(planes, padding, storage.size());
            const int64_t together = divideUp(12 << 10, inputPixels + 1);
            for (int64_t first = 0; first < channels; first += together)
                m_picker.copy(std::min(together, channels - first),
                              {input.bytes.subspan((firstChannel + first) * inputPixels), inputPixels},
                              {storage.values<uint8_t>().subspan(first * stride), stride}, input.isSigned);
        } else {
            parallelFor(channels, (1 << 16) / stride, [&](int64_t begin, int64_t end) HWY_ATTR {
                const int64_t reach = inputPixels + tile * m_window.rowAxis().stride;
                const Tensor spare(DataType::UInt8, {reach});
                uint8_t* const spareBytes = spare.values<uint8_t>().data();
                for (int64_t channel = begin; channel < end; ++channel) {
                    const uint8_t* const from =
                        readable(input.bytes, (firstChannel + channel) * inputPixels, reach, spareBytes);
                    uint8_t* const to = planes + channel * stride;
                    m_step == tile ? resample(bytes, from, input.isSigned, to)
                    // NOLINTNEXTLINE(*-branch-clone): alike only for vectors of 16 bytes
                    : m_step == 16 ? resample(hn::CappedTag<uint8_t, 16>(), from, input.isSigned, to)
                                   : resample(hn::CappedTag<uint8_t, 32>(), from, input.isSigned, to);
                    for (const auto [at, length] : m_gaps)
                        length == 1 ? void(to[at] = padding) : void(std::fill_n(to + at, length, padding));
                }
            });
        }
        return {storage.values<const uint8_t>(), 0, storage};
    }

private:
    [[nodiscard]] bool picks() const { return BytePicker::suits(m_window.rowAxis().input); }

    /// One vector of a row. It may run into what follows, which is written later.
    struct Move {
        int64_t from;
        int64_t to;
    };

    struct Gap {
        int64_t at;
        int64_t length;
    };

    template <class Tag>
    void resample(Tag tag, const uint8_t* HWY_RESTRICT input, bool isSigned, uint8_t* HWY_RESTRICT planes) const {
        const auto sign = hn::ResizeBitCast(tag, signFlip(isSigned));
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
    }

    const Window& m_window;
    int64_t m_step; ///< narrow rows move faster in narrow vectors
    BytePicker m_picker;
    std::vector<Move> m_moves;
    std::vector<Gap> m_gaps;
};

} // namespace quantscope::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
