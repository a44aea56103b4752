#include "core/tune/smoothing.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "core/kernels/blocks.h"
#include "core/model/decode.h"
#include "core/model/graph_builder.h"
#include "core/model/tied_weights.h"
#include "core/model/weights.h"

namespace quantscope {
namespace {

using Slot = std::pair<const Node*, size_t>;

/// The constants of one value for each channel which, if all are scaled, scale this tensor. None if that cannot be
/// done.
std::vector<Slot> constantsBehind(const GraphIndex& index, const std::string& tensor, int64_t channels) {
    const Node* node = index.producer(tensor);
    const auto isPerChannel = [&](size_t slot) {
        const Tensor* constant = index.constant(node->input(slot));
        return constant != nullptr && std::cmp_equal(constant->size(), channels) &&
               constant->shape().back() == channels;
    };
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

std::vector<float> weightAmaxByPlace(const GraphIndex& index, std::span<const Node* const> products) {
    std::vector<float> largest;
    for (const Node* product : products) {
        const Tensor& stored = *storedWeights(index, product->input(1));
        const Tensor rows = WeightLayout(*product, product->op, stored.shape()).toRows(toFloat32(stored));
        std::vector<float> amax(rows.shape()[1]);
        columnAmax(rows.values<const float>(), rows.shape()[1], amax.data());
        largest.resize(amax.size());
        std::ranges::transform(amax, largest, largest.begin(), std::ranges::max);
    }
    return largest;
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

ChannelFactors chooseSmoothing(const GraphIndex& index, const SmoothedInputs& inputs, const Placement& placement,
                               const Calibration& calibration) {
    ChannelFactors chosen;
    for (const auto& [name, products] : inputs) {
        const ChannelSummary& seen = calibration.channels.at(name);
        std::vector<float> factors = weightAmaxByPlace(index, products);
        if (seen.extents.size() != factors.size()) continue;
        const bool hasRange = placement.tensors.contains(name) || placement.rounded.contains(name);
        // Too few values say little about a channel, so each is taken to be somewhat like the average.
        std::vector<float> sizes;
        for (size_t i = 0; i < factors.size(); ++i) {
            sizes.push_back(hasRange
                                ? std::max({-seen.extents[i].low, seen.extents[i].high, 0.0F})
                                : static_cast<float>(std::sqrt(seen.squares[i] / static_cast<double>(seen.count))));
        }
        const float usualSize = std::reduce(sizes.begin(), sizes.end()) / static_cast<float>(sizes.size());
        const float usualWeight = std::reduce(factors.begin(), factors.end()) / static_cast<float>(sizes.size());
        if (!std::isnormal(usualSize) || !std::isnormal(usualWeight)) continue;
        const float doubt = 0.05F + 32 / static_cast<float>(seen.count);
        const float strength = hasRange ? 0.75F : 0.5F;
        for (size_t i = 0; i < factors.size(); ++i)
            factors[i] = std::pow(sizes[i] / usualSize + doubt, strength) /
                         std::pow(factors[i] / usualWeight + 0.1F, 1 - strength);
        const float largest = std::ranges::max(factors);
        for (float& factor : factors) factor = storableFactor(factor / largest);
        // A Mul costs time, and there is little to gain where the channels are nearly equal.
        if (std::reduce(factors.begin(), factors.end()) > 0.6F * static_cast<float>(factors.size())) continue;
        for (const Node* product : products) chosen[inputKey(product->name)] = factors;
    }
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
