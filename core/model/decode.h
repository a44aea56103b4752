#pragma once

// Our own decoder for stored weights, in every form that we or other tools write.

#include "core/model/graph_index.h"

namespace quantscope {

/// The value of a constant, or of one behind Cast, Reshape, Transpose and dequantizing nodes, as float32.
/// Empty for anything else.
Tensor decodeConstant(const GraphIndex& index, const std::string& tensor);

/// Whether it is a MatMulNBits or a MatMulBnb4: a MatMul whose weights are packed blocks.
bool isBlockProduct(const Node& node);

/// Such a node's weights, as float32 rows [N][K].
Tensor decodeBlockProduct(const GraphIndex& index, const Node& node);

/// The float weights behind a name: the constant itself, or the half-precision one that a Cast widens. Null for others.
const Tensor* storedWeights(const GraphIndex& index, const std::string& tensor);

} // namespace quantscope
