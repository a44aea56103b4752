#include "core/conv/depthwise_layout.h"

#include <algorithm>
#include <utility>

#include "core/conv/pairs.h"

namespace quantscope {
namespace {

using Term = DepthwiseLayout::Term;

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
Term termAt(std::span<const int16_t> row, int64_t start, bool pairsMayClamp) {
    Term term{start, {}};
    for (int64_t i = std::max<int64_t>(-start, 0); i < 4 && start + i < std::ssize(row); ++i) {
        const auto weight = static_cast<int8_t>(std::clamp<int16_t>(row[start + i], -128, 127));
        if (!pairsMayClamp || i % 2 == 0 || !isRisky(term.weights[i - 1], weight)) term.weights[i] = weight;
    }
    return term;
}

/// Takes terms out of `row` until nothing is left. Starting a term one byte early pairs its weights the other way.
void takeTerms(std::span<int16_t> row, int64_t offset, bool pairsMayClamp, std::vector<Term>& terms) {
    for (int64_t first = 0; first < std::ssize(row); ++first) {
        while (row[first] != 0) {
            const Term even = termAt(row, first, pairsMayClamp);
            const Term odd = termAt(row, first - 1, pairsMayClamp);
            const Term& term = std::ranges::count(odd.weights, 0) < std::ranges::count(even.weights, 0) ? odd : even;
            for (int64_t i = 0; i < 4; ++i) {
                if (term.weights[i] != 0) row[term.offset + i] -= term.weights[i];
            }
            terms.push_back({offset + term.offset, term.weights});
        }
    }
}

} // namespace

DepthwiseLayout::DepthwiseLayout(std::span<const Axis> axes, std::span<const int16_t> weights, bool pairsMayClamp) {
    // The padding before a row also serves as that after the one before it.
    const Axis& last = axes.back();
    const int64_t rowBytes = std::max(last.padBefore + coveredInputs(last), covered(last) - last.padBefore);
    const int64_t pitch = std::max((rowBytes + last.stride - 1) / last.stride, last.output()) * last.stride;
    const auto extentOf = [](const Axis& axis) { return (covered(axis) + axis.stride - 1) / axis.stride; };
    const std::span<const Axis> outerAxes = axes.first(axes.size() - 1);
    planeBytes = pitch;
    for (const Axis& axis : outerAxes) planeBytes *= extentOf(axis);

    std::vector<Row> inputRows{{0, last.padBefore}};
    std::vector<Row> outputRows{{0, 0}};
    std::vector<int64_t> rowOffsets{0};
    int64_t step = pitch;
    int64_t inputStep = last.input;
    for (auto axis = outerAxes.rbegin(); axis != outerAxes.rend(); ++axis) {
        const auto address = [&](int64_t at) { return at % axis->stride * planeBytes + at / axis->stride * step; };
        const int64_t phases = std::min(axis->stride, axis->reach());
        const std::vector<Row> innerInputs = std::exchange(inputRows, {});
        for (int64_t i = 0; i < coveredInputs(*axis); ++i) {
            if ((i + axis->padBefore) % axis->stride >= phases) continue;
            for (const auto [from, to] : innerInputs)
                inputRows.push_back({from + i * inputStep, to + address(i + axis->padBefore)});
        }
        const std::vector<Row> innerOutputs = std::exchange(outputRows, {});
        for (int64_t i = 0; i < axis->output(); ++i) {
            for (const Row& row : innerOutputs)
                outputRows.push_back({row.from + i * step / last.stride, std::ssize(outputRows) * last.output()});
        }
        const std::vector<int64_t> innerOffsets = std::exchange(rowOffsets, {});
        for (int64_t tap = 0; tap < axis->kernel; ++tap) {
            for (const int64_t offset : innerOffsets) rowOffsets.push_back(offset + address(tap * axis->dilation));
        }
        step *= extentOf(*axis);
        inputStep *= axis->input;
        planeBytes *= phases;
    }
    intoPlane = inRuns(inputRows, coveredInputs(last));
    outOfPlane = inRuns(outputRows, last.output());
    planeBytes += last.padBefore;
    outputs = outputRows.back().from + last.output();

    std::vector<int16_t> row(last.reach());
    for (auto weight = weights.begin(); weight != weights.end(); firstTerms.push_back(terms.size())) {
        for (const int64_t offset : rowOffsets) {
            for (int64_t tap = 0; tap < last.kernel; ++tap) row[tap * last.dilation] = *weight++;
            takeTerms(row, offset, pairsMayClamp, terms);
        }
    }
}

} // namespace quantscope
