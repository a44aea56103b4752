#include "core/conv/reference.h"

#include <algorithm>
#include <cmath>

namespace quantscope::reference {
namespace {

int64_t offsetOf(Layout layout, int64_t image, int64_t channel, int64_t channels, int64_t pixel, int64_t pixels) {
    return layout == Layout::ChannelsFirst ? (image * channels + channel) * pixels + pixel
                                           : (image * pixels + pixel) * channels + channel;
}

} // namespace

int32_t inputAt(const Activations& input, const FilterShape& shape, int64_t image, int64_t group, int64_t pixel,
                int64_t weightIndex) {
    int64_t tap = weightIndex % shape.taps;
    int64_t source = 0;
    int64_t step = 1;
    for (auto axis = input.axes.rbegin(); axis != input.axes.rend(); ++axis) {
        const int64_t at =
            pixel % axis->output() * axis->stride + tap % axis->kernel * axis->dilation - axis->padBefore;
        if (at < 0 || at >= axis->input) return input.zeroPoint;
        source += at * step;
        step *= axis->input;
        pixel /= axis->output();
        tap /= axis->kernel;
    }
    const int64_t channel = group * shape.groupChannels + weightIndex / shape.taps;
    return input.codes[offsetOf(input.layout, image, channel, shape.groups * shape.groupChannels, source, step)];
}

int32_t requantize(int32_t sum, const Requantizer& requantizer, int64_t channel) {
    const Multiplier& multiplier = forChannel(requantizer.multipliers, channel);
    double scaled = 0;
    if (requantizer.rounding == Rounding::Float) {
        scaled = std::nearbyint(static_cast<float>(sum) * multiplier.real);
    } else {
        const int64_t half = int64_t{1} << (multiplier.firstShift - 1);
        const int64_t high = (int64_t{sum} * multiplier.fixed + half) >> multiplier.firstShift;
        scaled = std::round(std::ldexp(static_cast<double>(high), -multiplier.secondShift));
    }
    const double lowest = requantizer.isSigned ? -128 : 0;
    return static_cast<int32_t>(std::clamp(scaled + requantizer.zeroPoint, lowest, lowest + 255));
}

Result convolve(const Activations& input, const Filters& filters, Pairing pairing, bool clampPairs,
                const OutputStage& stage) {
    const FilterShape& shape = filters.shape;
    const int64_t pixels = input.outputPixels();
    const std::vector<int32_t> order = summationOrder(shape, pairing);
    // The instruction that clamps takes unsigned inputs and signed weights.
    const int32_t toUnsigned = input.codes.isSigned ? 128 : 0;
    const int32_t toSigned = filters.codes.isSigned ? 0 : -128;

    Result result{std::vector<int32_t>(input.batch * shape.outChannels * pixels),
                  std::vector<uint64_t>(shape.outChannels)};
    const auto sumAt = [&](int64_t image, int64_t filter, int64_t pixel) {
        int64_t sum = stage.bias.empty() ? 0 : stage.bias[filter];
        for (size_t pair = 0; pair < order.size(); pair += 2) {
            int32_t pairSum = 0;
            for (const int32_t index : {order[pair], order[pair + 1]}) {
                if (index == noWeight) continue;
                const int32_t x = inputAt(input, shape, image, filter / shape.groupFilters(), pixel, index);
                const int32_t w = filters.codes[filter * shape.depth() + index];
                sum += int64_t{x - input.zeroPoint} * (w - forChannel(filters.zeroPoints, filter));
                pairSum += (x + toUnsigned) * (w + toSigned);
            }
            const int32_t lost = pairSum - std::clamp(pairSum, pairSumMin, pairSumMax);
            if (pairing == Pairing::None || lost == 0) continue;
            ++result.saturated[filter];
            if (clampPairs) sum -= lost;
        }
        return static_cast<int32_t>(sum); // a 32-bit accumulator wraps
    };

    for (int64_t image = 0; image < input.batch; ++image) {
        for (int64_t filter = 0; filter < shape.outChannels; ++filter) {
            for (int64_t pixel = 0; pixel < pixels; ++pixel) {
                const int32_t sum = sumAt(image, filter, pixel);
                result.values[offsetOf(input.layout, image, filter, shape.outChannels, pixel, pixels)] =
                    stage.requantizer ? requantize(sum, *stage.requantizer, filter) : sum;
            }
        }
    }
    return result;
}

} // namespace quantscope::reference
