#include "core/measure/outputs.h"

#include <fmt/format.h>

#include <Eigen/Core>
#include <algorithm>
#include <utility>

namespace quantscope {
namespace {

Tensor named(const std::vector<Value>& values, std::span<const Tensor> tensors, const std::string& name) {
    const auto found = std::ranges::find(values, name, &Value::name);
    return found == values.end() ? Tensor() : tensors[found - values.begin()];
}

Eigen::Map<const Eigen::ArrayXf> row(const Tensor& scores, size_t index, int64_t length) {
    return {&scores.values<const float>()[index * length], length};
}

Eigen::ArrayXf logSoftmax(const Eigen::Map<const Eigen::ArrayXf>& scores) {
    const float largest = scores.maxCoeff();
    return (scores - largest - std::log((scores - largest).exp().sum())).max(-1e30F);
}

} // namespace

OutputComparison compareOutput(const Tensor& reference, const Tensor& quantized) {
    OutputComparison result{.isFloat = isFloating(reference.type())};
    if (!reference || !quantized) return result;
    if (result.isFloat) {
        result.compared = 1;
        if (reference.shape() != quantized.shape()) return result;
        result.agreeing = 1;
        const Tensor expected = reference.convertedTo(DataType::Float32);
        const Tensor found = quantized.convertedTo(DataType::Float32);
        result.error = errorSums(expected.values<const float>(), found.values<const float>());
        return result;
    }
    const std::vector<double> expected = reference.toVector<double>();
    const std::vector<double> found = quantized.toVector<double>();
    result.compared = std::max(expected.size(), found.size());
    for (size_t i = 0; i < std::min(expected.size(), found.size()); ++i)
        result.agreeing += expected[i] == found[i] ? 1 : 0;
    return result;
}

Classification classify(std::span<const Tensor> reference, std::span<const Tensor> quantized, size_t batchSize,
                        std::span<const int64_t> labels) {
    if (labels.empty()) return {};
    const auto isScores = [&](const Tensor& output) {
        const auto classes = static_cast<int64_t>(output.size() / batchSize);
        return isFloating(output.type()) && classes > 1 && output.size() % batchSize == 0 &&
               std::ranges::count(output.shape(), classes) > 0;
    };
    const size_t index = std::ranges::find_if(reference, isScores) - reference.begin();
    if (index == reference.size() || quantized[index].size() != reference[index].size()) {
        throw std::runtime_error("expected an output with one score for each class, found none");
    }
    const Tensor expected = reference[index].convertedTo(DataType::Float32);
    const Tensor found = quantized[index].convertedTo(DataType::Float32);
    const auto classes = static_cast<int64_t>(expected.size() / batchSize);
    const auto topClass = [&](const Tensor& scores, size_t item) {
        const auto values = scores.values<const float>().subspan(item * classes, classes);
        return std::ranges::max_element(values) - values.begin();
    };

    Classification result;
    for (size_t item = 0; item < labels.size(); ++item) {
        if (labels[item] == noLabel) continue;
        if (labels[item] < 0 || labels[item] >= classes) {
            throw std::runtime_error(fmt::format("expected a class from 0 to {}, found {}", classes - 1, labels[item]));
        }
        const int64_t before = topClass(expected, item);
        const int64_t after = topClass(found, item);
        result.merge({1, before == labels[item], after == labels[item], before != after});
    }
    return result;
}

Perplexity nextTokenLoss(const Graph& graph, const Sample& sample, std::span<const Tensor> reference,
                         std::span<const Tensor> quantized) {
    constexpr int64_t smallestVocabulary = 200; // a tagger also scores every token, over a few classes
    const Tensor tokens = named(graph.inputs, sample, "input_ids");
    Tensor expected = named(graph.outputs, reference, "logits");
    Tensor found = named(graph.outputs, quantized, "logits");
    if (tokens.size() == 0 || expected.shape().size() != 3 || found.shape() != expected.shape()) return {};
    const int64_t length = expected.shape()[1];
    const int64_t vocabulary = expected.shape()[2];
    if (vocabulary < smallestVocabulary || expected.size() != tokens.size() * vocabulary) return {};

    expected = expected.convertedTo(DataType::Float32);
    found = found.convertedTo(DataType::Float32);
    const std::vector<int64_t> ids = tokens.toVector<int64_t>();
    const Tensor mask = named(graph.inputs, sample, "attention_mask");
    const std::vector<double> used =
        mask.size() == ids.size() ? mask.toVector<double>() : std::vector<double>(ids.size(), 1);
    Perplexity result;
    for (size_t next = 1; next < ids.size(); ++next) {
        if (next % length == 0 || used[next] == 0 || used[next - 1] == 0 || ids[next] < 0 || ids[next] >= vocabulary)
            continue;
        const Eigen::ArrayXf before = logSoftmax(row(expected, next - 1, vocabulary));
        const Eigen::ArrayXf after = logSoftmax(row(found, next - 1, vocabulary));
        result.merge(
            {1, -before[ids[next]], -after[ids[next]], std::max((before.exp() * (before - after)).sum(), 0.0F)});
    }
    return result;
}

} // namespace quantscope
