#include "core/measure/compare.h"

#include <algorithm>
#include <deque>

#include "core/base/parallel.h"
#include "core/measure/outputs.h"

namespace quantscope {
namespace {

constexpr size_t samplesInDetail = 8;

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
          m_progress(progress),
          m_reference(reference),
          m_twins(reference, quantized, target, blocks, !data.empty(), progress) {}

    Comparison run() {
        m_result.notes = m_quantized.notes();
        m_result.unmatched = m_twins.unmatched();
        m_result.layers = m_twins.atRest();
        for (const Value& output : m_reference.graph.outputs) m_result.outputs.push_back({output.name});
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

    /// The float model and the quantized one, each with a probe for every meter.
    [[nodiscard]] std::vector<Session> createSessions() const {
        std::vector<Probe> referenceProbes;
        std::vector<Probe> quantizedProbes;
        for (int64_t i = 0; i < std::ssize(m_meters); ++i) {
            referenceProbes.push_back({i, m_meters[i].referenceTensors()});
            quantizedProbes.push_back({m_quantized.firstFreeId() + i, m_meters[i].quantizedTensors()});
        }
        std::array models{m_reference, m_quantized.lowered(m_quantized.fused())};
        addProbes(models[0].graph, referenceProbes);
        addProbes(models[1].graph, quantizedProbes);
        std::vector<Session> sessions;
        mapReduce(
            models.size(), [&](size_t i) { return Session(models[i], Optimisation::Quick, m_data.size()); },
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
                                               {m_target.clamps}, index < samplesInDetail, result.layers[call.id]);
            if (!twinOutputs.empty()) twinOutputs.pop_front();
        });

        for (LayerActivity& layer : result.layers) {
            if (layer.cumulative.count > 0) layer.worstSamples = {{m_data.nameOf(index), layer.cumulative.sqnrDb()}};
        }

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
        result.perplexity = nextTokenLoss(m_reference.graph, sample, expected, found);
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
    const Progress& m_progress;
    const Model& m_reference;
    Twins m_twins;
    const QuantizedModel& m_quantized = m_twins.quantized();
    const std::vector<LayerMeter>& m_meters = m_twins.meters();
    Comparison m_result;
};

} // namespace

Comparison compare(const Model& reference, const Model& quantized, const Dataset& data, const Target& target,
                   const BlockRules& blocks, const Progress& progress) {
    progress.report("Preparing the quantized model");
    return Comparer(reference, quantized, data, target, blocks, progress).run();
}

} // namespace quantscope
