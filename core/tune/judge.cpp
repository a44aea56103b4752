#include "core/tune/judge.h"

#include "core/base/parallel.h"
#include "core/measure/outputs.h"
#include "core/runtime/quantized_model.h"
#include "core/tune/evidence.h"

namespace quantscope {

Judge::Judge(const Model& reference, const Dataset& data, const Progress& progress) {
    const Evidence evidence(reference);
    m_logits = evidence.logits;
    constexpr size_t mostBytes = 1 << 28;
    const Session session(evidence.model, Optimisation::Quick, data.size());
    size_t bytes = 0;
    mapReduce(
        data.size(),
        [&](size_t i) {
            progress.checkpoint();
            const Sample sample = data.read(i);
            return std::pair(sample, session.run(sample));
        },
        [&](size_t, const auto& run) {
            if (bytes > mostBytes) return;
            m_samples.push_back(run.first);
            for (const Tensor& output : m_expected.emplace_back(run.second)) bytes += output.byteSize();
        });
}

double Judge::meanQuality(std::span<const OutputComparison> outputs) const {
    const auto noiseOf = [&](size_t i) { return i < outputs.size() ? std::pow(10, -qualityOf(outputs[i]) / 10) : 0; };
    double sum = 0;
    for (size_t i = 0; i < m_logits.size(); ++i) sum -= 10 * std::log10(noiseOf(i) + noiseOf(m_logits[i]) + 1e-8);
    return sum / static_cast<double>(m_logits.size());
}

/// Halfway between the pooled figure, which one sample can decide, and the mean over samples, which hides a rare bad
/// one. A language model is judged by the KL divergence of its predictions.
double Judge::score(const Model& quantized, const Progress& progress) const {
    const QuantizedModel ours(Evidence(quantized).model, allTargets()[0], false);
    const Session session(ours.lowered(ours.fused()), Optimisation::Quick);
    std::vector<OutputComparison> pooled(std::min(ours.fused().graph.outputs.size(), m_expected[0].size()));
    Perplexity predictions;
    double mean = 0;
    mapReduce(
        m_samples.size(),
        [&](size_t index) {
            const std::vector<Tensor> found =
                session.run(m_samples[index], [&](const HostCall& call) { progress.checkpoint(), ours.run(call, {}); });
            std::vector<OutputComparison> outputs(pooled.size());
            std::ranges::transform(m_expected[index], found, outputs.begin(), compareOutput);
            return std::pair(outputs, nextTokenLoss(ours.fused().graph, m_samples[index], m_expected[index], found));
        },
        [&](size_t, const auto& sample) {
            predictions.merge(sample.second);
            for (size_t i = 0; i < pooled.size(); ++i) pooled[i].merge(sample.first[i]);
            mean += meanQuality(sample.first) / static_cast<double>(m_samples.size());
        });
    return predictions.tokens > 0 ? -10 * std::log10(predictions.meanDivergence() + 1e-12)
                                  : (mean + meanQuality(pooled)) / 2;
}

} // namespace quantscope
