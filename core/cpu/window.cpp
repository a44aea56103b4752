#include "core/cpu/window.h"

#include <algorithm>
#include <cstring>
#include <numeric>

namespace quantscope {
namespace {

/// Clears the pixels whose coordinate along one axis, moved by `shift`, leaves [0, size).
void clearOutside(int64_t shift, int64_t size, int64_t step, int64_t first, int64_t length, std::span<uint8_t> masks) {
    const int64_t period = size * step;
    const int64_t width = std::min(std::abs(shift), size) * step;
    if (width == 0) return;
    for (int64_t start = (shift < 0 ? 0 : period - width) - first % period; start < length; start += period) {
        const int64_t from = std::max<int64_t>(start, 0);
        const int64_t count = std::min(start + width, length) - from;
        for (int64_t at = from; count > 0 && at < std::ssize(masks); at += length) std::fill_n(&masks[at], count, 0);
    }
}

} // namespace

Window::AxisPlan Window::plan(const Axis& axis) {
    AxisPlan plan{axis, {}, std::vector<int64_t>(axis.kernel), std::vector<int64_t>(axis.kernel)};
    const auto originOf = [&](int64_t tap) { return tap * axis.dilation - axis.padBefore; };

    // Taps that start within the first stride make planes that the others can share, so they go first.
    std::vector<int64_t> taps(axis.kernel);
    std::iota(taps.begin(), taps.end(), 0);
    std::ranges::rotate(taps, std::ranges::find_if(taps, [&](int64_t tap) { return originOf(tap) >= 0; }));
    for (const int64_t tap : taps) {
        const auto losesOnlyPadding = [&](int64_t origin) {
            if ((originOf(tap) - origin) % axis.stride != 0) return false;
            return originOf(tap) < origin ? origin < axis.stride : origin + axis.output() * axis.stride >= axis.input;
        };
        const int64_t plane = std::ranges::find_if(plan.origins, losesOnlyPadding) - plan.origins.begin();
        if (plane == std::ssize(plan.origins)) plan.origins.push_back(originOf(tap));
        plan.planeOfTap[tap] = plane;
        plan.shiftOfTap[tap] = (originOf(tap) - plan.origins[plane]) / axis.stride;
    }
    return plan;
}

Window::Window(std::span<const Axis> axes) {
    struct Tap {
        int64_t plane;
        int64_t shift;
    };
    std::vector<Tap> taps{{0, 0}};
    for (const Axis& axis : axes) {
        const AxisPlan& next = m_axes.emplace_back(plan(axis));
        std::vector<Tap> longer;
        longer.reserve(taps.size() * axis.kernel);
        for (const Tap& tap : taps) {
            for (int64_t i = 0; i < axis.kernel; ++i) {
                longer.push_back({tap.plane * std::ssize(next.origins) + next.planeOfTap[i],
                                  tap.shift * axis.output() + next.shiftOfTap[i]});
                m_needsMasks |= next.shiftOfTap[i] != 0;
            }
        }
        taps = std::move(longer);
        m_pixels *= axis.output();
        m_inputPixels *= axis.input;
        m_planes *= std::ssize(next.origins);
        m_readsInputAsItIs &=
            axis.stride == 1 && axis.output() == axis.input && next.origins == std::vector<int64_t>{0};
    }
    for (const Tap& tap : taps) m_offsets.push_back(tap.plane * m_pixels + tap.shift);
}

std::vector<Window::Row> Window::rows() const {
    constexpr int64_t padding = -1;
    std::vector<std::vector<int64_t>> planes{{0}}; // for each choice of outer origins, the input row of each row
    for (const AxisPlan& plan : std::span(m_axes).first(m_axes.size() - 1)) {
        std::vector<std::vector<int64_t>> longer;
        for (const std::vector<int64_t>& outerRows : planes) {
            for (const int64_t origin : plan.origins) {
                std::vector<int64_t>& inputRows = longer.emplace_back();
                for (const int64_t outer : outerRows) {
                    for (int64_t left = plan.axis.output(), at = origin; left > 0; --left, at += plan.axis.stride) {
                        const bool inside = outer != padding && at >= 0 && at < plan.axis.input;
                        inputRows.push_back(inside ? outer * plan.axis.input + at : padding);
                    }
                }
            }
        }
        planes = std::move(longer);
    }

    const Axis& axis = rowAxis();
    std::vector<Row> rows;
    rows.reserve(m_planes * m_pixels / axis.output());
    for (const std::vector<int64_t>& inputRows : planes) {
        for (const int64_t origin : m_axes.back().origins) {
            const auto pixelsBefore = [&](int64_t position) {
                return std::clamp<int64_t>((position - origin + axis.stride - 1) / axis.stride, 0, axis.output());
            };
            const int64_t before = pixelsBefore(0);
            const int64_t count = pixelsBefore(axis.input) - before;
            for (const int64_t row : inputRows) {
                rows.push_back({row * axis.input + origin + before * axis.stride, before, row == padding ? 0 : count});
            }
        }
    }
    return rows;
}

void Window::writeMasks(int64_t first, int64_t pixels, int64_t pixelBytes, uint8_t* masks) const {
    // From the last axis outward: each tap along an axis starts from a copy of the masks of the axes after it.
    const int64_t length = pixels * pixelBytes;
    std::memset(masks, 0xFF, length);
    int64_t written = length;
    int64_t step = pixelBytes;
    for (auto plan = m_axes.rbegin(); plan != m_axes.rend(); ++plan) {
        for (int64_t tap = plan->axis.kernel; tap-- > 0;) {
            const std::span block(masks + tap * written, written);
            if (tap > 0) std::memcpy(block.data(), masks, written);
            clearOutside(plan->shiftOfTap[tap], plan->axis.output(), step, first * pixelBytes, length, block);
        }
        written *= plan->axis.kernel;
        step *= plan->axis.output();
    }
}

} // namespace quantscope
