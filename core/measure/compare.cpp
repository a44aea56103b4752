#include "core/measure/compare.h"

#include <fmt/format.h>

#include <algorithm>
#include <deque>

#include "core/base/parallel.h"
#include "core/measure/layer_meter.h"
#include "core/measure/outputs.h"

namespace quantscope {
namespace {

/// Puts the quantized model's inputs or outputs in the reference's order: by name, or else by position.
std::vector<Value> aligned(const std::vector<Value>& reference, const std::vector<Value>& quantized, const Path& file,
                           const char* what) {
    const auto list = [](const std::vector<Value>& values) {
        std::vector<std::string> parts;
        for (const Value& value : values)
            parts.push_back(fmt::format("'{}' {}", value.name, value.shape ? describe(*value.shape) : ""));
        return fmt::format("{}", fmt::join(parts, ", "));
    };
    const auto conflict = [](const Value& a, const Value& b) {
        return a.shape && b.shape &&
               !std::ranges::equal(*a.shape, *b.shape, [](int64_t x, int64_t y) { return x == y || x < 0 || y < 0; });
    };
    std::vector<Value> result = quantized;
    if (std::ranges::is_permutation(reference, quantized, {}, &Value::name, &Value::name)) {
        std::ranges::transform(reference, result.begin(), [&](const Value& value) {
            return *std::ranges::find(quantized, value.name, &Value::name);
        });
    }
    if (!std::ranges::equal(reference, result, std::not_fn(conflict))) {
        throw InputError(file, fmt::format("it is not a twin of the float model: expected the {} {}, found {}", what,
                                           list(reference), list(quantized)));
    }
    return result;
}

Model alignedWith(const Model& reference, Model quantized) {
    quantized.graph.inputs = aligned(reference.graph.inputs, quantized.graph.inputs, quantized.file, "inputs");
    quantized.graph.outputs = aligned(reference.graph.outputs, quantized.graph.outputs, quantized.file, "outputs");
    return quantized;
}

/// What one sample adds to a Comparison.
struct SampleResult {
    std::vector<LayerActivity> layers;
    std::vector<LayerTally> tallies;
    std::vector<OutputComparison> outputs;
    Classification top1;
    Perplexity perplexity;
};

class Comparer {
public:
    Comparer(const Model& reference, const Model& quantized, const Dataset& data, const Target& target,
             const BlockRules& blocks, const Progress& progress)
        : m_data(data),
          m_target(target),
          m_blocks(blocks),
          m_progress(progress),
          m_index(reference.graph),
          m_reference{reference, m_index},
          m_quantized(alignedWith(reference, quantized), target, true),
          m_twins{m_quantized.fused(), m_quantized.index()} {}

    Comparison run() {
        m_result.notes = m_quantized.notes();
        createMeters();
        for (const Value& output : m_reference.model.graph.outputs) m_result.outputs.push_back({output.name});
        std::vector<LayerTally> tallies(m_quantized.layers().size());
        if (!m_data.empty()) measureSamples(tallies);
        addTallies(tallies);
        return m_result;
    }

private:
    void measureSamples(std::vector<LayerTally>& tallies) {
        const std::vector<Session> sessions = createSessions();
        m_progress.report("Comparing", 0, m_data.size());
        mapReduce(
            m_data.size(), [&](size_t index) { return measure(index, sessions[0], sessions[1]); },
            [&](size_t index, const SampleResult& sample) {
                for (size_t i = 0; i < m_meters.size(); ++i) m_result.layers[i].activity.merge(sample.layers[i]);
                for (size_t i = 0; i < tallies.size(); ++i) tallies[i].merge(sample.tallies[i]);
                for (size_t i = 0; i < sample.outputs.size(); ++i) m_result.outputs[i].merge(sample.outputs[i]);
                m_result.top1.merge(sample.top1);
                m_result.perplexity.merge(sample.perplexity);
                m_progress.report("Comparing", index + 1, m_data.size());
            });
        m_result.samples = m_data.items();
    }

    void createMeters() {
        const std::vector<std::optional<size_t>> twins = matchLayers(m_reference, m_twins);
        std::vector<std::pair<const Layer*, const Layer*>> pairs;
        for (size_t i = 0; i < twins.size(); ++i) {
            const Layer& layer = m_reference.layers[i];
            const Layer* twin = twins[i] ? &m_twins.layers[twins[i].value_or(0)] : nullptr;
            if (twin == nullptr && isProduct(layer.op)) m_result.unmatched.push_back(layer.node->name);
            if (twin != nullptr && (isProduct(layer.op) || layer.hasWeights || asQuantizedNode(*twin->node)))
                pairs.emplace_back(&layer, twin);
        }
        if (pairs.empty() && !m_result.unmatched.empty()) {
            throw InputError(m_twins.model.file,
                             "it is not a twin of the float model: none of its layers matches one of " +
                                 m_reference.model.file.string());
        }
        mapReduce(
            pairs.size(),
            [&](size_t i) {
                m_progress.checkpoint();
                return blaming(m_twins.model.file, "'" + pairs[i].second->node->name + "'", [&] {
                    return LayerMeter(m_reference, *pairs[i].first, m_quantized, *pairs[i].second, m_factors,
                                      m_blocks ? m_blocks(pairs[i].first->node->name) : BlockRule(), !m_data.empty());
                });
            },
            [&](size_t i, LayerMeter meter) {
                m_result.layers.push_back(meter.atRest());
                m_meters.push_back(std::move(meter));
                m_progress.report("Comparing weights", i + 1, pairs.size());
            });
    }

    /// The float model and the quantized one, each with a probe for every meter.
    [[nodiscard]] std::vector<Session> createSessions() const {
        std::vector<Probe> referenceProbes;
        std::vector<Probe> quantizedProbes;
        for (int64_t i = 0; i < std::ssize(m_meters); ++i) {
            referenceProbes.push_back({i, m_meters[i].referenceTensors()});
            quantizedProbes.push_back({m_quantized.firstFreeId() + i, m_meters[i].quantizedTensors()});
        }
        std::array models{m_reference.model, m_quantized.lowered(m_quantized.fused())};
        addProbes(models[0].graph, referenceProbes);
        addProbes(models[1].graph, quantizedProbes);
        std::vector<Session> sessions;
        mapReduce(
            models.size(), [&](size_t i) { return Session(models[i], Optimisation::Stock); },
            [&](size_t, Session session) { sessions.push_back(std::move(session)); });
        return sessions;
    }

    /// The quantized model runs first, and its layers' outputs are kept: they are a quarter of the size of the float
    /// ones, which are then reduced as they appear.
    [[nodiscard]] SampleResult measure(size_t index, const Session& reference, const Session& quantized) const {
        const Sample sample = m_data.read(index);
        SampleResult result{std::vector<LayerActivity>(m_meters.size()),
                            std::vector<LayerTally>(m_quantized.layers().size())};
        std::vector<std::deque<Tensor>> kept(m_meters.size()); // a layer in a Loop runs more than once

        const RunMode mode{.clampPairs = m_target.clamps, .measureDeviation = index == 0};
        const std::vector<Tensor> found = quantized.run(sample, [&](const HostCall& call) {
            m_progress.checkpoint();
            const int64_t meter = call.id - m_quantized.firstFreeId();
            if (meter < 0) return m_quantized.run(call, mode, result.tallies);
            m_meters[meter].observeQuantized(call.inputs, result.layers[meter]);
            kept[meter].push_back(call.inputs[1].copy());
        });
        const std::vector<Tensor> expected = reference.run(sample, [&](const HostCall& call) {
            m_progress.checkpoint();
            std::deque<Tensor>& twinOutputs = kept[call.id];
            m_meters[call.id].observeReference(call.inputs, twinOutputs.empty() ? Tensor() : twinOutputs.front(),
                                               {m_target.clamps}, result.layers[call.id]);
            if (!twinOutputs.empty()) twinOutputs.pop_front();
        });

        // What saturation costs: the same sample with the other kind of sums. Where nothing saturated, that is the
        // same.
        const bool saturated =
            std::ranges::any_of(result.tallies, [](const LayerTally& tally) { return tally.saturatedPairs() > 0; });
        const auto runOtherSums = [&](const HostCall& call) {
            if (call.id < m_quantized.firstFreeId()) m_quantized.run(call, {!m_target.clamps});
        };
        const std::vector<Tensor> otherwise = saturated ? quantized.run(sample, runOtherSums) : found;
        for (size_t i = 0; i < expected.size(); ++i) {
            OutputComparison& output = result.outputs.emplace_back(compareOutput(expected[i], found[i]));
            output.errorIfClamped = output.errorIfExact = output.error;
            if (saturated)
                (m_target.clamps ? output.errorIfExact : output.errorIfClamped) =
                    compareOutput(expected[i], otherwise[i]).error;
        }
        result.top1 = blaming(m_data.labelsFile(), "the label of " + m_data.nameOf(index), [&] {
            return classify(expected, found, m_data.source().batchSize(), m_data.labelsOf(index));
        });
        result.perplexity = nextTokenLoss(m_reference.model.graph, sample, expected, found);
        return result;
    }

    void addTallies(const std::vector<LayerTally>& tallies) {
        std::vector<bool> reported(tallies.size());
        for (size_t i = 0; i < m_meters.size(); ++i) {
            if (const std::optional<size_t> id = m_meters[i].integerLayer()) {
                m_result.layers[i] =
                    saturationOf(m_quantized.layers()[*id], tallies[*id], std::move(m_result.layers[i]));
                reported[*id] = true;
            }
        }
        // A layer with no float twin still saturates, and a gate must see that.
        for (size_t id = 0; id < tallies.size(); ++id) {
            if (!reported[id]) m_result.layers.push_back(saturationOf(m_quantized.layers()[id], tallies[id]));
        }
    }

    const Dataset& m_data;
    const Target& m_target;
    const BlockRules& m_blocks;
    const Progress& m_progress;
    GraphIndex m_index;
    LayeredModel m_reference;
    QuantizedModel m_quantized;
    LayeredModel m_twins;
    // A reference that was made from the quantized model has its factors already.
    ChannelFactors m_factors =
        recordedFactors(m_reference.model).empty() ? recordedFactors(m_twins.model) : ChannelFactors();
    std::vector<LayerMeter> m_meters;
    Comparison m_result;
};

} // namespace

Comparison compare(const Model& reference, const Model& quantized, const Dataset& data, const Target& target,
                   const BlockRules& blocks, const Progress& progress) {
    progress.report("Preparing the quantized model");
    return Comparer(reference, quantized, data, target, blocks, progress).run();
}

} // namespace quantscope
