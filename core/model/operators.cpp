#include "core/model/operators.h"
#include "core/model/decode.h"

#include <algorithm>
#include <array>
#include <limits>
#include <set>
#include <utility>

namespace quantscope {
namespace {

constexpr size_t none = 99;

/// Input positions of codes, scale and zero point.
using Slots = std::array<size_t, 3>;

struct Signature {
    std::string_view op;
    std::string_view floatOp;
    std::vector<Slots> operands;
    size_t outputScale = none; ///< its zero point comes next
    size_t bias = none;
};

const std::vector<Signature>& signatures() {
    static const std::vector<Slots> one{{0, 1, 2}};
    static const std::vector<Slots> two{{0, 1, 2}, {3, 4, 5}};
    static const std::vector<Slots> twoUnscaled{{0, none, 2}, {1, none, 3}};
    static const std::vector<Signature> all{
        {"QLinearConv", "Conv", two, 6, 8},
        {"QLinearMatMul", "MatMul", two, 6},
        {"QGemm", "Gemm", two, 7, 6},
        {"ConvInteger", "Conv", twoUnscaled},
        {"MatMulInteger", "MatMul", twoUnscaled},
        {"MatMulIntegerToFloat", "MatMul", {{0, 2, 4}, {1, 3, 5}}, none, 6},
        {"QLinearAdd", "Add", two, 6},
        {"QLinearMul", "Mul", two, 6},
        {"QLinearAveragePool", "AveragePool", one, 3},
        {"QLinearGlobalAveragePool", "GlobalAveragePool", one, 3},
        {"QLinearLeakyRelu", "LeakyRelu", one, 3},
        {"QLinearSigmoid", "Sigmoid", one, 3},
        {"QLinearSoftmax", "Softmax", one, 3},
        {"QLinearConcat", "Concat", {}, 0},
    };
    return all;
}

} // namespace

std::optional<QuantizedNode> asQuantizedNode(const Node& node) {
    const auto signature = std::ranges::find(signatures(), node.op, &Signature::op);
    if (signature == signatures().end()) return std::nullopt;
    const auto input = [&](size_t slot) { return slot >= none ? std::string() : node.input(slot); };
    QuantizedNode result{std::string(signature->floatOp),
                         {},
                         input(signature->bias),
                         {node.outputs[0], input(signature->outputScale), input(signature->outputScale + 1)}};
    for (const auto& [codes, scale, zero] : signature->operands)
        result.operands.push_back({input(codes), input(scale), input(zero)});
    if (signature->operands.empty()) {
        for (size_t i = 2; i < node.inputs.size(); i += 3)
            result.operands.push_back({node.input(i), node.input(i + 1), node.input(i + 2)});
    }
    return result;
}

bool isProduct(std::string_view floatOp) {
    return floatOp == "Conv" || floatOp == "ConvTranspose" || floatOp == "MatMul" || floatOp == "Gemm";
}

bool isEmbedding(const GraphIndex& index, const Node& node) {
    const Tensor* table =
        node.op == "Gather" && !index.isFixed(node.outputs[0]) ? storedWeights(index, node.input(0)) : nullptr;
    return table != nullptr && node.integer("axis", 0) == 0 && table->shape().size() == 2 && table->shape()[1] >= 16 &&
           table->size() >= 1024;
}

bool isRowOf(const Tensor* constant, int64_t channels) {
    return constant != nullptr && constant->type() == DataType::Float32 && std::cmp_equal(constant->size(), channels) &&
           !constant->shape().empty() && constant->shape().back() == channels;
}

bool movesValues(const Node& node) {
    static const std::set<std::string_view> ops{"DepthToSpace", "Expand", "Flatten",   "Gather",       "MaxPool",
                                                "Reshape",      "Resize", "Slice",     "SpaceToDepth", "Split",
                                                "Squeeze",      "Tile",   "Transpose", "Unsqueeze"};
    const bool overshoots = node.attribute<std::string>("mode", "") == "cubic";
    return node.domain.empty() && ops.contains(node.op) && !overshoots &&
           (node.op == "Split" || node.outputs.size() == 1);
}

QuantizedOperand operandOf(const Node& quantizer) {
    return {quantizer.op == "QuantizeLinear" ? quantizer.outputs[0] : quantizer.input(0), quantizer.input(1),
            quantizer.input(2)};
}

DataType codeTypeOf(const GraphIndex& index, const std::string& tensor) {
    const Node* source = index.producer(tensor);
    if (index.typeOf(tensor) != DataType::Undefined || source == nullptr) return index.typeOf(tensor);
    if (source->op == "DynamicQuantizeLinear")
        return tensor == source->outputs[1] ? DataType::Float32 : DataType::UInt8;
    if (source->op == "QuantizeLinear") {
        return source->input(2).empty()
                   ? static_cast<DataType>(source->integer("output_dtype", static_cast<int64_t>(DataType::UInt8)))
                   : codeTypeOf(index, source->input(2));
    }
    if (const std::optional<QuantizedNode> quantized = asQuantizedNode(*source))
        return index.typeOf(quantized->output.zeroPoint);
    return movesValues(*source) ? codeTypeOf(index, source->input(0)) : DataType::Undefined;
}

std::optional<Affine> affineOf(const GraphIndex& index, const QuantizedOperand& operand, size_t bits) {
    const Tensor* scale = index.constant(operand.scale);
    const Tensor* zero = index.constant(operand.zeroPoint);
    if (scale == nullptr || scale->size() != 1 || !isFloating(scale->type())) return std::nullopt;
    if (!operand.zeroPoint.empty() && (zero == nullptr || zero->size() != 1)) return std::nullopt;
    const DataType type = zero != nullptr ? zero->type() : codeTypeOf(index, operand.codes);
    const bool isSigned = type == DataType::Int8 || type == DataType::Int16;
    if (bitsOf(type) != bits || !(isSigned || type == DataType::UInt8 || type == DataType::UInt16)) return std::nullopt;
    return Affine{scale->toVector<float>()[0], zero != nullptr ? zero->toVector<int32_t>()[0] : 0,
                  CodeRange::ofBits(static_cast<int>(bits), isSigned)};
}

std::optional<Rescaling> rescalingOf(const GraphIndex& index, const Node& node) {
    const Node* next = node.op.ends_with("Integer") ? index.soleConsumer(node.outputs[0]) : nullptr;
    const Node* bias = next != nullptr && next->op == "Add" ? next : nullptr;
    const Node* cast = bias != nullptr ? index.soleConsumer(bias->outputs[0]) : next;
    const Node* mul = cast != nullptr && cast->op == "Cast" ? index.soleConsumer(cast->outputs[0]) : nullptr;
    if (mul == nullptr || mul->op != "Mul") return std::nullopt;
    const Node* scales = index.producer(mul->input(mul->input(0) == cast->outputs[0] ? 1 : 0), "Mul");
    return Rescaling{bias, cast, mul, scales == nullptr ? "" : scales->input(index.isFixed(scales->input(1)) ? 1 : 0)};
}

bool isQuantized(const Model& model) {
    bool found = model.metadata.contains(recipeKey);
    forEachNode(model.graph, [&](const Node& node, const Graph&) {
        found = found || node.op.find("uantize") != std::string::npos || asQuantizedNode(node) || isBlockProduct(node);
    });
    return found;
}

std::optional<std::pair<float, float>> clampOf(const GraphIndex& index, const Node& node) {
    constexpr float infinity = std::numeric_limits<float>::infinity();
    if (node.op == "Relu") return {{0, infinity}};
    if (node.op != "Clip") return std::nullopt;
    std::array limits{node.attribute("min", -infinity), node.attribute("max", infinity)};
    for (size_t i = 0; i < limits.size(); ++i) {
        if (node.input(i + 1).empty()) continue;
        const Tensor* limit = index.constant(node.input(i + 1));
        if (limit == nullptr || limit->size() != 1) return std::nullopt;
        limits[i] = limit->toVector<float>()[0];
    }
    return {{limits[0], limits[1]}};
}

} // namespace quantscope
