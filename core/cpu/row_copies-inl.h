// Copies rows between the channels of a tensor and the planes of a depthwise convolution.

// Highway compiles this file once for each instruction set, so its guard must toggle.
#if defined(QUANTSCOPE_ROW_COPIES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef QUANTSCOPE_ROW_COPIES_INL_H
#undef QUANTSCOPE_ROW_COPIES_INL_H
#else
#define QUANTSCOPE_ROW_COPIES_INL_H
#endif

#include <algorithm>

#include "core/cpu/byte_picker-inl.h"
#include "core/cpu/depthwise_layout.h"

HWY_BEFORE_NAMESPACE();
namespace quantscope::HWY_NAMESPACE {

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

} // namespace quantscope::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
