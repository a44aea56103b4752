#include "core/model/runnable.h"

#include <fmt/format.h>

#include <utility>

#include "core/model/decode.h"
#include "core/model/rounding.h"

namespace quantscope {
namespace {

bool isSmallFloat(DataType type) {
    return type == DataType::Float8E4M3 || type == DataType::Float8E5M2 || type == DataType::Float4E2M1;
}

bool hasBlocksButOneScale(const GraphIndex& index, const Node& dequantizer) {
    const Tensor* scale = index.constant(dequantizer.input(1));
    return dequantizer.integer("block_size", 0) > 0 && scale != nullptr && scale->size() == 1;
}

/// The rounding that a quantizer of activations does, if it is one that ONNX Runtime cannot be given.
struct Rounding {
    BlockSpec spec;
    float tensorScale = 1;
};

std::optional<Rounding> roundingOf(const GraphIndex& index, const Node& quantizer) {
    const Tensor scale = decodeConstant(index, quantizer.input(1));
    const float tensorScale = scale.size() == 1 ? scale.values<const float>()[0] : 1;
    if (quantizer.op == "TRT_MXFP8DynamicQuantize")
        return Rounding{{blockFormatNamed("mxfp8"), quantizer.integer("block_size", 32)}};
    if (quantizer.op == "TRT_FP4DynamicQuantize")
        return Rounding{{blockFormatNamed("nvfp4"), quantizer.integer("block_size", 16)}, tensorScale};
    const auto type = quantizer.op == "TRT_FP8QuantizeLinear" ? DataType::Float8E4M3
                      : quantizer.input(2).empty() ? static_cast<DataType>(quantizer.integer("output_dtype", 0))
                                                   : index.typeOf(quantizer.input(2));
    if (!quantizer.op.ends_with("QuantizeLinear") || !isSmallFloat(type) || bitsOf(type) != 8 || scale.size() != 1)
        return std::nullopt;
    return Rounding{{blockFormatNamed(type == DataType::Float8E4M3 ? "fp8-e4m3" : "fp8-e5m2")}, tensorScale};
}

class Rewriter {
public:
    explicit Rewriter(const Graph& graph) : m_index(graph), m_names(graph) {}

    void rewrite(const Node& node, GraphBuilder& builder) {
        if (!node.op.ends_with("DequantizeLinear")) return builder.add(node);
        const bool isFaulty = hasBlocksButOneScale(m_index, node);
        const bool isForeign =
            isSmallFloat(m_index.typeOf(node.input(0))) || m_index.typeOf(node.input(1)) == DataType::Float8E8M0;
        if (const Tensor weights = isFaulty || isForeign ? decodeConstant(m_index, node.outputs[0]) : Tensor()) {
            (isFaulty ? faulty : decoded).push_back(node.name);
            return builder.add({"Identity", {builder.constant(node.outputs[0], weights)}, node.outputs});
        }
        const Node* quantizer = m_index.producer(node.input(0));
        const std::optional<Rounding> rounding = quantizer != nullptr ? roundingOf(m_index, *quantizer) : std::nullopt;
        if (!rounding) return builder.add(node);
        const int64_t axis = quantizer->integer("axis", -1);
        const ReducedAxis reduced = axis == -2  ? ReducedAxis::SecondLast
                                    : axis == 1 ? ReducedAxis::Channels
                                                : ReducedAxis::Last;
        builder.add({"Identity",
                     {addRounding(builder, quantizer->input(0), rounding->spec, rounding->tensorScale, reduced)},
                     node.outputs});
        rounded.push_back(node.name);
    }

    NameSource& names() { return m_names; }

    std::vector<std::string> faulty;
    std::vector<std::string> decoded;
    std::vector<std::string> rounded;

private:
    GraphIndex m_index;
    NameSource m_names;
};

} // namespace

std::vector<std::string> makeRunnable(Model& model) {
    const Model original = model;
    Rewriter rewriter(original.graph);
    blaming(model.file, "cannot decode it", [&] {
        model.graph =
            rewritten(original.graph, rewriter.names(), [&](const Node& source, Node node, GraphBuilder& builder) {
                source.bodies.empty() ? rewriter.rewrite(source, builder) : builder.add(std::move(node));
            });
    });
    std::vector<std::string> notes;
    if (!rewriter.faulty.empty()) {
        notes.push_back(
            fmt::format("ONNX Runtime cannot run this file: {} DequantizeLinear nodes have a block_size but only one "
                        "scale. They were read as per-tensor: {}.",
                        rewriter.faulty.size(), fmt::join(rewriter.faulty, ", ")));
    }
    if (rewriter.decoded.size() + rewriter.rounded.size() > 0) {
        notes.push_back(
            fmt::format("ONNX Runtime cannot be relied on for its FP8, FP4 or TensorRT quantizers, so {} of them were "
                        "computed by Quantscope's own decoder.",
                        rewriter.decoded.size() + rewriter.rounded.size()));
    }
    if (notes.empty()) return model = original, notes;
    removeUnused(model.graph);
    model.opsets.erase("trt");
    if (!rewriter.rounded.empty() && model.opset() < 19)
        throw InputError(model.file,
                         "expected opset 19 or later for FP8 activations, found " + std::to_string(model.opset()));
    return notes;
}

} // namespace quantscope
