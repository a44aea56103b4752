#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <cstring>

#include "core/base/files.h"
#include "core/model/proto.h"

namespace quantscope {
namespace {

uint64_t parseOffset(const std::string& text) {
    uint64_t value = 0;
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
    if (error != std::errc() || *end != '\0') throw std::runtime_error("the offset '" + text + "' is not a number");
    return value;
}

bool isHeld(const onnx::TensorProto& proto) {
    return proto.data_type() < 256 && bitsOf(static_cast<DataType>(proto.data_type())) > 0;
}

/// A typed field holds one element, or one packed byte, in the low bytes of each entry.
template <class Field>
Tensor narrowed(const Field& field, size_t width) {
    Tensor bytes(DataType::UInt8, {static_cast<int64_t>(field.size() * width)});
    for (int i = 0; i < field.size(); ++i) std::memcpy(&bytes.values<uint8_t>()[i * width], &field[i], width);
    return bytes;
}

Tensor inlineBytes(onnx::TensorProto& proto, DataType type) {
    if (proto.has_raw_data()) {
        const auto raw = std::make_shared<std::string>(std::move(*proto.mutable_raw_data()));
        return {DataType::UInt8, {std::ssize(*raw)}, raw->data(), raw};
    }
    const size_t width = (bitsOf(type) + 7) / 8;
    switch (type) {
    case DataType::Float32: return narrowed(proto.float_data(), width);
    case DataType::Float64: return narrowed(proto.double_data(), width);
    case DataType::Int64: return narrowed(proto.int64_data(), width);
    case DataType::UInt32:
    case DataType::UInt64: return narrowed(proto.uint64_data(), width);
    default: return narrowed(proto.int32_data(), width);
    }
}

Value readValue(const onnx::ValueInfoProto& proto) {
    const onnx::TypeProto::Tensor& tensor = proto.type().tensor_type();
    Value value{proto.name(), static_cast<DataType>(tensor.elem_type()), {}, {proto.SerializeAsString()}};
    if (!tensor.has_shape()) return value;
    value.shape.emplace();
    for (const auto& size : tensor.shape().dim()) value.shape->push_back(size.dim_value() > 0 ? size.dim_value() : -1);
    return value;
}

class Reader {
public:
    explicit Reader(Path folder) : m_folder(std::move(folder)) {}

    Tensor tensor(onnx::TensorProto& proto) {
        try {
            if (!isHeld(proto))
                throw std::runtime_error(fmt::format("ONNX type {} is not supported", proto.data_type()));
            const auto type = static_cast<DataType>(proto.data_type());
            Shape shape(proto.dims().begin(), proto.dims().end());
            if (proto.data_location() == onnx::TensorProto::EXTERNAL) return external(proto, type, shape);
            return inlineBytes(proto, type).part(0, type, std::move(shape));
        } catch (const std::runtime_error& error) {
            throw std::runtime_error(fmt::format("tensor '{}': {}", proto.name(), error.what()));
        }
    }

    Graph graph(onnx::GraphProto& proto) {
        Graph graph;
        onnx::GraphProto rest;
        rest.set_name(proto.name());
        *rest.mutable_sparse_initializer() = proto.sparse_initializer();
        for (onnx::TensorProto& initializer : *proto.mutable_initializer()) {
            if (isHeld(initializer)) {
                graph.constants[initializer.name()] = tensor(initializer);
            } else {
                *rest.add_initializer() = initializer;
            }
        }
        graph.rest = {rest.SerializeAsString()};
        for (const onnx::ValueInfoProto& input : proto.input()) {
            if (!graph.constants.contains(input.name())) graph.inputs.push_back(readValue(input));
        }
        for (const onnx::ValueInfoProto& output : proto.output()) graph.outputs.push_back(readValue(output));
        for (const onnx::ValueInfoProto& inner : proto.value_info()) graph.inferred[inner.name()] = readValue(inner);
        for (onnx::NodeProto& next : *proto.mutable_node()) {
            if (isPlainConstant(next, graph)) {
                graph.constants[next.output(0)] = tensor(*next.mutable_attribute(0)->mutable_t());
            } else {
                graph.nodes.push_back(node(next));
            }
        }
        return graph;
    }

    [[nodiscard]] uint64_t externalBytes() const {
        uint64_t bytes = 0;
        for (const auto& [location, mapping] : m_mappings) bytes += mapping.byteSize();
        return bytes;
    }

private:
    static bool isPlainConstant(const onnx::NodeProto& proto, const Graph& graph) {
        return proto.op_type() == "Constant" && proto.output_size() == 1 && proto.attribute_size() == 1 &&
               proto.attribute(0).has_t() && isHeld(proto.attribute(0).t()) &&
               std::ranges::count(graph.outputs, proto.output(0), &Value::name) == 0;
    }

    Tensor external(const onnx::TensorProto& proto, DataType type, const Shape& shape) {
        Path location;
        uint64_t offset = 0;
        for (const auto& entry : proto.external_data()) {
            if (entry.key() == "location") location = Path(entry.value()).lexically_normal();
            if (entry.key() == "offset") offset = parseOffset(entry.value());
        }
        if (location.empty() || location.is_absolute() || *location.begin() == "..") {
            throw std::runtime_error(
                fmt::format("its data at '{}' lies outside the model's folder", location.string()));
        }
        Tensor& mapping = m_mappings[location];
        if (!mapping) mapping = File::open(m_folder / location).map();
        const Tensor mapped = mapping.part(offset, type, shape);
        return offset % ((bitsOf(type) + 7) / 8) == 0 ? mapped : mapped.copy();
    }

    Node node(onnx::NodeProto& proto) {
        Node node{.op = proto.op_type(),
                  .inputs = {proto.input().begin(), proto.input().end()},
                  .outputs = {proto.output().begin(), proto.output().end()},
                  .name = proto.name(),
                  .domain = proto.domain() == "ai.onnx" ? "" : proto.domain()};
        if (node.outputs.empty())
            throw std::runtime_error("the " + node.op + " node '" + node.name + "' has no output");
        for (onnx::AttributeProto& attribute : *proto.mutable_attribute()) {
            const std::string& key = attribute.name();
            switch (attribute.type()) {
            case onnx::AttributeProto::INT: node.attributes[key] = attribute.i(); break;
            case onnx::AttributeProto::FLOAT: node.attributes[key] = attribute.f(); break;
            case onnx::AttributeProto::STRING: node.attributes[key] = attribute.s(); break;
            case onnx::AttributeProto::INTS:
                node.attributes[key] = Shape(attribute.ints().begin(), attribute.ints().end());
                break;
            case onnx::AttributeProto::GRAPH: node.bodies.emplace_back(graph(*attribute.mutable_g())).role = key; break;
            default:
                node.attributes[key] = isHeld(attribute.t()) ? Attribute(tensor(*attribute.mutable_t()))
                                                             : Opaque{attribute.SerializeAsString()};
            }
        }
        std::ranges::sort(node.bodies, {}, &Graph::role); // ONNX Runtime saves attributes in no fixed order
        return node;
    }

    Path m_folder;
    std::map<Path, Tensor> m_mappings;
};

} // namespace

Tensor readTensor(onnx::TensorProto& proto, const Path& folder) {
    return Reader(folder).tensor(proto);
}

Model readModel(onnx::ModelProto& proto, const Path& file) {
    Reader reader(file.parent_path());
    Model model{.file = file, .graph = reader.graph(*proto.mutable_graph())};
    model.fileBytes = reader.externalBytes();
    for (const auto& opset : proto.opset_import())
        model.opsets[opset.domain() == "ai.onnx" ? "" : opset.domain()] = opset.version();
    for (const auto& entry : proto.metadata_props()) model.metadata[entry.key()] = entry.value();
    proto.clear_graph();
    proto.clear_opset_import();
    proto.clear_metadata_props();
    model.rest = {proto.SerializeAsString()};
    return model;
}

} // namespace quantscope
