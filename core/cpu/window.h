#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "core/conv/operands.h"

namespace quantscope {

/// Makes every tap of a sliding window a contiguous read, with output pixels along the vector lanes.
///
/// An input channel is resampled into a few planes, each of the output's shape. A tap reads one plane at a
/// constant offset, and a mask replaces what slid in from a neighbouring row with padding. Under stride 1 and
/// "same" padding the only plane is the input itself; a 3x3 window with stride 2 needs four.
class Window {
public:
    /// One row of a plane: padding, `count` strided values from `source`, and padding again.
    struct Row {
        int64_t source;
        int64_t before;
        int64_t count;
    };

    explicit Window(std::span<const Axis> axes);

    [[nodiscard]] int64_t pixels() const { return m_pixels; }
    [[nodiscard]] int64_t inputPixels() const { return m_inputPixels; }
    [[nodiscard]] int64_t taps() const { return std::ssize(m_offsets); }
    [[nodiscard]] int64_t planes() const { return m_planes; }
    [[nodiscard]] std::span<const int64_t> offsets() const { return m_offsets; }
    [[nodiscard]] bool needsMasks() const { return m_needsMasks; }
    [[nodiscard]] bool readsInputAsItIs() const { return m_readsInputAsItIs; }

    [[nodiscard]] std::vector<Row> rows() const;
    [[nodiscard]] const Axis& rowAxis() const { return m_axes.back().axis; }

    /// Writes `pixelBytes` for each tap and pixel: 0xFF where pixel `first + i` reads the plane, 0 where it reads
    /// padding.
    void writeMasks(int64_t first, int64_t pixels, int64_t pixelBytes, uint8_t* masks) const;

private:
    struct AxisPlan {
        Axis axis;
        std::vector<int64_t> origins; ///< for each plane, the input position of its first pixel
        std::vector<int64_t> planeOfTap;
        std::vector<int64_t> shiftOfTap;
    };
    static AxisPlan plan(const Axis& axis);

    std::vector<AxisPlan> m_axes;
    std::vector<int64_t> m_offsets;
    int64_t m_pixels = 1;
    int64_t m_inputPixels = 1;
    int64_t m_planes = 1;
    bool m_needsMasks = false;
    bool m_readsInputAsItIs = true;
};

} // namespace quantscope
