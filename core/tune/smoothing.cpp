#include "core/tune/smoothing.h"

#include <algorithm>
#include <utility>

#include "core/base/parallel.h"
#include "core/kernels/blocks.h"
#include "core/model/decode.h"
#include "core/model/graph_builder.h"
#include "core/model/operators.h"
#include "core/model/tied_weights.h"
#include "core/model/weights.h"
#include "core/tune/smoothing_factors.h"

namespace quantscope {
namespace {

using Slot = std::pair<const Node*, size_t>;

/// The constants of one value for each channel which, if all are scaled, scale this tensor. None if that cannot be
/// done.
std::vector<Slot> constantsBehind(const GraphIndex& index, const std::string& tensor, int64_t channels) {
    const Node* node = index.producer(tensor);
    const auto isPerChannel = [&](size_t slot) { return isRowOf(index.constant(node->input(slot)), channels); };
    if (node == nullptr || index.isOutput(tensor)) return {};
    if (node->op == "LayerNormalization" && isPerChannel(1) && isPerChannel(2)) return {{node, 1}, {node, 2}};
    if (node->op.ends_with("Normalization") && node->inputs.size() == 2 && isPerChannel(1)) return {{node, 1}};
    const size_t slot = isPerChannel(0) ? 0 : 1;
    if (node->op == "Mul" && isPerChannel(slot)) return {{node, slot}};

    const std::optional<Shape> before = index.shapeOf(node->input(0));
    const bool keepsChannels = node->op == "Reshape" && before && !before->empty() && before->back() == channels;
    const bool addsBias = node->op == "Add" && isPerChannel(slot);
    const std::string& source = node->input(addsBias ? 1 - slot : 0);
    if (!(keepsChannels || addsBias) || index.soleConsumer(source) != node) return {};
    std::vector<Slot> slots = constantsBehind(index, source, channels);
    if (addsBias && !slots.empty()) slots.emplace_back(node, slot);
    return slots;
}

} // namespace

SmoothedInputs smoothableInputs(const GraphIndex& index, std::span<const Node* const> tunable,
                                const Placement& placement) {
    const TiedProducts tied = tiedProducts(index);
    SmoothedInputs inputs;
    for (const Node* product : tunable) {
        const auto tensor = placement.tensors.find(product->input(0));
        if (product->op != "Conv" && !isTied(tied, *product) &&
            (tensor == placement.tensors.end() || !tensor->second.isResult))
            inputs[product->input(0)].push_back(product);
    }
    return inputs;
}

ChannelFactors chooseSmoothing(const GraphIndex& index, const SmoothedInputs& inputs, const Recipe& recipe,
                               const Calibration& calibration) {
    const std::vector<std::pair<std::string, std::vector<const Node*>>> listed(inputs.begin(), inputs.end());
    ChannelFactors chosen;
    mapReduce(
        listed.size(),
        [&](size_t i) {
            const auto& [name, products] = listed[i];
            std::vector<Tensor> weights;
            for (const Node* product : products) {
                const Tensor& stored = *storedWeights(index, product->input(1));
                weights.push_back(WeightLayout(*product, product->op, stored.shape()).toRows(toFloat32(stored)));
            }
            return smoothingFactors(calibration.channels.at(name), weights, recipe.schemeFor(products[0]->name));
        },
        [&](size_t i, const std::vector<float>& factors) {
            if (factors.empty()) return;
            for (const Node* product : listed[i].second) chosen[inputKey(product->name)] = factors;
        });
    return chosen;
}

Model smoothed(const Model& model, const ChannelFactors& factors) {
    const GraphIndex index(model.graph);
    const auto isSmoothed = [&](const Node* node) { return factors.contains(inputKey(node->name)); };
    std::map<Slot, std::span<const float>> folded;
    std::map<std::string, std::string> scaledNames;
    for (const Node* node : index.nodes()) {
        if (!isSmoothed(node) || !std::ranges::all_of(index.consumers(node->input(0)), isSmoothed)) continue;
        const std::vector<float>& own = factors.at(inputKey(node->name));
        for (const Slot& slot : constantsBehind(index, node->input(0), std::ssize(own))) {
            folded[slot] = own;
            scaledNames[node->input(0)] = node->input(0);
        }
    }

    Model result = model;
    NameSource names(model.graph);
    result.graph = rewritten(model.graph, names, [&](const Node& original, Node node, GraphBuilder& builder) {
        builder.spillLargeConstants(model.isVeryLarge());
        for (size_t slot = 0; slot < node.inputs.size(); ++slot) {
            if (!folded.contains({&original, slot})) continue;
            node.inputs[slot] = builder.constant(
                node.input(slot), overFactors(*index.constant(node.input(slot)), {folded.at({&original, slot}), true}));
        }
        if (isSmoothed(&original)) {
            const Factors own{factors.at(inputKey(node.name)), true};
            std::string& input = scaledNames[original.input(0)];
            if (input.empty()) {
                const Shape shape{std::ssize(own.values)};
                const Tensor ones = Tensor::of(DataType::Float32, shape, std::vector(own.values.size(), 1.0F));
                input = builder.freshName(node.input(0) + "_smooth");
                builder.add({"Mul",
                             {node.input(0), builder.constant(input, overFactors(ones, own))},
                             {input},
                             {},
                             builder.freshName(std::string(helperPrefix) + "Mul")});
            }
            const Tensor& stored = *storedWeights(index, node.input(1));
            const WeightLayout layout(node, node.op, stored.shape());
            node.inputs[0] = input;
            node.inputs[1] =
                builder.constant(node.input(1), layout.fromRows(timesFactors(layout.toRows(toFloat32(stored)), own)));
        }
        builder.add(std::move(node));
    });
    removeUnused(result.graph);
    result.graph.inferred = model.graph.inferred;
    return result;
}

} // namespace quantscope
