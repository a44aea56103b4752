#include "core/runtime/noise.h"

#include <algorithm>
#include <random>

#include "core/model/graph_builder.h"
#include "core/model/graph_index.h"

namespace quantscope {
namespace {

bool isRandom(const Node& node) {
    return node.domain.empty() && node.op.starts_with("Random");
}

} // namespace

bool drawsNoise(const Graph& graph) {
    bool found = false;
    forEachNode(graph, [&](const Node& node, const Graph&) { found = found || isRandom(node); });
    return found;
}

void makeNoiseRepeat(Graph& graph, int64_t id) {
    if (!drawsNoise(graph)) return;
    const GraphIndex index(graph);
    NameSource names(graph);
    graph = rewritten(graph, names, [&](const Node& original, Node node, GraphBuilder& builder) {
        if (!isRandom(original)) return builder.add(std::move(node));
        const std::string& output = original.outputs[0];
        const std::vector<float> law =
            node.op.starts_with("RandomNormal")
                ? std::vector{1.0F, node.attribute("mean", 0.0F), node.attribute("scale", 1.0F)}
                : std::vector{0.0F, node.attribute("low", 0.0F), node.attribute("high", 1.0F)};
        const std::string drawn = builder.freshName(output);
        builder.add(
            hostNode(id,
                     {node.inputs.empty() ? builder.integers(node.attribute("shape", Shape()))
                                          : builder.apply("Shape", node.inputs, output),
                      builder.constant(output, Tensor::of(DataType::Float32, {3}, law)),
                      builder.constant(output, Tensor(DataType::UInt8, {std::ssize(output)}, output.data()).copy())},
                     drawn, DataType::Float32));
        const DataType like = index.typeOf(node.input(0));
        const int64_t type = node.integer("dtype", static_cast<int64_t>(isFloating(like) ? like : DataType::Float32));
        builder.add({"Cast", {drawn}, {output}, {{"to", type}}});
    });
}

void drawNoise(const HostCall& call) {
    const std::span<float> values = call.allocateOutput(call.inputs[0].toVector<int64_t>()).values<float>();
    const std::span<const float> law = call.inputs[1].values<const float>();
    const std::span<const uint8_t> name = call.inputs[2].values<const uint8_t>();
    std::seed_seq seed(name.begin(), name.end());
    std::mt19937 engine(seed);
    const auto fill = [&](auto distribution) { std::ranges::generate(values, [&] { return distribution(engine); }); };
    law[0] != 0 ? fill(std::normal_distribution(law[1], law[2])) : fill(std::uniform_real_distribution(law[1], law[2]));
}

} // namespace quantscope
