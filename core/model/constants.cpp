#include "core/model/constants.h"

#include <algorithm>

#include "core/model/decode.h"
#include "core/model/operators.h"

namespace quantscope {
namespace {

bool canDoWithout(const GraphIndex& index, const Node& reader, const std::string& weights, bool keepsCodes) {
    if (isBlockProduct(reader) || isBlockLookUp(reader)) return true;
    if (reader.op == "Gather") return keepsCodes || !index.isFixed(reader.outputs[0]);
    if (reader.op == "Cast") {
        const auto isContent = [&](const Node* next) {
            return next->op != "Cast" && canDoWithout(index, *next, reader.outputs[0], false);
        };
        return keepsCodes || (storedWeights(index, reader.outputs[0]) != nullptr &&
                              std::ranges::all_of(index.consumers(reader.outputs[0]), isContent));
    }
    if (!isProduct(reader.op) || reader.input(1) != weights || index.isFixed(reader.input(0))) return false;
    // Beside a quantizer, float weights may be quantized; before these nodes, they may be rescaled.
    const Node* next = index.soleConsumer(reader.outputs[0]);
    const bool folds =
        next != nullptr &&
        (next->op == "BatchNormalization" ||
         (reader.op == "Conv" && (next->op == "Mul" || next->op == "Add") &&
          std::ranges::any_of(next->inputs, [&](const std::string& input) { return index.isFixed(input); })));
    return !folds && index.producer(reader.input(0), "DequantizeLinear") == nullptr;
}

void renameInputs(Graph& graph, const std::map<std::string, std::string>& renames) {
    forEachGraph(graph, [&](Graph& scope) {
        for (Node& node : scope.nodes) {
            for (std::string& input : node.inputs) input = renames.contains(input) ? renames.at(input) : input;
        }
    });
}

} // namespace

void freeRuntimeNames(Graph& graph) {
    std::vector<std::pair<Graph*, std::string>> taken;
    forEachGraph(graph, [&](Graph& scope) {
        for (const auto& [name, tensor] : scope.constants) {
            const bool isOfReshapes = name.find("_new_shape") != std::string::npos && !name.starts_with("fused_");
            if (name.starts_with("gemm_input_shape") || name.starts_with("gemm_output_shape") || isOfReshapes)
                taken.emplace_back(&scope, name);
        }
    });
    if (taken.empty()) return;
    NameSource names(graph);
    std::map<std::string, std::string> renames;
    for (const auto& [scope, name] : taken) {
        auto constant = scope->constants.extract(name);
        constant.key() = renames[name] = names.take("fused_" + name);
        scope->constants.insert(std::move(constant));
    }
    renameInputs(graph, renames);
}

void shareEqualConstants(Graph& graph) {
    constexpr size_t keyBytes = 256;
    using Constant = std::pair<const std::string, Tensor>;
    std::multimap<std::tuple<DataType, Shape, std::string_view>, std::pair<Graph*, const Constant*>> kept;
    std::map<std::string, std::string> twins;
    std::map<std::string, Graph*> wantedElsewhere;
    forEachGraph(graph, [&](Graph& scope) {
        for (const Constant& constant : scope.constants) {
            const Tensor& tensor = constant.second;
            // With session.x64quantprecision set, ONNX Runtime cannot load a model whose layers share zero points.
            if (tensor.byteSize() < keyBytes || (tensor.type() == DataType::Int8 && tensor.shape().size() == 1))
                continue;
            const char* const bytes = tensor.values<const char>().data();
            const std::tuple key(tensor.type(), tensor.shape(),
                                 std::string_view(bytes + (tensor.byteSize() - keyBytes) / 2, keyBytes));
            const auto [first, end] = kept.equal_range(key);
            const auto twin =
                std::find_if(first, end, [&](const auto& other) { return other.second.second->second == tensor; });
            if (twin == end) {
                kept.emplace(key, std::pair(&scope, &constant));
                continue;
            }
            const auto [owner, original] = twin->second;
            twins[constant.first] = original->first;
            if (owner != &scope) wantedElsewhere[original->first] = owner;
        }
    });
    for (const auto& [name, owner] : wantedElsewhere) graph.constants.insert(owner->constants.extract(name));
    renameInputs(graph, twins);
    removeUnused(graph);
}

std::map<std::string, Tensor> withholdWeights(Graph& graph, bool keepsCodes, const ReaderTest& suits) {
    constexpr size_t leastBytes = 1 << 16;
    std::map<std::string, Tensor> withheld;
    const GraphIndex index(graph);
    for (const auto& [name, tensor] : graph.constants) {
        const auto isContent = [&, &weights = name](const Node* reader) {
            return (!suits || suits(*reader)) && canDoWithout(index, *reader, weights, keepsCodes);
        };
        if (tensor.byteSize() >= leastBytes && !index.isOutput(name) &&
            std::ranges::all_of(index.consumers(name), isContent))
            withheld[name] = tensor;
    }
    for (const auto& [name, tensor] : withheld) {
        graph.constants.erase(name);
        graph.inputs.push_back({name, tensor.type(), tensor.shape()});
    }
    return withheld;
}

} // namespace quantscope
