#include "core/runtime/quantized_model.h"

#include "core/base/parallel.h"
#include "core/cpu/pool.h"
#include "core/model/rewrites.h"
#include "core/model/runnable.h"
#include "core/runtime/geometry.h"

namespace quantscope {
namespace {

Model fuse(Model model, std::vector<std::string>& notes) {
    notes = makeRunnable(model);
    splitDynamicProducts(model.graph);
    makeSingleScalesScalars(model.graph);
    Model fused = optimised(model, Optimisation::Fuse);
    requantizeMovedWideCodes(fused.graph);
    return fused;
}

} // namespace

QuantizedModel::QuantizedModel(const Model& model, const Target& target, bool countPairs)
    : m_fused(fuse(model, m_notes)), m_index(m_fused.graph) {
    std::vector<const Node*> products;
    for (const Node* node : m_index.nodes()) {
        if (IntegerLayer::canRun(*node)) products.push_back(node);
        // ONNX Runtime pools bytes quickly only with channels last, and our convolutions keep them first.
        if (node->op == "MaxPool" && node->outputs.size() == 1 && isByte(codeTypeOf(m_index, node->input(0))))
            m_pools.push_back(node);
    }
    mapReduce(
        products.size(),
        [&](size_t i) {
            return blaming(model.file, "'" + products[i]->name + "'",
                           [&] { return IntegerLayer(*products[i], m_index, target, countPairs); });
        },
        [&](size_t i, IntegerLayer layer) {
            m_ids[products[i]->name] = i;
            m_layers.push_back(std::move(layer));
        });
    for (size_t i = 0; i < m_pools.size(); ++i) m_ids[m_pools[i]->name] = m_layers.size() + i;
}

std::optional<size_t> QuantizedModel::layerNamed(const std::string& name) const {
    const auto found = m_ids.find(name);
    return found != m_ids.end() && found->second < m_layers.size() ? std::optional(found->second) : std::nullopt;
}

Model QuantizedModel::lowered(Model model) const {
    forEachGraph(model.graph, [&](Graph& graph) {
        for (Node& node : graph.nodes) {
            if (!m_ids.contains(node.name)) continue;
            const auto id = static_cast<int64_t>(m_ids.at(node.name));
            node = id < std::ssize(m_layers)
                       ? m_layers[id].asHostNode(id)
                       : hostNode(id, node.inputs, node.outputs[0], codeTypeOf(m_index, node.input(0)));
        }
    });
    removeUnused(model.graph);
    return model;
}

void QuantizedModel::run(const HostCall& call, const RunMode& mode, std::span<LayerTally> tallies) const {
    if (call.id < std::ssize(m_layers)) {
        LayerTally ignored;
        return m_layers[call.id].run(call, mode, tallies.empty() ? ignored : tallies[call.id]);
    }
    const Node& pool = *m_pools[call.id - m_layers.size()];
    const Tensor& x = call.inputs[0];
    const std::vector<Axis> axes = windowAxes(pool, x.shape(), pool.attribute("kernel_shape", Shape()));
    const Activations input{.codes = codesOf(x), .batch = x.shape()[0], .axes = axes};
    maxPool(input, x.shape()[1], call.allocateOutput(outputShape(input, x.shape()[1])).values<uint8_t>().data());
}

} // namespace quantscope
