#pragma once

// Where ONNX's and ONNX Runtime's quantized operators keep their operands.

#include <optional>
#include <string_view>
#include <vector>

#include "core/formats/affine.h"
#include "core/model/graph_index.h"

namespace quantscope {

/// The names of a tensor of codes and of its parameters. Either parameter may be "".
struct QuantizedOperand {
    std::string codes;
    std::string scale;
    std::string zeroPoint;
};

/// A node that computes on codes, such as QLinearConv, MatMulInteger or QLinearAdd.
struct QuantizedNode {
    std::string floatOp; ///< the operator that it stands for
    std::vector<QuantizedOperand> operands;
    std::string bias;
    QuantizedOperand output; ///< with no scale where it is int32 or float
};

std::optional<QuantizedNode> asQuantizedNode(const Node& node);

/// Conv, ConvTranspose, MatMul or Gemm.
bool isProduct(std::string_view floatOp);

/// Whether it is a Gather of rows from a float table that is large enough to be worth quantizing.
bool isEmbedding(const GraphIndex& index, const Node& node);

/// Whether it holds one float for each of so many channels, along its last axis. It may be null.
bool isRowOf(const Tensor* constant, int64_t channels);

/// Whether its results lie within the range of its first input, so that it can work on codes as they are.
bool movesValues(const Node& node);

/// The operand of a DequantizeLinear, or the result of a QuantizeLinear.
QuantizedOperand operandOf(const Node& quantizer);

/// The type of a tensor, found from the quantizer upstream where the graph does not say.
DataType codeTypeOf(const GraphIndex& index, const std::string& tensor);

/// The format of an operand, if its parameters are single constants and its codes are integers of this width.
std::optional<Affine> affineOf(const GraphIndex& index, const QuantizedOperand& operand, size_t bits = 8);

/// How the sums of a MatMulInteger or ConvInteger become real: a Cast, then a Mul by the product of the scales.
struct Rescaling {
    const Node* bias = nullptr; ///< an Add of integers before the Cast, if there is one
    const Node* cast = nullptr;
    const Node* mul = nullptr;
    std::string weightScale; ///< "" where the file holds only that product
};
std::optional<Rescaling> rescalingOf(const GraphIndex& index, const Node& node);

/// Whether any node quantizes, dequantizes or computes on codes.
bool isQuantized(const Model& model);

/// The limits of a Relu, or of a Clip with constant bounds.
std::optional<std::pair<float, float>> clampOf(const GraphIndex& index, const Node& node);

} // namespace quantscope
