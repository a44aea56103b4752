#include "core/measure/twins.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "core/base/parallel.h"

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

} // namespace

Twins::Twins(const Model& reference, const Model& quantized, const Target& target, const BlockRules& blocks,
             bool withSamples, const Progress& progress)
    : m_index(reference.graph),
      m_reference{reference, m_index},
      m_quantized(alignedWith(reference, quantized), target, true),
      m_twins{m_quantized.fused(), m_quantized.index()},
      // A reference that was made from the quantized model has its factors already.
      m_changes{recordedFactors(reference).empty() ? recordedFactors(quantized) : ChannelFactors(),
                recordedFlatEnds(quantized)} {
    const std::vector<std::optional<size_t>> twins = matchLayers(m_reference, m_twins);
    std::vector<std::pair<const Layer*, const Layer*>> pairs;
    for (size_t i = 0; i < twins.size(); ++i) {
        const Layer& layer = m_reference.layers[i];
        const Layer* twin = twins[i] ? &m_twins.layers[twins[i].value_or(0)] : nullptr;
        if (twin == nullptr && isProduct(layer.op)) m_unmatched.push_back(layer.node->name);
        if (twin != nullptr && (isProduct(layer.op) || layer.hasWeights || asQuantizedNode(*twin->node)))
            pairs.emplace_back(&layer, twin);
    }
    if (pairs.empty() && !m_unmatched.empty()) {
        throw InputError(m_twins.model.file, "it is not a twin of the float model: none of its layers matches one of " +
                                                 m_reference.model.file.string());
    }
    mapReduce(
        pairs.size(),
        [&](size_t i) {
            progress.checkpoint();
            return blaming(m_twins.model.file, "'" + pairs[i].second->node->name + "'", [&] {
                return LayerMeter(m_reference, *pairs[i].first, m_quantized, *pairs[i].second, m_changes,
                                  blocks ? blocks(pairs[i].first->node->name) : BlockRule(), withSamples);
            });
        },
        [&](size_t i, LayerMeter meter) {
            m_meters.push_back(std::move(meter));
            progress.report("Comparing weights", i + 1, pairs.size());
        });
}

std::vector<LayerComparison> Twins::atRest() const {
    std::vector<LayerComparison> layers;
    std::vector<std::set<size_t>>
        nearest; // for each reference layer: itself if it has a meter, and else its parents' own
    for (const Layer& layer : m_reference.layers) {
        std::set<size_t> parents;
        for (const size_t parent : layer.parents) parents.insert(nearest[parent].begin(), nearest[parent].end());
        constexpr size_t mostParents = 6; // a float residual stream would link every layer to all before it
        while (parents.size() > mostParents) parents.erase(parents.begin());
        const bool hasMeter =
            layers.size() < m_meters.size() && m_meters[layers.size()].atRest().name == layer.node->name;
        nearest.push_back(hasMeter ? std::set{layers.size()} : parents);
        if (!hasMeter) continue;
        layers.push_back(m_meters[layers.size()].atRest());
        for (const size_t parent : parents) layers.back().parents.push_back(layers[parent].name);
    }
    return layers;
}

} // namespace quantscope
