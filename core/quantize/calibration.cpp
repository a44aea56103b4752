#include "core/quantize/calibration.h"

#include <algorithm>

#include "core/base/parallel.h"
#include "core/model/graph_index.h"
#include "core/runtime/session.h"

namespace quantscope {
namespace {

std::vector<float> endsOf(std::span<const float> values) {
    const Extent extent = extentOf(values);
    return extent.isEmpty() ? std::vector<float>() : std::vector{extent.low, extent.high};
}

/// Fine bins would fill a deep model's memory, and nothing reads those of the ends.
Histogram emptyHistogram(Detail detail) {
    return Histogram(detail == Detail::Ends ? 1 : Calibration::resolutionBits);
}

void observe(const Model& model, const std::vector<Probe>& probes, const Dataset& data, Calibration& calibration,
             const Progress& progress, Detail detail) {
    progress.report("Calibrating", 0, data.size());
    Model probed = model;
    addProbes(probed.graph, probes);
    const Session session(probed, Optimisation::Quick, data.size());
    using Seen = std::vector<std::pair<Histogram, ChannelSummary>>;
    const Seen empty(probes.size(), {emptyHistogram(detail), {}});
    Seen totals = empty;
    const GraphIndex index(model.graph);
    std::vector<bool> channelsLast;
    for (const Probe& probe : probes) {
        channelsLast.push_back(std::ranges::any_of(index.consumers(probe.tensors[0]), [&](const Node* reader) {
            return (reader->op == "MatMul" || reader->op == "Gemm") && reader->input(0) == probe.tensors[0];
        }));
    }
    mapReduce(
        data.size(),
        [&](size_t sample) {
            Seen seen = empty;
            session.run(data.read(sample), [&](const HostCall& call) {
                progress.checkpoint();
                const std::span<const float> values = call.inputs[0].values<const float>();
                seen[call.id].first.add(detail == Detail::Ends ? endsOf(values) : values);
                if (detail == Detail::Channels) seen[call.id].second.add(call.inputs[0], channelsLast[call.id]);
            });
            return seen;
        },
        [&](size_t sample, Seen seen) {
            for (size_t i = 0; i < totals.size(); ++i) {
                totals[i].first.merge(std::move(seen[i].first));
                totals[i].second.merge(seen[i].second);
            }
            progress.report("Calibrating", sample + 1, data.size());
        });
    for (const Probe& probe : probes) {
        calibration.tensors.emplace(probe.tensors[0], std::move(totals[probe.id].first));
        if (detail == Detail::Channels)
            calibration.channels.emplace(probe.tensors[0], std::move(totals[probe.id].second));
    }
    calibration.samples = data.items();
}

void addPlanes(std::span<const float> values, size_t plane, ChannelSummary& seen) {
    for (size_t start = 0; start < values.size(); start += plane) {
        const float* const from = &values[start];
        float sum = 0;
#pragma omp simd reduction(+ : sum)
        for (size_t i = 0; i < plane; ++i) sum += from[i];
        seen.sums[start / plane % seen.sums.size()] += sum;
        seen.extents[start / plane % seen.sums.size()].merge(extentOf({from, plane}));
    }
}

void addRows(std::span<const float> values, ChannelSummary& seen) {
    const size_t channels = seen.sums.size();
    std::vector<float> low(channels, INFINITY);
    std::vector<float> high(channels, -INFINITY);
    std::vector<float> sums(channels);
    std::vector<float> squares(channels);
    for (const float* row = values.data(); row != values.data() + values.size(); row += channels) {
        float peak = 0;
#pragma omp simd reduction(max : peak)
        for (size_t i = 0; i < channels; ++i) {
            peak = std::abs(row[i]) > peak ? std::abs(row[i]) : peak;
            low[i] = row[i] < low[i] ? row[i] : low[i];
            high[i] = row[i] > high[i] ? row[i] : high[i];
            sums[i] += row[i];
            squares[i] += row[i] * row[i];
        }
        if (!std::isnormal(peak)) continue;
        ++seen.rows;
        seen.logRowPeaks += std::log2(peak);
    }
    for (size_t i = 0; i < channels; ++i)
        std::tie(seen.extents[i], seen.sums[i], seen.squares[i]) =
            std::tuple(Extent{low[i], high[i]}, sums[i], squares[i]);
}

} // namespace

void ChannelSummary::add(const Tensor& values, bool channelsLast) {
    if (values.shape().size() < 2 || values.size() == 0) return;
    const size_t channels = channelsLast ? values.shape().back() : values.shape()[1];
    const size_t plane = channelsLast ? 1 : elementCount(std::span(values.shape()).subspan(2));
    ChannelSummary seen{std::vector<Extent>(channels), std::vector<double>(channels),
                        std::vector<double>(channels), {},
                        values.size() / channels,      1};
    plane == 1 ? addRows(values.values<const float>(), seen) : addPlanes(values.values<const float>(), plane, seen);
    for (const Extent& extent : seen.extents) seen.peaks.push_back(std::max({-extent.low, extent.high, 0.0F}));
    merge(seen);
}

void ChannelSummary::merge(const ChannelSummary& other) {
    if (count == 0) return void(*this = other);
    if (other.count == 0) return;
    count += other.count;
    runs += other.runs;
    rows += other.rows;
    logRowPeaks += other.logRowPeaks;
    if (other.sums.size() != sums.size()) return extents.clear(), sums.clear(); // that axis is no channel axis
    for (size_t i = 0; i < sums.size(); ++i) {
        extents[i].merge(other.extents[i]);
        sums[i] += other.sums[i];
        squares[i] += other.squares[i];
        peaks[i] += other.peaks[i];
    }
}

std::vector<float> ChannelSummary::shares(const Extent& useful) const {
    Extent all{0, 0};
    for (const Extent& extent : extents) all.merge(extent);
    all = {std::max(all.low, useful.low), std::min(all.high, useful.high)};
    // A side that is tiny beside the other, like SiLU's negative one, may grow at little cost.
    const float least = std::max((all.high - all.low) / 3, std::numeric_limits<float>::min());
    constexpr double usualRarity = 1.4; // the largest peak over the mean one, for a channel that is always busy
    std::vector<float> result;
    for (size_t i = 0; i < extents.size(); ++i) {
        const auto [low, high, nonFinite] = extents[i];
        const double seen = std::max({std::min(high, all.high) / std::max(all.high, least),
                                      -std::max(low, all.low) / std::max(-all.low, least), 0.0F});
        const double rarity = std::max(-low, high) * static_cast<double>(runs) / peaks[i];
        result.push_back(peaks[i] > 0 ? static_cast<float>(std::min(seen * std::max(rarity / usualRarity, 1.0), 1.0))
                                      : 1);
    }
    return result;
}

void Calibration::merge(const Calibration& other) {
    for (const auto& [name, histogram] : other.tensors)
        tensors.try_emplace(name, resolutionBits).first->second.merge(histogram);
    for (const auto& [name, summary] : other.channels) channels[name].merge(summary);
    samples += other.samples;
}

void calibrate(const Model& model, const std::set<std::string>& tensors, const Dataset& data, Calibration& calibration,
               const Progress& progress, Detail detail) {
    std::vector<Probe> probes;
    std::vector<const Node*> joins; // a Concat's histogram is the sum of its inputs', so it needs no probe
    std::set<std::string> left = tensors;
    const auto isNew = [&](const std::string& tensor) {
        return left.erase(tensor) > 0 && !calibration.tensors.contains(tensor);
    };
    forEachNode(model.graph, [&](const Node& node, const Graph&) {
        const auto isWatched = [&](const std::string& input) { return tensors.contains(input); };
        if (detail != Detail::Channels && node.op == "Concat" && std::ranges::all_of(node.inputs, isWatched) &&
            isNew(node.outputs[0]))
            joins.push_back(&node);
        for (const auto* names : {&node.inputs, &node.outputs}) {
            for (const std::string& tensor : *names) {
                if (isNew(tensor)) probes.push_back({std::ssize(probes), {tensor}});
            }
        }
    });
    if (!probes.empty()) observe(model, probes, data, calibration, progress, detail);
    for (const Node* join : joins) {
        Histogram joined = emptyHistogram(detail);
        for (const std::string& input : join->inputs) joined.merge(calibration.tensors.at(input));
        calibration.tensors.emplace(join->outputs[0], std::move(joined));
    }
}

} // namespace quantscope
