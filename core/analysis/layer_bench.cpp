#include "core/analysis/layer_bench.h"

#include <algorithm>

#include "core/base/parallel.h"
#include "core/measure/layers.h"
#include "core/runtime/session.h"

namespace quantscope {

std::optional<LayerBench> LayerBench::of(const Model& reference, const Dataset& data, const std::string& layer,
                                         const Progress& progress) {
    const GraphIndex index(reference.graph);
    const std::vector<Layer> layers = findLayers(index);
    const auto found = std::ranges::find(layers, layer, [](const Layer& one) { return one.node->name; });
    if (found == layers.end() || !isProduct(found->op) || &index.ownerOf(*found->node) != &reference.graph ||
        data.empty())
        return std::nullopt;

    Model before = reference;
    std::vector<Value>& inputs = before.graph.outputs;
    inputs.clear();
    for (const Tap& input : found->inputs) {
        if (std::ranges::count(inputs, input.tensor, &Value::name) == 0)
            inputs.push_back({input.tensor, DataType::Float32});
    }
    std::optional<Model> alone = extract(reference, index, inputs, {found->output.tensor, DataType::Float32});
    if (!alone) return std::nullopt;

    removeUnused(before.graph);
    const Session session(before, Optimisation::None);
    const Dataset few = data.split(2 * data.source().batchSize()).first;
    std::vector<Sample> samples;
    mapReduce(
        few.size(), [&](size_t i) { return progress.checkpoint(), session.run(few.read(i)); },
        [&](size_t, Sample sample) { samples.push_back(std::move(sample)); });
    LayerBench bench(layer, Study(std::move(*alone), datasetOf(std::move(samples))));
    bench.m_study.reference(progress);
    return bench;
}

double LayerBench::localSqnr(const Recipe& recipe, const Target& target, const Progress& progress) {
    Recipe own;
    const Scheme scheme = recipe.schemeFor(m_layer);
    for (const Setting& setting : allSettings()) own.settings[setting.key] = setting.get(scheme);
    own.settings["tune"] = "none";
    return qualityOf(m_study.analyse(m_study.quantize(own, target, progress), target, progress).outputs).value_or(0);
}

} // namespace quantscope
