#include "core/cpu/pool.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/cpu/pool.cpp"
#include <hwy/foreach_target.h>

#include "core/cpu/planes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace quantscope::HWY_NAMESPACE {

void maxPoolChannels(const Activations& input, int64_t channels, uint8_t* output) {
    const Window window(input.axes);
    const Resampler resampler(window);
    const int64_t pixels = window.pixels();
    const int64_t length = pixels + tile;
    std::vector<uint8_t> masks(window.taps() * length);
    window.writeMasks(0, length, 1, masks.data());

    parallelFor(input.batch * channels, (1 << 16) / length, [&](int64_t begin, int64_t end) HWY_ATTR {
        std::array<uint8_t, tile> spare{};
        for (int64_t channel = begin; channel < end; ++channel) {
            const Planes planes = resampler.planes(input.codes, 0, channel, 1);
            for (int64_t pixel = 0; pixel < pixels; pixel += tile) {
                Bytes largest = hn::Zero(bytes);
                for (int64_t tap = 0; tap < window.taps(); ++tap) {
                    const uint8_t* values =
                        readable(planes.memory, planes.start + window.offsets()[tap] + pixel, tile, spare.data());
                    largest =
                        hn::Max(largest, hn::LoadU(bytes, values) & hn::LoadU(bytes, &masks[tap * length + pixel]));
                }
                storeUpTo(largest ^ signFlip(input.codes.isSigned), output + channel * pixels + pixel, pixels - pixel);
            }
        }
    });
}

} // namespace quantscope::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace quantscope {

HWY_EXPORT(maxPoolChannels);

void maxPool(const Activations& input, int64_t channels, uint8_t* output) {
    HWY_DYNAMIC_DISPATCH(maxPoolChannels)(input, channels, output);
}

} // namespace quantscope
#endif
