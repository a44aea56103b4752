// Depthwise convolution of some channels over one strip. A filter is used once, so no input is packed.

// Highway compiles this file once for each instruction set, so its guard must toggle.
#if defined(QUANTSCOPE_DEPTHWISE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef QUANTSCOPE_DEPTHWISE_INL_H
#undef QUANTSCOPE_DEPTHWISE_INL_H
#else
#define QUANTSCOPE_DEPTHWISE_INL_H
#endif

#include "core/conv/dense-inl.h"
#include "core/conv/requantize-inl.h"

HWY_BEFORE_NAMESPACE();
namespace quantscope::HWY_NAMESPACE {

using TileSums = std::array<Ints, 4>;

/// Consecutive channels, of which the strip starts in the first.
struct ChannelRun {
    int64_t first;
    int64_t count;
    int64_t inputStride;
    int64_t outputStride;
    const int16_t* weights; ///< of the first, as in PackedFilters::wideWeights
    const int32_t* starts;  ///< likewise
    uint8_t* codes;
};

/// Adds two taps' products to a tile's sums. Interleaving works within 128-bit blocks, which leaves them in the order
/// that narrowing undoes.
HWY_INLINE void addTaps(Bytes first, Bytes second, const int16_t* weights, TileSums& totals) {
    const Shorts pair = hn::BitCast(shorts, broadcastWord(weights));
    const Bytes lower = hn::InterleaveLower(bytes, first, second);
    const Bytes upper = hn::InterleaveUpper(bytes, first, second);
    const auto add = [&](size_t i, Bytes wide) HWY_ATTR {
        totals[i] = inOneRegister(totals[i] + hn::WidenMulPairwiseAdd(ints, hn::BitCast(shorts, wide), pair));
    };
    add(0, hn::InterleaveLower(bytes, lower, hn::Zero(bytes)));
    add(1, hn::InterleaveUpper(bytes, lower, hn::Zero(bytes)));
    add(2, hn::InterleaveLower(bytes, upper, hn::Zero(bytes)));
    add(3, hn::InterleaveUpper(bytes, upper, hn::Zero(bytes)));
}

/// `offsets` tells where each tap reads, relative to the strip's start. Arguments are copies, which no store can alias.
template <Masking Mode, class Offsets>
HWY_FLATTEN void convolveChannels(Strip strip, Offsets offsets, ChannelRun run, const Requantizer& requantizer) {
    const int64_t taps = std::ssize(offsets);
    const auto [lowest, highest] = std::ranges::minmax(offsets);
    const int64_t reach = highest - lowest + strip.length;
    std::vector<uint8_t> spare(reach);
    std::array<TileSums, longestStrip / tile> sums; // NOLINT(*-member-init)
    const Bytes padding = hn::Set(bytes, strip.padding);
    const Bytes sign = signFlip(requantizer.isSigned);
    for (int64_t channel = 0; channel < run.count; ++channel) {
        const uint8_t* const inputs =
            readable(strip.memory, strip.start + channel * run.inputStride + lowest, reach, spare.data());
        const int16_t* const weights = run.weights + channel * (taps + taps % 2);
        const Ints bias = hn::Set(ints, run.starts[channel]);
        for (int64_t pixel = 0; pixel < strip.length; pixel += tile) {
            const auto load = [&](int64_t tap) HWY_ATTR {
                return loadTap<Mode>(inputs + (offsets[tap] - lowest), strip.masks, tap * strip.length, pixel, padding);
            };
            std::array totals{bias, bias, bias, bias};
            HWY_UNROLL(4)
            for (int64_t tap = 0; tap + 1 < taps; tap += 2) addTaps(load(tap), load(tap + 1), weights + tap, totals);
            if (taps % 2 == 1) addTaps(load(taps - 1), hn::Zero(bytes), weights + taps - 1, totals);
            sums[pixel / tile] = totals;
        }

        // Rounding is a long chain of steps. In a loop of its own, those of several tiles overlap.
        uint8_t* HWY_RESTRICT const codes = run.codes + channel * run.outputStride;
        // A whole plane may spill into the next, which is written afterwards.
        const int64_t room = strip.pixels == run.outputStride ? (run.count - channel) * strip.pixels : strip.pixels;
        withScaling(requantizer, run.first + channel, [&](const auto& scale) HWY_ATTR __attribute__((always_inline)) {
            for (int64_t pixel = 0; pixel < strip.length; pixel += tile) {
                const TileSums& totals = sums[pixel / tile];
                const Shorts lower = hn::ReorderDemote2To(shorts, scale(totals[0]), scale(totals[1]));
                const Shorts upper = hn::ReorderDemote2To(shorts, scale(totals[2]), scale(totals[3]));
                storeUpTo(hn::ReorderDemote2To(bytes, lower, upper) ^ sign, codes + pixel, room - pixel);
            }
        });
    }
}

/// Nearly all depthwise filters have nine taps, whose weights then stay in registers.
template <Masking Mode>
void convolveDepthwise(const Strip& strip, std::span<const int64_t> offsets, const ChannelRun& run,
                       const Requantizer& requantizer) {
    std::array<int64_t, 9> nine{};
    if (offsets.size() != nine.size()) return convolveChannels<Mode>(strip, offsets, run, requantizer);
    std::ranges::copy(offsets, nine.begin());
    convolveChannels<Mode>(strip, nine, run, requantizer);
}

} // namespace quantscope::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
