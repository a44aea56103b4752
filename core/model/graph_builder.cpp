#include "core/model/graph_builder.h"

namespace quantscope {

std::string GraphBuilder::constant(const std::string& wish, Tensor value) {
    std::string name = freshName(wish);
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
    const DataType type = formats[0].codes.isSigned() ? DataType::Int8 : DataType::UInt8;
    return {constant(wish + "_s", Tensor::of(DataType::Float32, shape, scales)),
            constant(wish + "_z", Tensor::of(DataType::Int64, shape, zeroPoints).convertedTo(type))};
}

} // namespace quantscope
