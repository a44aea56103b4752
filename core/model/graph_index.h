#pragma once

#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "core/model/graph.h"

namespace quantscope {

/// Look-ups by tensor name over a graph and its bodies. It points into the graph, whose nodes must stay in place.
class GraphIndex {
public:
    explicit GraphIndex(const Graph& graph);

    /// In order, each before the nodes of its bodies.
    [[nodiscard]] const std::vector<const Node*>& nodes() const { return m_nodes; }
    [[nodiscard]] const Graph& ownerOf(const Node& node) const { return *m_owners.at(&node); }

    /// Null for inputs and constants and, if `op` is given, for the output of any other operator.
    [[nodiscard]] const Node* producer(const std::string& tensor, std::string_view op = {}) const;
    [[nodiscard]] std::span<const Node* const> consumers(const std::string& tensor) const;

    /// The one node that reads a tensor, in the same graph, if nothing else needs it.
    [[nodiscard]] const Node* soleConsumer(const std::string& tensor) const;
    [[nodiscard]] bool isOutput(const std::string& tensor) const { return m_outputs.contains(tensor); }

    [[nodiscard]] const Tensor* constant(const std::string& tensor) const;

    /// Whether it is a constant, or is computed from constants alone.
    [[nodiscard]] bool isFixed(const std::string& tensor) const { return m_fixed.contains(tensor); }

    /// Undefined where the graph does not say.
    [[nodiscard]] DataType typeOf(const std::string& tensor) const;
    [[nodiscard]] std::optional<Shape> shapeOf(const std::string& tensor) const;

private:
    void add(const Graph& graph);

    std::vector<const Node*> m_nodes;
    std::unordered_map<const Node*, const Graph*> m_owners;
    std::unordered_map<std::string, const Node*> m_producers;
    std::unordered_map<std::string, std::vector<const Node*>> m_consumers;
    std::unordered_map<std::string, const Tensor*> m_constants;
    std::unordered_map<std::string, const Value*> m_declared;
    std::unordered_set<std::string> m_outputs;
    std::unordered_set<std::string> m_fixed;
};

/// The part of a model that computes `output` from `inputs` and constants, or nothing if it needs more than those.
std::optional<Model> extract(const Model& model, const GraphIndex& index, const std::vector<Value>& inputs,
                             const Value& output);

} // namespace quantscope
