#include "core/model/adjusted_inputs.h"

#include <numeric>

#include "core/kernels/blocks.h"
#include "core/model/decode.h"
#include "core/model/graph_builder.h"
#include "core/model/weights.h"

namespace quantscope {
namespace {

// The names of these nodes tell a later comparison what they are for.
const std::string adjusts = std::string(helperPrefix) + "adjusted";
const std::string restores = std::string(helperPrefix) + "restored";

/// Adds a node that helps to adjust `tensor`, and returns its output.
std::string apply(GraphBuilder& builder, const std::string& tensor, const char* role, Node node, bool isLast = false) {
    const std::string output = builder.freshName(tensor + "_" + role);
    node.outputs = {output};
    node.name = builder.freshName(isLast ? adjusts : std::string(helperPrefix) + node.op);
    builder.add(std::move(node));
    return output;
}

struct Divided {
    std::string rows;
    std::string peaks;
};

Divided divide(GraphBuilder& builder, const std::string& tensor, const RowRange& range, int64_t opset) {
    Node largest{"ReduceMax", {range.needsAbs ? apply(builder, tensor, "sizes", {"Abs", {tensor}}) : tensor}};
    if (opset < 18)
        largest.attributes["axes"] = Shape{-1};
    else
        largest.inputs.push_back(builder.integers({-1}));
    const std::string found = apply(builder, tensor, "largest", largest);
    const std::string peaks = apply(builder, tensor, "peaks", {"Max", {found, builder.scalar(range.leastPeak)}});
    const std::string inverses = apply(builder, tensor, "inverses", {"Reciprocal", {peaks}});
    return {apply(builder, tensor, "divided", {"Mul", {tensor, inverses}}, true), peaks};
}

/// `adjust` adds what takes the place of each product in `chosen`, and returns the product as it now is.
template <class Choices, class Adjust>
Model withProducts(const Model& model, const Choices& chosen, const Adjust& adjust) {
    const GraphIndex index(model.graph);
    std::map<std::string, Value> inferred = model.graph.inferred;
    Model result = model;
    NameSource names(model.graph);
    result.graph = rewritten(model.graph, names, [&](const Node& original, Node node, GraphBuilder& builder) {
        if (!chosen.contains(node.name)) return builder.add(std::move(node));
        const Node product = adjust(index, original, chosen.at(node.name), builder);
        for (const auto& [now, before] :
             {std::pair(product.input(0), original.input(0)), {product.outputs[0], original.outputs[0]}})
            inferred[now] = {now, DataType::Float32, index.shapeOf(before)};
    });
    result.graph.inferred = std::move(inferred);
    return result;
}

} // namespace

Model withRowRanges(const Model& model, const RowRanges& ranges) {
    std::map<std::pair<const Graph*, std::string>, Divided> made;
    return withProducts(
        model, ranges,
        [&](const GraphIndex& index, const Node& original, const RowRange& range, GraphBuilder& builder) {
            Divided& input = made[{&index.ownerOf(original), original.input(0)}];
            if (input.rows.empty()) input = divide(builder, original.input(0), range, model.opset());
            Node product = original;
            product.inputs = {input.rows, original.input(1)};
            product.outputs = {builder.freshName(original.outputs[0] + "_of_rows")};
            builder.add(product);
            const Node restored{
                "Mul", {product.outputs[0], input.peaks}, original.outputs, {}, builder.freshName(restores)};
            builder.add(builder.thenAdd(restored, original.input(2)));
            return product;
        });
}

Model withCentredInputs(const Model& model, const Centres& centres) {
    return withProducts(
        model, centres,
        [&](const GraphIndex& index, const Node& original, const std::vector<float>& centre, GraphBuilder& builder) {
            const Tensor& stored = *storedWeights(index, original.input(1));
            const Tensor rows = WeightLayout(original, original.op, stored.shape()).toRows(toFloat32(stored));
            std::vector<float> bias;
            for (size_t at = 0; at < rows.size(); at += centre.size())
                bias.push_back(static_cast<float>(
                    std::inner_product(centre.begin(), centre.end(), &rows.values<const float>()[at], 0.0)));
            const auto constant = [&](const std::string& wish, const std::vector<float>& values) {
                return builder.constant(wish, Tensor::of(DataType::Float32, {std::ssize(values)}, values));
            };
            const std::string& input = original.input(0);
            Node product = original;
            product.inputs[0] =
                apply(builder, input, "centred", {"Sub", {input, constant(input + "_centre", centre)}}, true);
            Node sum = builder.thenAdd(product, constant(original.name + "_centre", bias));
            product.outputs = {sum.input(0)};
            builder.add(std::move(sum));
            return product;
        });
}

std::string beforeAdjusting(const GraphIndex& index, const std::string& tensor) {
    const Node* node = index.producer(tensor);
    return node != nullptr && node->name.starts_with(adjusts) ? beforeAdjusting(index, node->input(0)) : tensor;
}

bool restoresRows(const Node& node) {
    return node.name.starts_with(restores);
}

} // namespace quantscope
