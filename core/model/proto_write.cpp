#include <algorithm>

#include "core/model/proto.h"

namespace quantscope {
namespace {

constexpr size_t largeConstantBytes = 1024; // shapes and axes, which shape inference reads, are far smaller

template <class Message>
void restore(const Opaque& opaque, Message& message) {
    if (!message.ParseFromString(opaque.bytes)) throw std::logic_error("a message that we saved does not parse");
}

void writeValue(const Value& value, onnx::ValueInfoProto& proto) {
    restore(value.declaration, proto);
    proto.set_name(value.name);
    if (value.type == DataType::Undefined) return;
    onnx::TypeProto::Tensor& tensor = *proto.mutable_type()->mutable_tensor_type();
    tensor.set_elem_type(static_cast<int>(value.type));
    if (tensor.has_shape() || !value.shape) return;
    onnx::TensorShapeProto& shape = *tensor.mutable_shape();
    for (const int64_t size : *value.shape) {
        auto* const dimension = shape.add_dim();
        if (size >= 0) dimension->set_dim_value(size);
    }
}

void writeHeader(const Tensor& tensor, onnx::TensorProto& proto) {
    proto.set_data_type(static_cast<int>(tensor.type()));
    proto.mutable_dims()->Assign(tensor.shape().begin(), tensor.shape().end());
}

void writeAttribute(const Attribute& attribute, onnx::AttributeProto& proto) {
    if (const auto* integer = std::get_if<int64_t>(&attribute)) {
        proto.set_type(onnx::AttributeProto::INT);
        proto.set_i(*integer);
    } else if (const auto* real = std::get_if<float>(&attribute)) {
        proto.set_type(onnx::AttributeProto::FLOAT);
        proto.set_f(*real);
    } else if (const auto* text = std::get_if<std::string>(&attribute)) {
        proto.set_type(onnx::AttributeProto::STRING);
        proto.set_s(*text);
    } else if (const auto* integers = std::get_if<Shape>(&attribute)) {
        proto.set_type(onnx::AttributeProto::INTS);
        proto.mutable_ints()->Assign(integers->begin(), integers->end());
    } else if (const auto* tensor = std::get_if<Tensor>(&attribute)) {
        proto.set_type(onnx::AttributeProto::TENSOR);
        writeHeader(*tensor, *proto.mutable_t());
        writeInline(*tensor, *proto.mutable_t());
    } else {
        restore(std::get<Opaque>(attribute), proto);
    }
}

void writeGraph(const Graph& graph, const LargeConstantWriter& writeLarge, onnx::GraphProto& proto);

void writeNode(const Node& node, onnx::NodeProto& proto) {
    proto.set_op_type(node.op);
    if (!node.name.empty()) proto.set_name(node.name);
    if (!node.domain.empty()) proto.set_domain(node.domain);
    proto.mutable_input()->Assign(node.inputs.begin(), node.inputs.end());
    proto.mutable_output()->Assign(node.outputs.begin(), node.outputs.end());
    for (const auto& [key, value] : node.attributes) {
        onnx::AttributeProto& attribute = *proto.add_attribute();
        writeAttribute(value, attribute);
        attribute.set_name(key);
    }
    for (const Graph& body : node.bodies) {
        onnx::AttributeProto& attribute = *proto.add_attribute();
        attribute.set_name(body.role);
        attribute.set_type(onnx::AttributeProto::GRAPH);
        writeGraph(body, writeInline, *attribute.mutable_g());
    }
}

void writeGraph(const Graph& graph, const LargeConstantWriter& writeLarge, onnx::GraphProto& proto) {
    restore(graph.rest, proto);
    if (proto.name().empty()) proto.set_name("graph");
    for (const Node& node : graph.nodes) writeNode(node, *proto.add_node());
    for (const Value& input : graph.inputs) writeValue(input, *proto.add_input());
    for (const Value& output : graph.outputs) writeValue(output, *proto.add_output());
    for (const auto& [name, tensor] : graph.constants) {
        const bool isLarge = tensor.byteSize() >= largeConstantBytes;
        if (isLarge && !writeLarge) {
            writeValue({name, tensor.type(), tensor.shape()}, *proto.add_input());
            continue;
        }
        onnx::TensorProto& initializer = *proto.add_initializer();
        initializer.set_name(name);
        writeHeader(tensor, initializer);
        isLarge ? writeLarge(tensor, initializer) : writeInline(tensor, initializer);
    }
}

/// The IR version that came out with an opset. Older runtimes refuse a newer one, whatever the graph holds.
int64_t irVersionFor(int64_t opset) {
    constexpr std::array firstOpsets{15, 19, 21, 23, 24, 25}; // of IR versions 8 and up
    return 7 + std::ranges::count_if(firstOpsets, [&](int first) { return opset >= first; });
}

} // namespace

void writeInline(const Tensor& tensor, onnx::TensorProto& proto) {
    proto.set_raw_data(tensor.values<const char>().data(), tensor.byteSize());
}

void writeReference(const std::string& location, uint64_t offset, const Tensor& tensor, onnx::TensorProto& proto) {
    proto.set_data_location(onnx::TensorProto::EXTERNAL);
    const auto add = [&](const char* key, const std::string& value) {
        onnx::StringStringEntryProto& entry = *proto.add_external_data();
        entry.set_key(key);
        entry.set_value(value);
    };
    add("location", location);
    add("offset", std::to_string(offset));
    add("length", std::to_string(tensor.byteSize()));
}

onnx::ModelProto writeModel(const Model& model, const LargeConstantWriter& writeLarge) {
    onnx::ModelProto proto;
    restore(model.rest, proto);
    proto.set_producer_name("Quantscope");
    proto.set_producer_version(QUANTSCOPE_VERSION);
    proto.set_ir_version(std::max<int64_t>(irVersionFor(model.opset()), proto.functions().empty() ? 0 : 8));
    writeGraph(model.graph, writeLarge, *proto.mutable_graph());
    for (const auto& [domain, version] : model.opsets) {
        onnx::OperatorSetIdProto& opset = *proto.add_opset_import();
        opset.set_domain(domain);
        opset.set_version(version);
    }
    for (const auto& [key, value] : model.metadata) {
        onnx::StringStringEntryProto& entry = *proto.add_metadata_props();
        entry.set_key(key);
        entry.set_value(value);
    }
    return proto;
}

} // namespace quantscope
