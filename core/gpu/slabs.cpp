#include "core/gpu/slabs.h"

#include <algorithm>

#include "core/base/error.h"

namespace quantscope {

std::vector<Slab> slabsOf(const Activations& input, int64_t inputPixelBytes, int64_t outputPixelBytes,
                          int64_t mostBytes) {
    std::vector<Slab> slabs;
    const auto add = [&](int64_t batch, const Axis& first, int64_t firstInputPixel, int64_t firstOutputPixel) {
        Activations& part = slabs.emplace_back(input, firstOutputPixel).input;
        part.batch = batch;
        part.axes[0] = first;
        part.codes.bytes =
            input.codes.bytes.subspan(firstInputPixel * inputPixelBytes, batch * part.inputPixels() * inputPixelBytes);
    };
    const Axis& axis = input.axes[0];
    const int64_t images =
        mostBytes / std::max(input.inputPixels() * inputPixelBytes, input.outputPixels() * outputPixelBytes);
    for (int64_t image = 0; images > 0 && image < input.batch; image += images)
        add(std::min(images, input.batch - image), axis, image * input.inputPixels(), image * input.outputPixels());
    if (images > 0) return slabs;

    const int64_t inputRow = input.inputPixels() / std::max<int64_t>(axis.input, 1);
    const int64_t outputRow = input.outputPixels() / axis.output();
    const int64_t readable = mostBytes / std::max<int64_t>(inputRow * inputPixelBytes, 1);
    const int64_t rows =
        std::min(mostBytes / (outputRow * outputPixelBytes), (readable - axis.reach() + axis.stride) / axis.stride);
    if (rows < 1) throw InputError("one row of this layer is too large for the Vulkan device; use --device cpu");
    for (int64_t image = 0; image < input.batch; ++image) {
        for (int64_t row = 0; row < axis.output(); row += rows) {
            const int64_t start = row * axis.stride - axis.padBefore;
            const int64_t length = (std::min(rows, axis.output() - row) - 1) * axis.stride + axis.reach();
            const int64_t first = std::clamp<int64_t>(start, 0, axis.input);
            Axis band = axis;
            band.input = std::clamp<int64_t>(start + length, 0, axis.input) - first;
            band.padBefore = std::clamp<int64_t>(-start, 0, length);
            band.padAfter = length - band.padBefore - band.input;
            add(1, band, image * input.inputPixels() + first * inputRow,
                image * input.outputPixels() + row * outputRow);
        }
    }
    return slabs;
}

} // namespace quantscope
