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
    void add(Node node) { m_graph.nodes.push_back(std::move(node)); }

    /// Adds a node with one output, and returns that output's name.
    std::string apply(std::string op, std::vector<std::string> inputs, const std::string& wish,
                      Attributes attributes = {});

    /// The scale and the zero point of one format, or of a format for each channel.
    std::pair<std::string, std::string> parameters(const std::string& wish, std::span<const Affine> formats);

private:
    Graph& m_graph;
    NameSource& m_names;
};

} // namespace quantscope
