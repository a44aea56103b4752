#include "core/model/tidy.h"

#include <algorithm>
#include <queue>
#include <stdexcept>
#include <unordered_map>
#include <utility>

namespace quantscope {
namespace {

using Renames = std::unordered_map<std::string, std::string>;

/// What a node reads from its own graph, through its bodies too. A body's own names hide those outside it.
std::vector<std::string> readsOf(const Node& node) {
    std::vector<std::string> reads = node.inputs;
    for (const Graph& body : node.bodies) {
        std::unordered_set<std::string> own;
        for (const Value& input : body.inputs) own.insert(input.name);
        for (const auto& [name, tensor] : body.constants) own.insert(name);
        for (const Node& inner : body.nodes) own.insert(inner.outputs.begin(), inner.outputs.end());
        const auto read = [&](const std::string& name) {
            if (!own.contains(name)) reads.push_back(name);
        };
        for (const Value& output : body.outputs) read(output.name);
        for (const Node& inner : body.nodes) std::ranges::for_each(readsOf(inner), read);
    }
    return reads;
}

/// Keeps the file's order wherever it is valid.
void sortNodes(Graph& graph) {
    std::unordered_map<std::string, size_t> producers;
    for (size_t i = 0; i < graph.nodes.size(); ++i) {
        for (const std::string& output : graph.nodes[i].outputs) {
            if (!output.empty() && !producers.emplace(output, i).second)
                throw std::runtime_error("two nodes write '" + output + "'");
        }
    }
    std::vector<std::vector<size_t>> readers(graph.nodes.size());
    std::vector<size_t> waitsFor(graph.nodes.size());
    std::priority_queue<size_t, std::vector<size_t>, std::greater<>> ready;
    for (size_t i = 0; i < graph.nodes.size(); ++i) {
        for (const std::string& tensor : readsOf(graph.nodes[i])) {
            const auto producer = producers.find(tensor);
            if (producer == producers.end()) continue;
            readers[producer->second].push_back(i);
            ++waitsFor[i];
        }
        if (waitsFor[i] == 0) ready.push(i);
    }
    std::vector<Node> sorted;
    while (!ready.empty()) {
        const size_t next = ready.top();
        ready.pop();
        sorted.push_back(std::move(graph.nodes[next]));
        for (const size_t reader : readers[next]) {
            if (--waitsFor[reader] == 0) ready.push(reader);
        }
    }
    const auto stuck = std::ranges::find_if(waitsFor, [](size_t count) { return count > 0; });
    if (stuck != waitsFor.end()) {
        throw std::runtime_error("the graph has a cycle that leads to '" +
                                 graph.nodes[stuck - waitsFor.begin()].outputs[0] + "'");
    }
    graph.nodes = std::move(sorted);
}

void separateNames(Graph& graph, Renames renames, std::unordered_set<std::string>& defined, NameSource& names) {
    const auto define = [&](std::string& name) {
        if (!name.empty() && !defined.insert(name).second) name = renames[name] = names.take(name);
    };
    const auto use = [&](std::string& name) {
        if (renames.contains(name)) name = renames[name];
    };
    for (Value& input : graph.inputs) define(input.name);
    for (auto& [oldName, tensor] : std::exchange(graph.constants, {})) {
        std::string name = oldName;
        define(name);
        graph.constants[name] = std::move(tensor);
    }
    for (Node& node : graph.nodes) std::ranges::for_each(node.outputs, define);
    for (Node& node : graph.nodes) {
        std::ranges::for_each(node.inputs, use);
        for (Graph& body : node.bodies) separateNames(body, renames, defined, names);
    }
    for (Value& output : graph.outputs) use(output.name);
    for (auto& [name, value] : std::exchange(graph.inferred, {})) {
        use(value.name);
        graph.inferred[value.name] = value;
    }
}

} // namespace

void tidy(Graph& graph) {
    forEachGraph(graph, sortNodes);
    NameSource tensorNames(graph);
    std::unordered_set<std::string> defined;
    separateNames(graph, {}, defined, tensorNames);

    NameSource nodeNames;
    forEachGraph(graph, [&](Graph& scope) {
        for (Node& node : scope.nodes) node.name = nodeNames.take(node.name.empty() ? node.outputs[0] : node.name);
    });
}

} // namespace quantscope
