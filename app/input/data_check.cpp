#include "app/input/data_check.h"

#include <fmt/format.h>

#include <algorithm>

#include "core/kernels/statistics.h"

namespace quantscope {
namespace {

/// Its range is spread over black to white, and channels are taken as red, green and blue.
QImage pictureOf(const Tensor& values, const Extent& range) {
    if (values.shape().size() < 3 || !(range.high > range.low)) return {};
    const std::span<const int64_t> shape = std::span(values.shape()).last(3);
    const bool channelsLast = shape[0] > 4;
    const int64_t channels = shape[channelsLast ? 2 : 0];
    const int64_t height = shape[channelsLast ? 0 : 1];
    const int64_t width = shape[channelsLast ? 1 : 2];
    if (channels > 4 || std::min(width, height) < 4) return {};
    QImage picture(static_cast<int>(width), static_cast<int>(height), QImage::Format_RGB32);
    for (int64_t pixel = 0; !picture.isNull() && pixel < width * height; ++pixel) {
        const auto level = [&](int64_t channel) {
            channel = std::min(channel, channels - 1);
            const float value = values.values<const float>()[channelsLast ? pixel * channels + channel
                                                                          : channel * width * height + pixel];
            return std::isfinite(value) ? static_cast<int>(255 * ((value - range.low) / (range.high - range.low))) : 0;
        };
        picture.setPixel(static_cast<int>(pixel % width), static_cast<int>(pixel / width),
                         qRgb(level(0), level(1), level(2)));
    }
    return picture;
}

} // namespace

DataCheck checkData(const DataRequest& request, const std::vector<Value>& inputs) {
    const auto [data, evaluation] = openDatasets(request, {.graph = {.inputs = inputs}});
    if (!evaluation.empty()) (void)evaluation.read(0);
    const Tensor first = data.read(0).at(0).convertedTo(DataType::Float32);
    const Extent range = extentOf(first.values<const float>());
    return {fmt::format("{} samples fit the model. The first is {}, with values from {:.4g} to {:.4g}.", data.items(),
                        describe(first.shape()), range.low, range.high),
            pictureOf(first, range)};
}

} // namespace quantscope
