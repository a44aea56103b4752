#include "core/model/graph.h"

#include <algorithm>

namespace quantscope {
namespace {

/// Walks backwards, so that `used` holds everything that later nodes and enclosing graphs read.
void keepUsed(Graph& graph, std::unordered_set<std::string>& used) {
    for (const Value& output : graph.outputs) used.insert(output.name);
    std::vector<Node> kept;
    for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
        const auto isUsed = [&](const std::string& output) { return !output.empty() && used.contains(output); };
        if (std::ranges::none_of(node->outputs, isUsed)) continue;
        used.insert(node->inputs.begin(), node->inputs.end());
        for (Graph& body : node->bodies) keepUsed(body, used);
        kept.push_back(std::move(*node));
    }
    std::ranges::reverse(kept);
    graph.nodes = std::move(kept);
    std::erase_if(graph.constants, [&](const auto& constant) { return !used.contains(constant.first); });
}

} // namespace

const std::string& Node::input(size_t index) const {
    static const std::string none;
    return index < inputs.size() ? inputs[index] : none;
}

int64_t Model::opset() const {
    const auto found = opsets.find("");
    return found == opsets.end() ? 0 : found->second;
}

void forEachGraph(Graph& graph, const std::function<void(Graph&)>& visit) {
    for (Node& node : graph.nodes) {
        for (Graph& body : node.bodies) forEachGraph(body, visit);
    }
    visit(graph);
}

void forEachNode(const Graph& graph, const std::function<void(const Node&, const Graph&)>& visit) {
    for (const Node& node : graph.nodes) {
        visit(node, graph);
        for (const Graph& body : node.bodies) forEachNode(body, visit);
    }
}

void removeUnused(Graph& graph) {
    std::unordered_set<std::string> used;
    keepUsed(graph, used);
}

NameSource::NameSource(const Graph& graph) {
    const auto takeDeclared = [&](const Graph& scope) {
        for (const Value& input : scope.inputs) m_taken.insert(input.name);
        for (const auto& [name, tensor] : scope.constants) m_taken.insert(name);
    };
    takeDeclared(graph);
    forEachNode(graph, [&](const Node& node, const Graph&) {
        m_taken.insert(node.name);
        m_taken.insert(node.outputs.begin(), node.outputs.end());
        std::ranges::for_each(node.bodies, takeDeclared);
    });
}

std::string NameSource::take(const std::string& wish) {
    std::string name = wish;
    while (!m_taken.insert(name).second) name = wish + "_" + std::to_string(++m_lastNumber[wish] + 1);
    return name;
}

} // namespace quantscope
