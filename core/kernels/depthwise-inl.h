// Depthwise convolution of one channel over one strip. A filter is used once, so nothing is packed or stored
// between the inputs and the output codes.

// Highway compiles this file once for each instruction set, so its guard must toggle.
#if defined(QUANTSCOPE_DEPTHWISE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef QUANTSCOPE_DEPTHWISE_INL_H
#undef QUANTSCOPE_DEPTHWISE_INL_H
#else
#define QUANTSCOPE_DEPTHWISE_INL_H
#endif

#include "core/kernels/dense-inl.h"
#include "core/kernels/requantize-inl.h"

HWY_BEFORE_NAMESPACE();
namespace quantscope::HWY_NAMESPACE {

/// `taps` points at each tap's inputs, and has an even length. `room` is how many bytes of `codes` may be written.
template <Masking Mode>
HWY_FLATTEN void convolveChannel(const Strip& strip, std::span<const uint8_t* const> taps, const int16_t* weights,
                                 int32_t start, const Requantizer& requantizer, int64_t channel,
                                 uint8_t* HWY_RESTRICT codes, int64_t room) {
    const int64_t length = strip.length;
    const uint8_t* const masks = strip.masks;
    const Bytes padding = hn::Set(bytes, strip.padding);
    const Bytes sign = signFlip(requantizer.isSigned);
    const Bytes zero = hn::Zero(bytes);
    withScaling(requantizer, channel, [&](const auto& scale) HWY_ATTR {
        for (int64_t pixel = 0; pixel < length; pixel += tile) {
            const Ints bias = hn::Set(ints, start);
            std::array totals{bias, bias, bias, bias};
            for (int64_t tap = 0; tap < std::ssize(taps); tap += 2) {
                const auto load = [&](int64_t i)
                                      HWY_ATTR { return loadTap<Mode>(taps[i], masks, i * length, pixel, padding); };
                const Shorts pair = hn::BitCast(shorts, broadcastWord(weights + tap));
                const auto add = [&](size_t i, Bytes wide) HWY_ATTR {
                    totals[i] =
                        inOneRegister(totals[i] + hn::WidenMulPairwiseAdd(ints, hn::BitCast(shorts, wide), pair));
                };
                const Bytes first = load(tap);
                const Bytes second = load(tap + 1);
                const Bytes lower = hn::InterleaveLower(bytes, first, second);
                const Bytes upper = hn::InterleaveUpper(bytes, first, second);
                add(0, hn::InterleaveLower(bytes, lower, zero));
                add(1, hn::InterleaveUpper(bytes, lower, zero));
                add(2, hn::InterleaveLower(bytes, upper, zero));
                add(3, hn::InterleaveUpper(bytes, upper, zero));
            }
            // Interleaving and demoting both work within 128-bit blocks, so one undoes the other's order.
            const Shorts lower = hn::ReorderDemote2To(shorts, scale(totals[0]), scale(totals[1]));
            const Shorts upper = hn::ReorderDemote2To(shorts, scale(totals[2]), scale(totals[3]));
            storeUpTo(hn::ReorderDemote2To(bytes, lower, upper) ^ sign, codes + pixel, room - pixel);
        }
    });
}

} // namespace quantscope::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
