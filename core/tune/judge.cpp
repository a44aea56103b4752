#include "core/tune/judge.h"

#include "core/base/parallel.h"
#include "core/measure/outputs.h"
#include "core/runtime/quantized_model.h"

namespace quantscope {
namespace {

/// The input of the Softmax that makes this output, or "".
std::string logitsOf(const GraphIndex& index, const std::string& output) {
    const Node* node = index.producer(output);
    while (node != nullptr && (node->op == "Identity" || movesValues(*node))) node = index.producer(node->input(0));
    return node != nullptr && node->op == "Softmax" && !index.isOutput(node->input(0)) ? node->input(0) : "";
}

/// The model with those as further outputs.
Model withLogits(const Model& model) {
    Model result = model;
    const GraphIndex index(model.graph);
    for (const Value& output : model.graph.outputs) {
        const std::string logits = logitsOf(index, output.name);
        if (!logits.empty() && std::ranges::count(result.graph.outputs, logits, &Value::name) == 0)
            result.graph.outputs.push_back({logits, DataType::Float32});
    }
    return result;
}

} // namespace

Judge::Judge(const Model& reference, const Dataset& data, const Progress& progress) {
    const Model model = withLogits(reference);
    const GraphIndex index(reference.graph);
    for (const Value& output : reference.graph.outputs) {
        const auto logits = std::ranges::find(model.graph.outputs, logitsOf(index, output.name), &Value::name);
        m_logits.push_back(logits - model.graph.outputs.begin());
    }

    constexpr size_t mostBytes = 1 << 28;
    const Session session(model, Optimisation::Quick, data.size());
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

/// A confident Softmax hides nearly all error, so the noise of its input counts too.
double Judge::meanQuality(std::span<const OutputComparison> outputs) const {
    const auto noiseOf = [&](size_t i) { return i < outputs.size() ? std::pow(10, -qualityOf(outputs[i]) / 10) : 0; };
    double sum = 0;
    for (size_t i = 0; i < m_logits.size(); ++i) sum -= 10 * std::log10(noiseOf(i) + noiseOf(m_logits[i]) + 1e-8);
    return sum / static_cast<double>(m_logits.size());
}

/// Halfway between the pooled figure, which one sample can decide, and the mean over samples, which hides a rare bad
/// one. A language model is judged by the KL divergence of its predictions.
double Judge::score(const Model& quantized, const Progress& progress) const {
    const QuantizedModel ours(withLogits(quantized), allTargets()[0], false);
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
            return std::pair(outputs, nextTokenLoss(quantized.graph, m_samples[index], m_expected[index], found));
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
