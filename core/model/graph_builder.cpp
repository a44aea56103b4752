#include "core/model/graph_builder.h"

#include <algorithm>

#include "core/base/files.h"

namespace quantscope {

std::string GraphBuilder::constant(const std::string& wish, Tensor value) {
    std::string name = freshName(wish);
    if (m_spills && value.byteSize() > 1 << 16) {
        const File file = File::scratch();
        file.write(0, value.values<const std::byte>());
        value = file.map().part(0, value.type(), value.shape());
    }
    m_graph.constants[name] = std::move(value);
    return name;
}

std::string GraphBuilder::apply(std::string op, std::vector<std::string> inputs, const std::string& wish,
                                Attributes attributes) {
    std::string output = freshName(wish);
    add({std::move(op), std::move(inputs), {output}, std::move(attributes)});
    return output;
}

std::pair<std::string, std::string> GraphBuilder::parameters(const std::string& wish, std::span<const Affine> formats) {
    std::vector<float> scales;
    std::vector<int64_t> zeroPoints;
    for (const Affine& format : formats) {
        scales.push_back(format.scale);
        zeroPoints.push_back(format.zeroPoint);
    }
    const Shape shape = formats.size() == 1 ? Shape() : Shape{std::ssize(formats)};
    const DataType type = formats[0].codes.max > 255    ? DataType::Int16
                          : formats[0].codes.isSigned() ? DataType::Int8
                                                        : DataType::UInt8;
    return {constant(wish + "_s", Tensor::of(DataType::Float32, shape, scales)),
            constant(wish + "_z", Tensor::of(DataType::Int64, shape, zeroPoints).convertedTo(type))};
}

std::string GraphBuilder::shared(const std::string& wish, const Tensor& value) {
    std::string& name =
        m_shared[{value.type(), value.shape(), std::string(value.values<const char>().data(), value.byteSize())}];
    if (name.empty()) name = constant(wish, value);
    return name;
}

std::string GraphBuilder::blockIndices(const std::string& length, int64_t blockSize) {
    const auto number = [&](int64_t value) {
        return shared("integer", Tensor::of<int64_t>(DataType::Int64, {}, {value}));
    };
    std::string& name = m_shared[{DataType::Undefined, {blockSize}, length}];
    if (name.empty())
        name = apply("Div", {apply("Range", {number(0), length, number(1)}, "indices"), number(blockSize)}, "blocks");
    return name;
}

Node GraphBuilder::thenAdd(Node node, const std::string& bias) {
    if (bias.empty()) return node;
    Node sum{"Add", {freshName(node.outputs[0]), bias}, node.outputs};
    node.outputs = {sum.inputs[0]};
    add(std::move(node));
    return sum;
}

Node GraphBuilder::producerOf(const std::string& output) const {
    return *std::ranges::find(m_graph.nodes.rbegin(), m_graph.nodes.rend(), output,
                              [](const Node& added) { return added.outputs[0]; });
}

Graph rewritten(const Graph& graph, NameSource& names,
                const std::function<void(const Node&, Node, GraphBuilder&)>& write) {
    Graph result = graph;
    result.nodes.clear();
    result.inferred.clear();
    GraphBuilder builder(result, names);
    for (const Node& original : graph.nodes) {
        Node copy = original;
        std::ranges::transform(original.bodies, copy.bodies.begin(),
                               [&](const Graph& body) { return rewritten(body, names, write); });
        write(original, std::move(copy), builder);
    }
    return result;
}

} // namespace quantscope
