#include "core/quantize/placement.h"

#include <algorithm>

#include "core/model/operators.h"

namespace quantscope {
namespace {

/// Operators that ONNX Runtime has an integer kernel for, and that make new values.
bool computes(const Node& node) {
    static const std::set<std::string_view> ops{"Add",       "AveragePool", "Concat", "GlobalAveragePool",
                                                "LeakyRelu", "Mul",         "Sigmoid"};
    // The integer AveragePool knows nothing of dilation, and refuses the attribute.
    return node.domain.empty() && ops.contains(node.op) && !node.attributes.contains("dilations");
}

std::span<const std::string> dataInputs(const Node& node) {
    return std::span(node.inputs).first(dataInputCount(node));
}

/// The Relu or Clip that alone reads a node's output.
const Node* activationAfter(const GraphIndex& index, const Node& node) {
    const Node* next = movesValues(node) ? nullptr : index.soleConsumer(node.outputs[0]);
    return next != nullptr && clampOf(index, *next) ? next : nullptr;
}

std::span<const std::string> resultsOf(const GraphIndex& index, const Node& node) {
    const Node* activation = activationAfter(index, node);
    return (activation != nullptr ? *activation : node).outputs;
}

bool isDepthwise(const GraphIndex& index, const Node& node) {
    const Tensor* weights = node.op == "Conv" ? index.constant(node.input(1)) : nullptr;
    return weights != nullptr && weights->shape().size() > 2 && weights->shape()[1] == 1 &&
           node.integer("group", 1) > 1;
}

/// The integer products, and the nodes that could run on codes with no quantizer beyond those of `reachable`, in order.
std::vector<const Node*> reachedByCodes(const GraphIndex& index, const Recipe& recipe,
                                        const std::set<const Node*>& products, std::set<std::string> reachable) {
    std::vector<const Node*> reached;
    // A matrix product gives floats as quickly as codes, so arithmetic on codes repays its noise only after a Conv.
    std::set<std::string> convolved;
    for (const Node* node : index.nodes()) {
        const auto isConvolved = [&](const std::string& input) { return convolved.contains(input); };
        const bool followsConv = node->op.starts_with("Conv") ||
                                 (!products.contains(node) && std::ranges::any_of(dataInputs(*node), isConvolved));
        if (!products.contains(node)) {
            const auto isReachable = [&](const std::string& input) { return reachable.contains(input); };
            if (!(computes(*node) || movesValues(*node)) || !std::ranges::all_of(dataInputs(*node), isReachable))
                continue;
            const Scheme scheme = recipe.schemeFor(node->name);
            const bool isGate = node->op == "Sigmoid" || node->op == "Mul";
            if (!scheme.runsOnCodes() || (isGate && scheme.convResults == ConvResults::Float)) continue;
        }
        if (followsConv || !computes(*node)) reached.push_back(node);
        const auto results = resultsOf(index, *node);
        if (followsConv) convolved.insert(results.begin(), results.end());
        reachable.insert(results.begin(), results.end());
    }
    return reached;
}

} // namespace

bool isQuantizableProduct(const GraphIndex& index, const Node& node) {
    if (!node.domain.empty() || !isProduct(node.op) || index.isFixed(node.outputs[0])) return false;
    // Inference stops at an operator that onnx does not know, and products of anything but float are rare.
    const auto mayBeFloat = [&](const std::string& input) {
        return index.typeOf(input) == DataType::Float32 || index.typeOf(input) == DataType::Undefined;
    };
    return node.inputs.size() >= 2 && std::ranges::all_of(dataInputs(node), mayBeFloat);
}

size_t dataInputCount(const Node& node) {
    return std::min<size_t>(node.inputs.size(), isProduct(node.op) ? 2 : computes(node) ? node.inputs.size() : 1);
}

Placement::Placement(const GraphIndex& index, const Recipe& recipe) {
    std::set<std::string> wanted; // read as codes by an integer node
    for (const Node* node : index.nodes()) {
        if (!isQuantizableProduct(index, *node)) continue;
        const Scheme scheme = recipe.schemeFor(node->name);
        if (scheme.runsOnCodes()) integerNodes.insert(node);
        for (const std::string& input : dataInputs(*node)) {
            if (!index.isFixed(input) && scheme.needsRanges()) (scheme.runsOnCodes() ? wanted : rounded).insert(input);
        }
    }

    // Backwards, to keep only the candidates that are of use. ONNX Runtime has no integer Conv with a float result.
    const std::vector<const Node*> candidates = reachedByCodes(index, recipe, integerNodes, wanted);
    for (auto candidate = candidates.rbegin(); candidate != candidates.rend(); ++candidate) {
        const Node& node = **candidate;
        const Scheme scheme = recipe.schemeFor(node.name);
        const auto results = resultsOf(index, node);
        const auto isWanted = [&](const std::string& result) { return wanted.contains(result); };
        const bool writesCodes =
            (node.op == "Conv" && scheme.convResults != ConvResults::Float) || std::ranges::any_of(results, isWanted);
        if (!writesCodes && !integerNodes.contains(&node)) continue;
        if (!writesCodes && isDepthwise(index, node)) {
            integerNodes.erase(&node);
            roundingByChannel.insert(&node);
            rounded.insert(node.input(0));
            if (index.soleConsumer(node.input(0)) == &node) wanted.erase(node.input(0));
            continue;
        }
        integerNodes.insert(&node);
        takeInputsAsCodes(index, node, scheme, wanted);
        for (const std::string& result : writesCodes ? results : results.first(0)) {
            QuantizedTensor& tensor = tensors[result];
            tensor = {scheme, true, activationAfter(index, node), movesValues(node) ? node.input(0) : "",
                      tensor.joinedInto};
        }
    }
}

void Placement::takeInputsAsCodes(const GraphIndex& index, const Node& node, const Scheme& scheme,
                                  std::set<std::string>& wanted) {
    for (const std::string& input : dataInputs(node)) {
        if (index.isFixed(input)) continue;
        wanted.insert(input);
        QuantizedTensor& tensor = tensors[input];
        tensor.scheme = scheme;
        if (node.op == "Concat" && index.soleConsumer(input) == &node) tensor.joinedInto = resultsOf(index, node)[0];
    }
}

bool Placement::writesCodes(const GraphIndex& index, const Node& node) const {
    const auto result = tensors.find(resultsOf(index, node)[0]);
    return result != tensors.end() && result->second.isResult;
}

std::set<std::string> Placement::calibrated() const {
    std::set<std::string> names = rounded;
    for (const auto& [name, tensor] : tensors) {
        if (tensor.copyOf.empty()) names.insert(name);
    }
    return names;
}

} // namespace quantscope
