#include "core/runtime/geometry.h"

#include <fmt/format.h>

#include <algorithm>

namespace quantscope {

std::vector<Axis> windowAxes(const Node& node, const Shape& input, std::span<const int64_t> kernel) {
    const size_t rank = kernel.size();
    const Shape strides = node.attribute("strides", Shape(rank, 1));
    const Shape dilations = node.attribute("dilations", Shape(rank, 1));
    const Shape pads = node.attribute("pads", Shape(2 * rank, 0));
    const auto autoPad = node.attribute<std::string>("auto_pad", "NOTSET");
    const auto refuse = [&] {
        return std::runtime_error(
            fmt::format("its window of [{}] does not fit an input of {}", fmt::join(kernel, ", "), describe(input)));
    };
    if (rank == 0 || input.size() != rank + 2 || strides.size() != rank || dilations.size() != rank ||
        pads.size() != 2 * rank)
        throw refuse();

    std::vector<Axis> axes;
    for (size_t i = 0; i < rank; ++i) {
        Axis axis{input[i + 2], kernel[i], strides[i], dilations[i], pads[i], pads[i + rank]};
        const auto [least, most] =
            std::minmax({axis.kernel - 1, axis.stride - 1, axis.dilation - 1, axis.padBefore, axis.padAfter});
        if (least < 0 || most > 1 << 24) throw refuse();
        if (autoPad == "VALID") axis.padBefore = axis.padAfter = 0;
        if (autoPad.starts_with("SAME")) {
            const int64_t total =
                std::max<int64_t>((axis.input - 1) / axis.stride * axis.stride + axis.reach() - axis.input, 0);
            axis.padBefore = autoPad == "SAME_UPPER" ? total / 2 : total - total / 2;
            axis.padAfter = total - axis.padBefore;
        }
        const int64_t slack = axis.input + axis.padBefore + axis.padAfter - axis.reach();
        // ceil_mode adds a last, partial window, unless it would start in the padding.
        const bool partial = node.integer("ceil_mode", 0) != 0 && slack % axis.stride != 0;
        if (partial && (slack < 0 || axis.output() * axis.stride < axis.input + axis.padBefore))
            axis.padAfter += axis.stride - 1;
        if (axis.input + axis.padBefore + axis.padAfter < axis.reach()) throw refuse();
        axes.push_back(axis);
    }
    return axes;
}

Shape outputShape(const Activations& input, int64_t channels) {
    Shape shape{input.batch, channels};
    for (const Axis& axis : input.axes) shape.push_back(axis.output());
    return shape;
}

} // namespace quantscope
