#include "core/tune/evidence.h"

#include <algorithm>
#include <set>

#include "core/model/decode.h"
#include "core/model/operators.h"

namespace quantscope {
namespace {

/// The input of the Softmax that makes this output, or "".
std::string logitsOf(const GraphIndex& index, const std::string& output) {
    const Node* node = index.producer(output);
    while (node != nullptr && (node->op == "Identity" || movesValues(*node))) node = index.producer(node->input(0));
    return node != nullptr && node->op == "Softmax" && !index.isOutput(node->input(0)) ? node->input(0) : "";
}

bool picks(const Node& node) {
    return node.op == "ArgMax" || node.op == "ArgMin" || node.op == "TopK" || node.op == "NonMaxSuppression";
}

/// For each tensor that depends on a pick with no product since: the scores and boxes that the first such picks read.
std::map<std::string, std::vector<std::string>> scoresBehindPicks(const Graph& graph) {
    std::map<std::string, std::vector<std::string>> behind;
    std::set<std::string> computed; // from a product, with no pick since
    for (const Node& node : graph.nodes) {
        const bool multiplies = isProduct(node.op) || isBlockProduct(node);
        std::vector<std::string> scores;
        for (const std::string& input : node.inputs) {
            if (multiplies || !behind.contains(input)) continue;
            std::ranges::copy_if(behind[input], std::back_inserter(scores),
                                 [&](const std::string& name) { return std::ranges::count(scores, name) == 0; });
        }
        const auto isComputed = [&](const std::string& input) { return computed.contains(input); };
        if (scores.empty() && picks(node)) std::ranges::copy_if(node.inputs, std::back_inserter(scores), isComputed);
        for (const std::string& output : node.outputs) {
            if (!scores.empty()) {
                behind[output] = scores;
            } else if (multiplies || (node.op != "Shape" && std::ranges::any_of(node.inputs, isComputed))) {
                computed.insert(output);
            }
        }
    }
    return behind;
}

} // namespace

Evidence::Evidence(Model original) : model(std::move(original)) {
    std::vector<Value> outputs;
    const auto placeOf = [&](const Value& output) -> size_t {
        const size_t place = std::ranges::find(outputs, output.name, &Value::name) - outputs.begin();
        if (place == outputs.size()) outputs.push_back(output);
        return place;
    };
    std::map<std::string, std::vector<std::string>> behind = scoresBehindPicks(model.graph);
    for (const Value& output : model.graph.outputs) {
        if (behind[output.name].empty()) placeOf(output);
        for (const std::string& scores : behind[output.name]) placeOf({scores});
    }
    const GraphIndex index(model.graph);
    for (const Value& output : std::vector(outputs)) {
        const std::string name = logitsOf(index, output.name);
        logits.push_back(name.empty() ? SIZE_MAX : placeOf({name, DataType::Float32}));
    }
    model.graph.outputs = std::move(outputs);
    removeUnused(model.graph);
}

} // namespace quantscope
