#include "core/model/onnx_file.h"

#include <fmt/format.h>
#include <onnx/checker.h>
#include <onnx/defs/parser.h>
#include <onnx/shape_inference/implementation.h>
#include <onnx/version_converter/convert.h>

#include <fstream>
#include <set>

#include "core/base/files.h"
#include "core/model/proto.h"
#include "core/model/tidy.h"

namespace quantscope {
namespace {

constexpr uint64_t largestMessage = INT32_MAX;

template <class Message>
Message parseFile(const Path& path, const char* expected) {
    const uint64_t size = File::open(path).size();
    if (size == 0) throw InputError(path, fmt::format("expected {}, found an empty file", expected));
    if (size > largestMessage)
        throw InputError(path, fmt::format("expected {} of at most 2 GB, found {} bytes", expected, size));
    std::ifstream stream(path, std::ios::binary);
    Message message;
    if (message.ParseFromIstream(&stream)) return message;

    std::string start(23, '\0');
    std::ifstream(path).read(start.data(), std::ssize(start));
    const char* found = start == "version https://git-lfs"
                            ? "a Git LFS pointer; run 'git lfs pull'"
                            : "data that does not parse: it is truncated, or another kind of file";
    throw InputError(path, fmt::format("expected {}, found {}", expected, found));
}

Model adopt(onnx::ModelProto& proto, const Path& file) {
    return blaming(file, "not a valid ONNX model", [&] {
        if (proto.graph().output().empty())
            throw std::runtime_error("expected a graph with outputs, found none; it may be truncated");
        if (proto.opset_import().empty())
            throw std::runtime_error("expected an opset, found none; it may be truncated");
        Model model = readModel(proto, file);
        tidy(model.graph);
        return model;
    });
}

/// A file's contents, with the large tensors left where they are.
struct Pieces {
    void add(const Tensor& tensor) {
        parts.push_back(tensor);
        size += tensor.byteSize();
    }
    void add(const std::string& bytes) { add(Tensor(DataType::UInt8, {std::ssize(bytes)}, bytes.data()).copy()); }

    void write(const File& file) const {
        uint64_t end = 0;
        for (const Tensor& part : parts) {
            file.write(std::exchange(end, end + part.byteSize()), part.values<const std::byte>());
            part.evict();
        }
    }

    std::vector<Tensor> parts;
    uint64_t size = 0;
};

/// What protobuf puts before a field of this many bytes.
std::string fieldHeader(int number, uint64_t length) {
    using Stream = google::protobuf::io::CodedOutputStream;
    std::array<uint8_t, 16> bytes{};
    return {bytes.data(), Stream::WriteVarint64ToArray(length, Stream::WriteTagToArray(number << 3 | 2, bytes.data()))};
}

/// Serialising the whole message would copy every weight twice. Fields may come in any order, so the large
/// tensors are framed here, and follow the rest of the graph.
Pieces piecesOf(const Model& model) {
    Pieces weights;
    onnx::ModelProto proto = writeModel(model, [&](const Tensor& tensor, onnx::TensorProto& header) {
        const std::string start =
            header.SerializeAsString() + fieldHeader(onnx::TensorProto::kRawDataFieldNumber, tensor.byteSize());
        weights.add(fieldHeader(onnx::GraphProto::kInitializerFieldNumber, start.size() + tensor.byteSize()) + start);
        weights.add(tensor);
        header.Clear();
    });
    auto& initializers = *proto.mutable_graph()->mutable_initializer();
    initializers.erase(std::remove_if(initializers.begin(), initializers.end(),
                                      [](const auto& tensor) { return tensor.name().empty(); }),
                       initializers.end());
    const std::string graph = proto.graph().SerializeAsString();
    const auto opsets = proto.opset_import();
    proto.clear_graph();
    proto.clear_opset_import();

    Pieces pieces;
    pieces.add(proto.SerializeAsString() +
               fieldHeader(onnx::ModelProto::kGraphFieldNumber, graph.size() + weights.size) + graph);
    for (const Tensor& part : weights.parts) pieces.add(part);
    proto.Clear();
    *proto.mutable_opset_import() = opsets; // last, so that a file cut short anywhere is not a valid model
    pieces.add(proto.SerializeAsString());
    return pieces;
}

/// Opset 11 gave Resize new defaults, and the converter does not write out the old ones.
void keepOldResizeRules(Graph& graph) {
    for (Node& node : graph.nodes) {
        if (node.op != "Resize") continue;
        node.attributes["coordinate_transformation_mode"] = std::string("asymmetric");
        node.attributes["nearest_mode"] = std::string("floor");
    }
}

/// ONNX Runtime has operators of its own in ONNX's domain, such as SimplifiedLayerNormalization, and LayerNormalization
/// before opset 17. The checker and the converter pass over those only in another domain.
constexpr const char* runtimeOnlyDomain = "quantscope.runtime_only";

Model withRuntimeOperatorsAside(Model model) {
    static const std::set<std::string_view> ops{"LayerNormalization", "SimplifiedLayerNormalization"};
    forEachGraph(model.graph, [&](Graph& graph) {
        for (Node& node : graph.nodes) {
            if (node.domain.empty() && ops.contains(node.op) &&
                onnx::OpSchemaRegistry::Schema(node.op, static_cast<int>(model.opset())) == nullptr)
                model.opsets[node.domain = runtimeOnlyDomain] = 1;
        }
    });
    return model;
}

void putRuntimeOperatorsBack(Model& model) {
    model.opsets.erase(runtimeOnlyDomain);
    forEachGraph(model.graph, [](Graph& graph) {
        for (Node& node : graph.nodes) node.domain = node.domain == runtimeOnlyDomain ? "" : node.domain;
    });
}

} // namespace

Model loadModel(const Path& file) {
    auto proto = parseFile<onnx::ModelProto>(file, "an ONNX model");
    Model model = adopt(proto, file);
    model.fileBytes += std::filesystem::file_size(file);
    return model;
}

Model parseModel(const std::string& text) {
    onnx::ModelProto proto;
    const auto status = onnx::OnnxParser::Parse(proto, text.c_str());
    if (!status.IsOK()) throw InputError(status.ErrorMessage());
    return adopt(proto, "model");
}

std::pair<std::string, Tensor> loadTensor(const Path& file) {
    auto proto = parseFile<onnx::TensorProto>(file, "an ONNX tensor");
    return {proto.name(),
            blaming(file, "not a valid ONNX tensor", [&] { return readTensor(proto, file.parent_path()); })};
}

void saveModel(const Model& model, const Path& file, uint64_t largestInline) {
    const Pieces whole = piecesOf(model);
    if (whole.size <= largestInline) return replaceFile(file, [&](const File& opened) { whole.write(opened); });

    const Path dataFile = Path(file) += ".data";
    Pieces data;
    Pieces graph;
    graph.add(writeModel(model, [&](const Tensor& tensor, onnx::TensorProto& proto) {
                  constexpr uint64_t page = 4096; // so that a runtime can map each tensor
                  data.add(std::string((page - data.size % page) % page, '\0'));
                  writeReference(dataFile.filename(), data.size, tensor, proto);
                  data.add(tensor);
              }).SerializeAsString());
    replaceFile(file, [&](const File& opened) {
        graph.write(opened);
        replaceFile(dataFile, [&](const File& openedData) { data.write(openedData); });
    });
}

uint64_t savedSize(const Model& model) {
    return piecesOf(model).size;
}

void checkModel(const Model& model) {
    blaming(model.file, "the onnx checker refuses the result", [&] {
        onnx::ModelProto proto = writeModel(withRuntimeOperatorsAside(model), {});
        // The checker insists on ranks for inputs and outputs, which runtimes do without.
        for (auto* values : {proto.mutable_graph()->mutable_input(), proto.mutable_graph()->mutable_output()}) {
            for (onnx::ValueInfoProto& value : *values) {
                if (value.type().has_tensor_type()) value.mutable_type()->mutable_tensor_type()->mutable_shape();
            }
        }
        onnx::checker::check_model(proto);
    });
}

void inferTypes(Model& model) {
    onnx::ModelProto proto = writeModel(model, {});
    blaming(model.file, "its types are inconsistent", [&] { onnx::shape_inference::InferShapes(proto); });
    Graph inferred = readModel(proto, model.file).graph;
    forEachGraph(inferred, [&](Graph& scope) { model.graph.inferred.merge(scope.inferred); });
}

Model upgraded(const Model& model, int64_t opset) {
    if (model.opset() >= opset || model.opset() == 0) return model;
    return blaming(model.file, fmt::format("cannot upgrade it from opset {} to {}", model.opset(), opset), [&] {
        onnx::ModelProto proto = onnx::version_conversion::ConvertVersion(
            writeModel(withRuntimeOperatorsAside(model), {}), static_cast<int>(opset));
        Model result = readModel(proto, model.file);
        putRuntimeOperatorsBack(result);
        for (const Value& input : std::exchange(result.graph.inputs, model.graph.inputs)) {
            if (model.graph.constants.contains(input.name))
                result.graph.constants[input.name] = model.graph.constants.at(input.name);
        }
        if (model.opset() < 11) forEachGraph(result.graph, keepOldResizeRules);
        result.graph.outputs = model.graph.outputs;
        result.graph.inferred.insert(model.graph.inferred.begin(), model.graph.inferred.end());
        result.fileBytes = model.fileBytes;
        tidy(result.graph);
        return result;
    });
}

Serialised serialise(const Model& model) {
    Serialised result;
    const auto refer = [&](const Tensor& tensor, onnx::TensorProto& proto) {
        const std::string location = fmt::format("tensor{}", result.files.size());
        writeReference(location, 0, tensor, proto);
        result.files[location] = tensor;
    };
    result.message = writeModel(model, refer).SerializeAsString();
    return result;
}

} // namespace quantscope
