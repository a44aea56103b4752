#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "core/conv/operands.h"

namespace quantscope {

/// Rows of one length, to be copied from one buffer to another.
struct RowCopies {
    /// Rows at even steps.
    struct Run {
        int64_t from;
        int64_t to;
        int64_t count = 1;
        int64_t fromStep = 0;
        int64_t toStep = 0;
    };
    std::vector<Run> runs; ///< in the order of their places
    int64_t length = 0;

    template <class Visit>
    void forEachByte(const Visit& visit) const {
        for (Run run : runs) {
            for (; run.count > 0; --run.count, run.from += run.fromStep, run.to += run.toStep) {
                for (int64_t i = 0; i < length; ++i) visit(run.from + i, run.to + i);
            }
        }
    }
};

/// Makes a depthwise convolution one flat loop, with no packing and no masks.
///
/// A channel's rows are copied into a padded plane, where rows that a stride skips lie apart. Output `i` is then a sum
/// of terms, each the product of four weights and the four bytes at `i * stride + offset`. Outputs that fall in the
/// padding are junk, and are not copied out.
struct DepthwiseLayout {
    struct Term {
        int64_t offset; ///< -1 at the least
        std::array<int8_t, 4> weights;
    };

    struct TermLimits {
        int64_t length;     ///< the weights after this many are zero
        bool pairsMayClamp; ///< so no term may have a pair that could
    };

    /// `weights` are [channel][tap].
    DepthwiseLayout(std::span<const Axis> axes, std::span<const int16_t> weights, TermLimits limits);

    int64_t planeBytes = 0;
    int64_t outputs = 0; ///< junk included
    RowCopies intoPlane;
    RowCopies outOfPlane;
    std::vector<Term> terms;
    std::vector<size_t> firstTerms{0}; ///< of each channel, and then the end
};

} // namespace quantscope
