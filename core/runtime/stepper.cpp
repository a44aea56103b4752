#include "core/runtime/stepper.h"

#include <set>

#include "core/base/parallel.h"
#include "core/runtime/session.h"

namespace quantscope {
namespace {

/// Its inputs, and those of the nodes in its bodies.
std::set<std::string> namesReadBy(const Node& node) {
    std::set<std::string> names(node.inputs.begin(), node.inputs.end());
    for (const Graph& body : node.bodies) {
        forEachNode(body,
                    [&](const Node& inner, const Graph&) { names.insert(inner.inputs.begin(), inner.inputs.end()); });
    }
    return names;
}

} // namespace

Stepper::Stepper(const Model& model, std::span<const Sample> samples, const Progress& progress)
    : m_model(model), m_progress(progress), m_samples(std::ssize(samples)) {
    for (const Sample& sample : samples) {
        for (size_t i = 0; i < sample.size(); ++i) m_values[model.graph.inputs[i].name].push_back(sample[i]);
    }
    for (const Node& node : model.graph.nodes) {
        for (const std::string& name : namesReadBy(node)) ++m_readersLeft[name];
    }
}

void Stepper::run(const Node& node, const std::map<std::string, Tensor>& constants, const Change& onRead,
                  const Change& onWrite) {
    Model part{.file = m_model.file, .graph = {.nodes = {node}, .constants = constants}, .opsets = m_model.opsets};
    Graph& graph = part.graph;
    for (const std::string& name : namesReadBy(node)) {
        --m_readersLeft[name];
        if (m_model.graph.constants.contains(name)) graph.constants.try_emplace(name, m_model.graph.constants.at(name));
        if (!m_values.contains(name)) continue;
        if (!m_values[name][0]) throw InputError(m_model.file, "'" + name + "' is not a plain tensor");
        graph.inputs.push_back({name, m_values[name][0].type()});
    }
    for (const std::string& name : node.outputs) {
        if (name.empty()) continue;
        graph.outputs.push_back({name});
        m_values[name].resize(m_samples);
    }

    const Session session(part, Optimisation::None);
    parallelFor(m_samples, 1, [&](int64_t begin, int64_t end) {
        for (int64_t sample = begin; sample < end; ++sample) {
            m_progress.checkpoint();
            Sample inputs;
            for (const Value& input : graph.inputs) {
                Tensor& held = m_values.at(input.name)[sample];
                inputs.push_back(onRead ? onRead(input.name, held) : held);
                if (m_readersLeft.at(input.name) == 0) held = {};
            }
            const std::vector<Tensor> outputs = session.run(inputs);
            for (size_t i = 0; i < outputs.size(); ++i) {
                const std::string& name = graph.outputs[i].name;
                if (m_readersLeft.contains(name))
                    m_values.at(name)[sample] = onWrite ? onWrite(name, outputs[i]) : outputs[i];
            }
        }
    });
}

} // namespace quantscope
