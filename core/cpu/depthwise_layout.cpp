#include "core/cpu/depthwise_layout.h"

#include <algorithm>
#include <utility>

#include "core/conv/pairs.h"

namespace quantscope {
namespace {

using Term = DepthwiseLayout::Term;
using TermLimits = DepthwiseLayout::TermLimits;

struct Row {
    int64_t from;
    int64_t to;
};

RowCopies inRuns(std::vector<Row> rows, int64_t length) {
    std::ranges::sort(rows, {}, &Row::to);
    RowCopies copies{{}, length};
    for (const auto [from, to] : rows) {
        RowCopies::Run* const run = copies.runs.empty() ? nullptr : &copies.runs.back();
        if (run != nullptr && run->count == 1) {
            *run = {run->from, run->to, 2, from - run->from, to - run->to};
        } else if (run != nullptr && from == run->from + run->count * run->fromStep &&
                   to == run->to + run->count * run->toStep) {
            ++run->count;
        } else {
            copies.runs.push_back({from, to});
        }
    }
    return copies;
}

/// How many padded positions the windows cover.
int64_t covered(const Axis& axis) {
    return (axis.output() - 1) * axis.stride + axis.reach();
}

/// How many of the inputs they cover.
int64_t coveredInputs(const Axis& axis) {
    return std::clamp<int64_t>(covered(axis) - axis.padBefore, 0, axis.input);
}

/// The most that one term at `start` can take of a row's weights, which stand at their distances along it.
Term termAt(std::span<const int16_t> row, int64_t start, TermLimits limits) {
    Term term{start, {}};
    for (int64_t i = std::max<int64_t>(-start, 0); i < limits.length && start + i < std::ssize(row); ++i) {
        const auto weight = static_cast<int8_t>(std::clamp<int16_t>(row[start + i], -128, 127));
        if (!limits.pairsMayClamp || i % 2 == 0 || !isRisky(term.weights[i - 1], weight)) term.weights[i] = weight;
    }
    return term;
}

/// Takes terms out of `row` until nothing is left. Starting a term one byte early pairs its weights the other way.
void takeTerms(std::span<int16_t> row, int64_t offset, TermLimits limits, std::vector<Term>& terms) {
    for (int64_t first = 0; first < std::ssize(row); ++first) {
        while (row[first] != 0) {
            const Term even = termAt(row, first, limits);
            const Term odd = termAt(row, first - 1, limits);
            const Term& term = std::ranges::count(odd.weights, 0) < std::ranges::count(even.weights, 0) ? odd : even;
            for (int64_t i = 0; i < 4; ++i) {
                if (term.weights[i] != 0) row[term.offset + i] -= term.weights[i];
            }
            terms.push_back({offset + term.offset, term.weights});
        }
    }
}

/// Of a plane, in rows or slices. Those that a stride skips lie in further planes of the same size.
int64_t extentOf(const Axis& axis) {
    return (covered(axis) + axis.stride - 1) / axis.stride;
}

/// Where rows lie, in bytes, along the axes that were added so far.
struct RowPlaces {
    std::vector<Row> inputs;         ///< from the input to the plane
    std::vector<int64_t> outputs{0}; ///< where each row of outputs starts to read
    std::vector<int64_t> tapRows{0}; ///< where each row of taps reads, from there
    int64_t inputStep;               ///< along the next axis
    int64_t step;
    int64_t bytes;

    void addOuter(const Axis& axis) {
        const auto address = [&](int64_t at) { return at % axis.stride * bytes + at / axis.stride * step; };
        const auto repeated = [&](const std::vector<int64_t>& inner, int64_t count, int64_t distance) {
            std::vector<int64_t> all;
            for (int64_t i = 0; i < count; ++i) {
                for (const int64_t place : inner) all.push_back(place + address(i * distance));
            }
            return all;
        };
        const int64_t phases = std::min(axis.stride, axis.reach());
        const std::vector<Row> inner = std::exchange(inputs, {});
        for (int64_t i = 0; i < coveredInputs(axis); ++i) {
            if ((i + axis.padBefore) % axis.stride >= phases) continue;
            for (const auto [from, to] : inner)
                inputs.push_back({from + i * inputStep, to + address(i + axis.padBefore)});
        }
        outputs = repeated(outputs, axis.output(), axis.stride);
        tapRows = repeated(tapRows, axis.kernel, axis.dilation);
        inputStep *= axis.input;
        step *= extentOf(axis);
        bytes *= phases;
    }
};

} // namespace

DepthwiseLayout::DepthwiseLayout(std::span<const Axis> axes, std::span<const int16_t> weights, TermLimits limits) {
    // The padding before a row also serves as that after the one before it.
    const Axis& last = axes.back();
    const int64_t rowBytes = std::max(last.padBefore + coveredInputs(last), covered(last) - last.padBefore);
    const int64_t pitch = std::max((rowBytes + last.stride - 1) / last.stride, last.output()) * last.stride;
    const std::span<const Axis> outerAxes = axes.first(axes.size() - 1);
    RowPlaces places{.inputs = {{0, last.padBefore}}, .inputStep = last.input, .step = pitch, .bytes = pitch};
    for (const Axis& axis : outerAxes) places.bytes *= extentOf(axis);
    for (auto axis = outerAxes.rbegin(); axis != outerAxes.rend(); ++axis) places.addOuter(*axis);

    std::vector<Row> outputRows;
    for (const int64_t place : places.outputs)
        outputRows.push_back({place / last.stride, std::ssize(outputRows) * last.output()});
    constexpr int64_t cacheLine = 64;
    intoPlane = inRuns(places.inputs, coveredInputs(last));
    outOfPlane = inRuns(outputRows, last.output());
    planeBytes = (places.bytes + last.padBefore + cacheLine - 1) / cacheLine * cacheLine;
    outputs = outputRows.back().from + last.output();

    std::vector<int16_t> row(last.reach());
    for (auto weight = weights.begin(); weight != weights.end(); firstTerms.push_back(terms.size())) {
        for (const int64_t offset : places.tapRows) {
            for (int64_t tap = 0; tap < last.kernel; ++tap) row[tap * last.dilation] = *weight++;
            takeTerms(row, offset, limits, terms);
        }
    }
}

} // namespace quantscope
