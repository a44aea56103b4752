#include "core/model/onnx_file.h"

#include <fmt/format.h>
#include <onnx/checker.h>
#include <onnx/defs/parser.h>
#include <onnx/shape_inference/implementation.h>
#include <onnx/version_converter/convert.h>

#include <fstream>

#include "core/base/files.h"
#include "core/model/proto.h"
#include "core/model/tidy.h"

namespace quantscope {
namespace {

constexpr uint64_t largestMessage = INT32_MAX;
constexpr uint64_t largestInlineModel = largestMessage - (64 << 20);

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

/// Opset 11 gave Resize new defaults, and the converter does not write out the old ones.
void keepOldResizeRules(Graph& graph) {
    for (Node& node : graph.nodes) {
        if (node.op != "Resize") continue;
        node.attributes["coordinate_transformation_mode"] = std::string("asymmetric");
        node.attributes["nearest_mode"] = std::string("floor");
    }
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

void saveModel(const Model& model, const Path& file) {
    const auto bytesOf = [](const std::string& message) { return std::as_bytes(std::span(message)); };
    if (savedSize(model) <= largestInlineModel)
        return replaceFile(file, writeModel(model, writeInline).SerializeAsString());

    const Path dataFile = Path(file) += ".data";
    replaceFile(file, [&](const File& graph) {
        replaceFile(dataFile, [&](const File& data) {
            uint64_t end = 0;
            const auto append = [&](const Tensor& tensor, onnx::TensorProto& proto) {
                constexpr uint64_t page = 4096; // so that a runtime can map each tensor
                const uint64_t offset = (end + page - 1) / page * page;
                data.write(offset, tensor.values<const std::byte>());
                writeReference(dataFile.filename(), offset, tensor, proto);
                end = offset + tensor.byteSize();
            };
            graph.write(0, bytesOf(writeModel(model, append).SerializeAsString()));
        });
    });
}

uint64_t savedSize(const Model& model) {
    using Stream = google::protobuf::io::CodedOutputStream;
    const auto growth = [](uint64_t size, uint64_t extra) {
        return extra + Stream::VarintSize64(size + extra) - Stream::VarintSize64(size);
    };
    uint64_t weights = 0;
    const onnx::ModelProto proto = writeModel(model, [&](const Tensor& tensor, const onnx::TensorProto& header) {
        weights += growth(header.ByteSizeLong(), 1 + Stream::VarintSize64(tensor.byteSize()) + tensor.byteSize());
    });
    return proto.ByteSizeLong() + growth(proto.graph().ByteSizeLong(), weights);
}

void checkModel(const Model& model) {
    blaming(model.file, "the onnx checker refuses the result", [&] {
        onnx::ModelProto proto = writeModel(model, {});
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
        onnx::ModelProto proto =
            onnx::version_conversion::ConvertVersion(writeModel(model, {}), static_cast<int>(opset));
        Model result = readModel(proto, model.file);
        for (const Value& input : std::exchange(result.graph.inputs, model.graph.inputs)) {
            if (model.graph.constants.contains(input.name))
                result.graph.constants[input.name] = model.graph.constants.at(input.name);
        }
        if (model.opset() < 11) forEachGraph(result.graph, keepOldResizeRules);
        result.graph.outputs = model.graph.outputs;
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
