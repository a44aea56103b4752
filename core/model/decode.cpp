#include "core/model/decode.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "core/kernels/blocks.h"
#include "core/kernels/nibbles.h"
#include "core/kernels/transpose.h"
#include "core/model/weights.h"

namespace quantscope {
namespace {

[[noreturn]] void refuse(const Node& node, const std::string& cause) {
    throw std::runtime_error(fmt::format("{} '{}': {}", node.op, node.name, cause));
}

/// Unscaled values. `isE8m0` is for TensorRT's scales, which are stored as plain bytes.
Tensor valuesOf(const Tensor& stored, bool isE8m0 = false) {
    std::vector<float> table(256);
    if (isE8m0 || stored.type() == DataType::Float8E8M0) {
        for (int code = 0; code < 256; ++code) table[code] = e8m0Value(code);
    } else if (const Element* element = elements::ofType(stored.type())) {
        table = element->values();
    } else {
        return toFloat32(stored);
    }
    const Tensor codes = unpacked(stored);
    Tensor values(DataType::Float32, stored.shape());
    std::ranges::transform(codes.values<const uint8_t>(), values.values<float>().begin(),
                           [&](uint8_t code) { return table[code]; });
    return values;
}

Tensor decodeDequantizer(const GraphIndex& index, const Node& node) {
    const bool isTensorRtMx = node.op == "TRT_MXFP8DequantizeLinear";
    const Tensor* codes = index.constant(node.input(0));
    const Tensor* stored = index.constant(node.input(1));
    const Tensor scales = stored != nullptr ? valuesOf(*stored, isTensorRtMx) : decodeConstant(index, node.input(1));
    const Tensor zeros = decodeConstant(index, node.input(2));
    if (codes == nullptr || !scales || (!zeros && !node.input(2).empty())) return {};

    const std::span<const int64_t> shape = codes->shape();
    const int64_t blockSize = scales.size() == 1 ? 0 : node.integer("block_size", 0);
    int64_t axis = node.integer("axis", node.domain == "trt" ? -1 : 1);
    if (axis < 0) axis += std::ssize(shape);
    if (blockSize <= 0 && (isByte(codes->type()) || codes->type() == DataType::Int32))
        return dequantized(*codes, scales, zeros, axis);

    // Every other case is blocks along the middle axis of [outer][length][inner].
    const bool hasAxis = scales.size() > 1;
    if (hasAxis && (axis < 0 || axis >= std::ssize(shape)))
        refuse(node, fmt::format("{} has no axis {}", describe(codes->shape()), axis));
    const int64_t length = hasAxis ? shape[axis] : 1;
    const int64_t inner = elementCount(shape.subspan(hasAxis ? axis + 1 : 0));
    const int64_t outer = hasAxis ? elementCount(shape.first(axis)) : 1;
    const int64_t blocks = blockSize > 0 ? (length + blockSize - 1) / blockSize : length;
    if (std::cmp_not_equal(scales.size(), blockSize > 0 ? outer * blocks * inner : length) ||
        (zeros && zeros.size() != scales.size())) {
        refuse(node, fmt::format("scales of {} do not fit {}", describe(scales.shape()), describe(codes->shape())));
    }
    const Tensor values = codes->type() == DataType::Float32 ? codes->copy() : valuesOf(*codes);
    float* value = values.values<float>().data();
    const std::span<const float> scale = scales.values<const float>();
    const std::span<const float> zero = zeros.values<const float>();
    for (int64_t line = 0; line < outer * length; ++line) {
        const int64_t first =
            blockSize > 0 ? (line / length * blocks + line % length / blockSize) * inner : line % length;
        for (int64_t i = 0; i < inner; ++i, ++value) {
            const int64_t at = blockSize > 0 ? first + i : first;
            *value = (*value - (zero.empty() ? 0 : zero[at])) * scale[at];
        }
    }
    return values;
}

Tensor operand(const GraphIndex& index, const Node& node, size_t slot) {
    const Node* reshape = index.producer(node.input(slot), "Reshape");
    const Tensor* shape = reshape != nullptr ? index.constant(reshape->input(1)) : nullptr;
    const Tensor* constant = index.constant(shape != nullptr ? reshape->input(0) : node.input(slot));
    if (constant == nullptr) refuse(node, fmt::format("its input {} is not a constant", slot));
    return shape != nullptr ? constant->reshaped(shape->toVector<int64_t>()) : *constant;
}

/// Rows of `length` codes from rows that are padded to `stored` codes.
Tensor unpaddedCodes(const Tensor& packed, int64_t rows, int64_t stored, int64_t length, const Element& element) {
    Tensor codes = unpacked(packed.part(0, element.type, {rows, stored}));
    if (stored == length) return codes;
    Tensor trimmed(DataType::UInt8, {rows, length});
    for (int64_t row = 0; row < rows; ++row)
        std::copy_n(&codes.values<const uint8_t>()[row * stored], length, &trimmed.values<uint8_t>()[row * length]);
    return trimmed;
}

const Node* matrixTranspose(const GraphIndex& index, const std::string& tensor) {
    const Node* node = index.producer(tensor, "Transpose");
    return node != nullptr && node->attribute("perm", Shape()) == Shape{1, 0} ? node : nullptr;
}

} // namespace

Tensor decodeConstant(const GraphIndex& index, const std::string& tensor) {
    if (const Tensor* constant = index.constant(tensor)) return valuesOf(*constant);
    const Node* node = index.isFixed(tensor) ? index.producer(tensor) : nullptr;
    if (node == nullptr) return {};
    if (node->op.ends_with("DequantizeLinear")) return decodeDequantizer(index, *node);
    if (node->op == "Cast")
        return node->integer("to", 0) == static_cast<int64_t>(DataType::Float32) ? decodeConstant(index, node->input(0))
                                                                                 : Tensor();

    const Tensor* shape = index.constant(node->input(1));
    const bool reshapes = node->op == "Reshape" && shape != nullptr &&
                          std::ranges::all_of(shape->toVector<int64_t>(), [](int64_t size) { return size > 0; });
    const bool transposes = matrixTranspose(index, tensor) != nullptr;
    const Tensor input = reshapes || transposes ? decodeConstant(index, node->input(0)) : Tensor();
    return !input ? input : reshapes ? input.reshaped(shape->toVector<int64_t>()) : transposed(input);
}

bool isBlockProduct(const Node& node) {
    return node.op == "MatMulNBits" || node.op == "MatMulBnb4";
}

bool isBlockLookUp(const Node& node) {
    return node.op == "GatherBlockQuantized" && node.integer("gather_axis", 0) == 0 &&
           node.integer("quantize_axis", 1) == 1;
}

Tensor decodeBlocks(const GraphIndex& index, const Node& node) {
    const int64_t bits = node.integer("bits", 4);
    const int64_t blockSize = node.integer("block_size", 128);
    const Tensor stored = operand(index, node, isBlockLookUp(node) ? 0 : 1);
    if (isBlockLookUp(node) && stored.shape().size() != 2) refuse(node, "only tables of rank 2 are supported");
    if (isBlockLookUp(node) && stored.type() != DataType::UInt8) {
        return decodeDequantizer(
            index,
            {node.op, {node.input(0), node.input(2), node.input(3)}, {}, {{"block_size", blockSize}}, node.name});
    }
    const int64_t rows = isBlockLookUp(node) ? stored.shape()[0] : node.integer("N", 0);
    const int64_t length = isBlockLookUp(node) ? stored.shape()[1] * (bits == 4 ? 2 : 1) : node.integer("K", 0);
    if (std::min({rows, length, blockSize}) < 1) refuse(node, "its N, K and block_size must be positive");
    const Tensor scales = toFloat32(operand(index, node, 2));

    if (node.op == "MatMulBnb4") { // its blocks run on from one row into the next
        if (node.integer("quant_type", 0) != 1) refuse(node, "only NF4 (quant_type 1) is supported");
        const int64_t count = elementCount(Shape{rows, length});
        const Tensor packed = stored.part(0, DataType::UInt4, {count});
        const Tensor codes(DataType::UInt8, {1, count});
        unpackNibbles(packed.values<const uint8_t>().data(), NibbleOrder::HighFirst, codes.values<uint8_t>());
        return dequantizeBlocks(
                   {elements::nf4, blockSize, codes, scales.reshaped({1, (count + blockSize - 1) / blockSize})})
            .reshaped({rows, length});
    }

    const bool hasZeroPoints = !node.input(3).empty();
    if ((bits != 4 && bits != 8) || !node.input(4).empty() ||
        (hasZeroPoints && index.typeOf(node.input(3)) != DataType::UInt8)) {
        refuse(node, "only 4 or 8 bits, with packed zero points and no g_idx, are supported");
    }
    const Element& element = bits == 4 ? elements::uint4 : elements::uint8;
    const int64_t blocks = (length + blockSize - 1) / blockSize;
    const Tensor codes =
        unpaddedCodes(stored, rows, isBlockLookUp(node) ? length : blocks * blockSize, length, element);
    const Tensor zeroPoints =
        hasZeroPoints
            ? unpaddedCodes(operand(index, node, 3), rows, bits == 4 ? blocks + blocks % 2 : blocks, blocks, element)
            : Tensor::of(DataType::UInt8, {rows, blocks}, std::vector<uint8_t>(rows * blocks, 1 << (bits - 1)));
    return dequantizeBlocks({element, blockSize, codes, scales.reshaped({rows, blocks}), zeroPoints});
}

std::optional<CodedTable> codedTableOf(const GraphIndex& index, const Node& lookUp) {
    if (isBlockLookUp(lookUp)) return CodedTable{{&lookUp}, [&] { return decodeBlocks(index, lookUp); }};
    if (lookUp.op != "Gather" || lookUp.integer("axis", 0) != 0) return std::nullopt;
    const Node* transpose = matrixTranspose(index, lookUp.input(0));
    const Tensor* codes = index.constant((transpose != nullptr ? *transpose : lookUp).input(0));
    const Node* next = index.soleConsumer(lookUp.outputs[0]);
    if (codes == nullptr || !isByte(codes->type()) || codes->shape().size() != 2 || next == nullptr)
        return std::nullopt;

    const auto table = [&](std::vector<const Node*> nodes, const Tensor& scales, const Tensor& zeroPoint) {
        const auto decode = [=] {
            return dequantized(transpose != nullptr ? transposed(*codes) : *codes, scales, zeroPoint, 0);
        };
        return CodedTable{std::move(nodes), decode};
    };
    if (next->op == "DequantizeLinear") {
        const Tensor scale = decodeConstant(index, next->input(1));
        if (!scale || scale.size() != 1) return std::nullopt;
        return table({&lookUp, next}, scale, decodeConstant(index, next->input(2)));
    }
    const Node* mul = next->op == "Cast" ? index.soleConsumer(next->outputs[0]) : nullptr;
    const Node* rowScales = mul != nullptr && mul->op == "Mul"
                                ? index.producer(mul->input(mul->input(0) == next->outputs[0] ? 1 : 0), "Gather")
                                : nullptr;
    if (rowScales == nullptr || rowScales->input(1) != lookUp.input(1) || rowScales->integer("axis", 0) != 0)
        return std::nullopt;
    const Tensor scales = decodeConstant(index, rowScales->input(0));
    if (scales.shape() != Shape{codes->shape()[transpose != nullptr ? 1 : 0], 1}) return std::nullopt;
    return table({&lookUp, next, mul}, scales, {});
}

const Tensor* storedWeights(const GraphIndex& index, const std::string& tensor) {
    const Node* cast = index.producer(tensor, "Cast");
    const Tensor* stored = index.constant(cast != nullptr ? cast->input(0) : tensor);
    return stored != nullptr && isFloating(stored->type()) && stored->type() != DataType::Float64 ? stored : nullptr;
}

} // namespace quantscope
