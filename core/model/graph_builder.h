#pragma once

#include <map>
#include <string>
#include <vector>

#include "core/formats/affine.h"
#include "core/model/graph.h"

namespace quantscope {

/// Appends nodes and constants to a graph, under fresh names.
class GraphBuilder {
public:
    using Attributes = std::map<std::string, Attribute>;

    GraphBuilder(Graph& graph, NameSource& names) : m_graph(graph), m_names(names) {}

    std::string freshName(const std::string& wish) { return m_names.take(wish); }
    std::string constant(const std::string& wish, Tensor value);

    /// One constant for all who ask for the same value.
    std::string shared(const std::string& wish, const Tensor& value);
    std::string scalar(float value) { return shared("number", Tensor::scalar(value)); }
    std::string integers(const Shape& values) {
        return shared("integers", Tensor::of(DataType::Int64, {std::ssize(values)}, values));
    }

    /// Whether large constants go to mapped temporary files, and so take no memory until they are read.
    void spillLargeConstants(bool spills) { m_spills = spills; }

    void add(Node node) { m_graph.nodes.push_back(std::move(node)); }

    /// Adds a node with one output, and returns that output's name.
    std::string apply(std::string op, std::vector<std::string> inputs, const std::string& wish,
                      Attributes attributes = {});

    /// Adds `node`, and returns an Add of its result and `bias` that takes over its output. With no bias, returns
    /// `node`.
    Node thenAdd(Node node, const std::string& bias);

    /// The scale and the zero point of one format, or of a format for each channel.
    std::pair<std::string, std::string> parameters(const std::string& wish, std::span<const Affine> formats);

    /// The block of each index below `length`, which is an int64 scalar.
    std::string blockIndices(const std::string& length, int64_t blockSize);

    /// The node that was added to make this.
    [[nodiscard]] Node producerOf(const std::string& output) const;

private:
    Graph& m_graph;
    NameSource& m_names;
    std::map<std::tuple<DataType, Shape, std::string>, std::string> m_shared;
    bool m_spills = false;
};

/// A copy of a graph in which `write` has added what takes the place of each node. It gets the original, and a copy
/// whose bodies are already rewritten.
Graph rewritten(const Graph& graph, NameSource& names,
                const std::function<void(const Node& original, Node copy, GraphBuilder&)>& write);

} // namespace quantscope
