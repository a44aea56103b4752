#include "core/tune/equalisation.h"

#include <algorithm>
#include <numeric>

#include "core/model/graph_builder.h"
#include "core/model/operators.h"
#include "core/quantize/ranges.h"

namespace quantscope {
namespace {

bool isRescalable(const GraphIndex& index, const Node& node) {
    return node.op == "Conv" && index.constant(node.input(1)) != nullptr &&
           (node.input(2).empty() || index.constant(node.input(2)) != nullptr);
}

/// Whether a positive factor on each channel of one input comes out as the same factor on the output.
bool passesOn(const GraphIndex& index, const Node& node, size_t slot) {
    static const std::set<std::string_view> keeping{
        "AveragePool", "GlobalAveragePool", "GlobalMaxPool", "LeakyRelu", "MaxPool", "PRelu", "Relu"};
    static const std::set<std::string_view> reshaping{"Div", "Mul", "ReduceMax", "ReduceMean", "Resize"};
    // A Clip's upper limit does not scale, but a channel is enlarged only as far as its data leaves room below it.
    const auto limits = clampOf(index, node);
    const bool keepsValues =
        (slot == 0 && (keeping.contains(node.op) || reshaping.contains(node.op) || (limits && limits->first == 0))) ||
        node.op == "Mul";
    const std::optional<Shape> before = index.shapeOf(node.input(slot));
    const std::optional<Shape> after = index.shapeOf(node.outputs[0]);
    const bool keepsChannels = before && after && before->size() == after->size() && before->size() > 1 &&
                               (*before)[1] > 0 && (*before)[1] == (*after)[1];
    return keepsValues && node.outputs.size() == 1 && (!reshaping.contains(node.op) || keepsChannels);
}

bool joins(const Node& node) {
    return node.op == "Add" || (node.op == "Concat" && node.integer("axis", 0) == 1);
}

/// Which channels of which tensors must have the same factor.
class ChannelSets {
public:
    ChannelSets(const Model& model, const GraphIndex& index, const Recipe& recipe, const Placement& placement)
        : m_index(index), m_recipe(recipe) {
        for (const Node& node : model.graph.nodes) visit(node, placement.integerNodes.contains(&node));
        for (const Value& output : model.graph.outputs) m_undone.insert(output.name);
    }

    ChannelFactors choose(const Placement& placement, const Calibration& calibration, const TensorRanges& flatEnds) {
        // A channel's share of its tensor's range, at its largest among the quantized tensors that it runs through.
        std::vector<float> shares(m_parents.size());
        for (const auto& [name, channels] : m_channels) {
            const auto tensor = placement.tensors.find(name);
            const bool hasOwnRange =
                tensor != placement.tensors.end()
                    ? tensor->second.copyOf.empty() && !m_channels.contains(tensor->second.joinedInto)
                    : placement.rounded.contains(name) && placement.roundingByChannel.empty();
            if (!hasOwnRange) continue;
            const std::vector<float> seen =
                calibration.channels.at(name).shares(flatEnds.contains(name) ? flatEnds.at(name) : unlimited);
            for (size_t i = 0; i < channels.size(); ++i)
                shares[rootOf(channels[i])] =
                    std::max(shares[rootOf(channels[i])], seen.size() == channels.size() ? seen[i] : 1);
        }
        // What a channel gains, the weights of a Conv that mixes it with others lose, so those two meet halfway. With
        // only depthwise readers, it can grow all the way.
        std::vector<float> strengths(m_parents.size(), 1.0F);
        for (const std::string& name : m_mixed) {
            for (const size_t channel : m_channels.at(name)) strengths[rootOf(channel)] = 0.6F;
        }
        const auto factorsOf = [&](const std::string& name) {
            std::vector<float> factors;
            for (const size_t channel : m_channels.at(name)) {
                const size_t root = rootOf(channel);
                factors.push_back(
                    root == fixed || shares[root] == 0 ? 1 : storableFactor(std::pow(shares[root], strengths[root])));
            }
            return factors;
        };
        // A Mul costs time, so it must take a good part off the rounding noise.
        for (const std::string& name : m_undone) {
            const std::vector<float> factors = m_channels.contains(name) ? factorsOf(name) : std::vector<float>();
            if (std::inner_product(factors.begin(), factors.end(), factors.begin(), 0.0) >
                0.6 * static_cast<double>(factors.size()))
                pin(name);
        }
        ChannelFactors chosen;
        for (const auto& [name, channels] : m_channels) {
            if (std::vector<float> factors = factorsOf(name); std::ranges::min(factors) < 1)
                chosen[name] = std::move(factors);
        }
        return chosen;
    }

private:
    static constexpr size_t fixed = 0; ///< the set whose factor stays 1

    void visit(const Node& node, bool isInteger) {
        const auto isTracked = [&](const std::string& input) { return m_channels.contains(input); };
        const std::string& output = node.outputs[0];
        for (const Graph& body : node.bodies)
            forEachNode(body, [&](const Node& inner, const Graph&) {
                std::ranges::for_each(inner.inputs, std::bind_front(&ChannelSets::pin, this));
            });
        if (isRescalable(m_index, node)) {
            const Scheme scheme = m_recipe.schemeFor(node.name);
            if (!scheme.hasIntegerWeights() && scheme.weights != WeightFormat::Float) return pin(node.input(0));
            if (isTracked(node.input(0)) && m_index.constant(node.input(1))->shape()[1] > 1)
                m_mixed.insert(node.input(0));
            std::vector<size_t>& channels = m_channels[output];
            for (int64_t i = 0; i < m_index.constant(node.input(1))->shape()[0]; ++i)
                channels.push_back(m_parents.emplace_back(m_parents.size()));
        } else if (joins(node) && std::ranges::all_of(node.inputs, isTracked) &&
                   (node.op != "Add" || m_channels[node.input(0)].size() == m_channels[node.input(1)].size())) {
            std::vector<size_t>& channels = m_channels[output];
            for (const std::string& input : node.inputs) {
                if (node.op != "Add" || channels.empty())
                    std::ranges::copy(m_channels[input], std::back_inserter(channels));
                for (size_t i = 0; node.op == "Add" && i < channels.size(); ++i)
                    unite(channels[i], m_channels[input][i]);
            }
        } else {
            for (size_t slot = 0; slot < node.inputs.size(); ++slot) {
                if (isTracked(node.inputs[slot])) visitReader(node, slot, isInteger);
            }
        }
    }

    void visitReader(const Node& node, size_t slot, bool isInteger) {
        const std::string& input = node.inputs[slot];
        const std::string& output = node.outputs[0];
        if (passesOn(m_index, node, slot) && !m_channels.contains(output)) {
            m_channels[output] = m_channels[input];
            return;
        }
        // Comparison takes such a node as the end of the layer before it, and could not look past a Mul.
        const bool endsLayer = m_index.soleConsumer(input) == &node &&
                               (node.op == "Add" || node.op == "Clip" || node.op == "BatchNormalization");
        const bool mustStayInteger = isInteger && node.op != "Sigmoid";
        if (endsLayer || mustStayInteger) return pin(input);
        m_undone.insert(input);
    }

    size_t rootOf(size_t channel) {
        while (m_parents[channel] != channel) channel = m_parents[channel] = m_parents[m_parents[channel]];
        return channel;
    }

    void unite(size_t first, size_t second) {
        const auto [low, high] = std::minmax({rootOf(first), rootOf(second)});
        m_parents[high] = low;
    }

    void pin(const std::string& tensor) {
        if (!m_channels.contains(tensor)) return;
        for (const size_t channel : m_channels[tensor]) unite(channel, fixed);
    }

    const GraphIndex& m_index;
    const Recipe& m_recipe;
    std::vector<size_t> m_parents{fixed};
    std::map<std::string, std::vector<size_t>> m_channels;
    std::set<std::string> m_mixed;  ///< tensors that a Conv other than a depthwise one reads
    std::set<std::string> m_undone; ///< tensors with a reader that needs the true values
};

} // namespace

ChannelFactors chooseFactors(const Model& model, const GraphIndex& index, const Recipe& recipe,
                             const Calibration& calibration) {
    const Placement placement(index, recipe);
    return ChannelSets(model, index, recipe, placement).choose(placement, calibration, recordedFlatEnds(model));
}

Model equalised(const Model& model, const ChannelFactors& factors) {
    const GraphIndex index(model.graph);
    const auto factorsOf = [&](const std::string& tensor) {
        return factors.contains(tensor) ? std::span(factors.at(tensor)) : std::span<const float>();
    };
    std::map<std::string, int64_t> ranks;
    std::map<std::string, std::string> scaledNames; // a graph output keeps its name for the true values
    std::map<std::string, std::string> trueNames;
    const auto undo = [&](const std::string& tensor, const std::string& result, GraphBuilder& builder) {
        Shape shape(ranks[tensor] - 1, 1);
        shape[0] = std::ssize(factors.at(tensor));
        const std::string constant =
            builder.constant(tensor + "_factors", Tensor::of(DataType::Float32, shape, factors.at(tensor)));
        builder.add({"Mul",
                     {scaledNames[tensor], constant},
                     {result},
                     {},
                     builder.freshName(std::string(helperPrefix) + "Mul")});
        trueNames[tensor] = result;
    };

    Model result = model;
    NameSource names(model.graph);
    result.graph = rewritten(model.graph, names, [&](const Node& original, Node node, GraphBuilder& builder) {
        const std::string& output = original.outputs[0];
        const bool absorbs = isRescalable(index, original);
        bool passed = false;
        for (size_t slot = 0; slot < node.inputs.size(); ++slot) {
            const std::string& input = original.inputs[slot];
            if (!factors.contains(input)) continue;
            const bool takesScaled =
                absorbs || (factors.contains(output) && (joins(node) || (!passed && passesOn(index, original, slot))));
            passed = passed || takesScaled;
            if (!takesScaled && !trueNames.contains(input)) undo(input, builder.freshName(input + "_true"), builder);
            node.inputs[slot] = takesScaled ? scaledNames[input] : trueNames[input];
            ranks[output] = ranks[input];
        }
        if (absorbs && (factors.contains(original.input(0)) || factors.contains(output))) {
            const Tensor& weights = *index.constant(node.input(1));
            ranks[output] = std::ssize(weights.shape());
            node.inputs[1] = builder.constant(
                node.input(1),
                rescaledFilters(weights, node.integer("group", 1), factorsOf(original.input(0)), factorsOf(output)));
            if (const Tensor* bias = index.constant(node.input(2)))
                node.inputs[2] = builder.constant(node.input(2), rescaledFilters(*bias, 1, {}, factorsOf(output)));
        }
        if (factors.contains(output))
            node.outputs[0] = scaledNames[output] = index.isOutput(output) ? builder.freshName(output) : output;
        builder.add(std::move(node));
        if (factors.contains(output) && index.isOutput(output)) undo(output, output, builder);
    });
    removeUnused(result.graph);
    result.graph.inferred = model.graph.inferred;
    recordFactors(factors, result);
    return result;
}

} // namespace quantscope
