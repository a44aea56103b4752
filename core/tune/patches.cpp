#include "core/tune/patches.h"

#include <algorithm>
#include <random>

#include "core/base/parallel.h"
#include "core/runtime/geometry.h"

namespace quantscope {
namespace {

/// Where in a channel's plane one tap of one output pixel reads.
std::optional<int64_t> placeOf(std::span<const Axis> axes, int64_t pixel, int64_t tap) {
    int64_t place = 0;
    int64_t stride = 1;
    for (auto axis = axes.rbegin(); axis != axes.rend(); ++axis) {
        const int64_t at =
            pixel % axis->output() * axis->stride + tap % axis->kernel * axis->dilation - axis->padBefore;
        if (at < 0 || at >= axis->input) return std::nullopt;
        place += at * stride;
        stride *= axis->input;
        pixel /= axis->output();
        tap /= axis->kernel;
    }
    return place;
}

} // namespace

PatchReader::PatchReader(const Node& product, const Shape& weights, std::span<const Tensor> inputs, int64_t positions) {
    const bool isConv = product.op == "Conv";
    const std::span<const int64_t> kernel = std::span(weights).subspan(isConv ? 2 : weights.size());
    m_offsets.resize(elementCount(kernel));
    std::minstd_rand random(1);
    for (const Tensor& input : inputs) {
        const Shape& shape = input.shape();
        const Activations window{.axes = isConv ? windowAxes(product, shape, kernel) : std::vector<Axis>()};
        const int64_t imageSize = isConv ? shape[1] * window.inputPixels() : shape.back();
        const int64_t all = static_cast<int64_t>(input.size()) / imageSize * window.outputPixels();
        const int64_t count = std::min(all, positions / std::ssize(inputs) + 1);
        for (int64_t i = 0; i < count; ++i) { // one from each of so many equal parts
            const int64_t first = all * i / count;
            const int64_t position = first + static_cast<int64_t>(random()) % (all * (i + 1) / count - first);
            for (int64_t tap = 0; tap < std::ssize(m_offsets); ++tap) {
                const std::optional<int64_t> place = placeOf(window.axes, position % window.outputPixels(), tap);
                m_offsets[tap].push_back(place ? position / window.outputPixels() * imageSize + *place : padding);
            }
        }
        m_starts.push_back(m_starts.back() + count);
        m_channelStrides.push_back(window.inputPixels());
    }
}

Tensor PatchReader::read(std::span<const Tensor> inputs, const FilterShape& filters, int64_t group) const {
    const int64_t positions = m_starts.back();
    const Tensor patches(DataType::Float32, {filters.depth(), positions});
    parallelFor(filters.groupChannels, 16, [&](int64_t begin, int64_t end) {
        for (size_t sample = 0; sample < inputs.size(); ++sample) {
            for (int64_t place = begin * filters.taps; place < end * filters.taps; ++place) {
                const int64_t channel = group * filters.groupChannels + place / filters.taps;
                const float* const from =
                    inputs[sample].values<const float>().data() + channel * m_channelStrides[sample];
                const int64_t* const offsets = m_offsets[place % filters.taps].data();
                float* const to = patches.values<float>().data() + place * positions;
                for (int64_t i = m_starts[sample]; i < m_starts[sample + 1]; ++i)
                    to[i] = offsets[i] == padding ? 0 : from[offsets[i]];
            }
        }
    });
    return patches;
}

} // namespace quantscope
