#include "core/model/graph_index.h"

#include <algorithm>

namespace quantscope {
namespace {

template <class Pointer>
Pointer lookUp(const std::unordered_map<std::string, Pointer>& map, const std::string& key) {
    const auto found = map.find(key);
    return found == map.end() ? nullptr : found->second;
}

} // namespace

GraphIndex::GraphIndex(const Graph& graph) {
    add(graph);
}

void GraphIndex::add(const Graph& graph) {
    for (const auto& [name, value] : graph.inferred) m_declared[name] = &value;
    for (const Value& input : graph.inputs) m_declared[input.name] = &input;
    for (const Value& output : graph.outputs) {
        m_declared[output.name] = &output;
        m_outputs.insert(output.name);
    }
    for (const auto& [name, tensor] : graph.constants) {
        m_constants[name] = &tensor;
        m_fixed.insert(name);
    }
    for (const Node& node : graph.nodes) {
        m_nodes.push_back(&node);
        m_owners[&node] = &graph;
        bool fixed = node.bodies.empty() && !node.inputs.empty() && !node.op.starts_with("Random");
        for (const std::string& input : node.inputs) {
            if (input.empty()) continue;
            fixed = fixed && isFixed(input);
            std::vector<const Node*>& readers = m_consumers[input];
            if (readers.empty() || readers.back() != &node) readers.push_back(&node);
        }
        for (const std::string& output : node.outputs) {
            if (output.empty()) continue;
            m_producers[output] = &node;
            if (fixed) m_fixed.insert(output);
        }
        for (const Graph& body : node.bodies) add(body);
    }
}

const Node* GraphIndex::producer(const std::string& tensor, std::string_view op) const {
    const Node* node = lookUp(m_producers, tensor);
    return node != nullptr && (op.empty() || node->op == op) ? node : nullptr;
}

std::span<const Node* const> GraphIndex::consumers(const std::string& tensor) const {
    const auto found = m_consumers.find(tensor);
    return found == m_consumers.end() ? std::span<const Node* const>() : found->second;
}

const Node* GraphIndex::soleConsumer(const std::string& tensor) const {
    const auto readers = consumers(tensor);
    if (readers.size() != 1 || isOutput(tensor)) return nullptr;
    const Node* source = producer(tensor);
    return source == nullptr || &ownerOf(*source) == &ownerOf(*readers[0]) ? readers[0] : nullptr;
}

const Tensor* GraphIndex::constant(const std::string& tensor) const {
    return lookUp(m_constants, tensor);
}

DataType GraphIndex::typeOf(const std::string& tensor) const {
    if (const Tensor* value = constant(tensor)) return value->type();
    const Value* declared = lookUp(m_declared, tensor);
    return declared != nullptr ? declared->type : DataType::Undefined;
}

std::optional<Shape> GraphIndex::shapeOf(const std::string& tensor) const {
    if (const Tensor* value = constant(tensor)) return value->shape();
    const Value* declared = lookUp(m_declared, tensor);
    return declared != nullptr ? declared->shape : std::nullopt;
}

std::optional<Model> extract(const Model& model, const GraphIndex& index, const std::vector<Value>& inputs,
                             const Value& output) {
    Model part{.file = model.file, .graph = {.inputs = inputs, .outputs = {output}}, .opsets = model.opsets};
    std::unordered_set<std::string> known{""};
    for (const Value& input : inputs) known.insert(input.name);

    const std::function<bool(const std::string&)> include = [&](const std::string& tensor) {
        if (known.contains(tensor)) return true;
        if (const Tensor* constant = index.constant(tensor)) {
            part.graph.constants[tensor] = *constant;
            return true;
        }
        const Node* node = index.producer(tensor);
        if (node == nullptr || !node->bodies.empty() || !std::ranges::all_of(node->inputs, include)) return false;
        known.insert(node->outputs.begin(), node->outputs.end());
        part.graph.nodes.push_back(*node);
        return true;
    };
    return include(output.name) ? std::optional(std::move(part)) : std::nullopt;
}

} // namespace quantscope
