#pragma once

// Our own decoder for stored weights, in every form that we or other tools write.

#include "core/model/graph_index.h"

namespace quantscope {

/// The value of a constant, or of one behind Cast, Reshape, Transpose and dequantizing nodes, as float32.
/// Empty for anything else.
Tensor decodeConstant(const GraphIndex& index, const std::string& tensor);

/// Whether it is a MatMulNBits or a MatMulBnb4: a MatMul whose weights are packed blocks.
bool isBlockProduct(const Node& node);

/// Whether it is a GatherBlockQuantized of rows: an embedding whose table is packed blocks.
bool isBlockLookUp(const Node& node);

/// The weights of a node of either kind, as float32 rows.
Tensor decodeBlocks(const GraphIndex& index, const Node& node);

/// Whether these are a matrix of int8 codes, perhaps behind a Transpose, and a column of scales for its rows.
bool isScaledTable(const GraphIndex& index, const std::string& codes, const std::string& scales);
Tensor decodeScaledTable(const GraphIndex& index, const std::string& codes, const std::string& scales);

/// The float weights behind a name: the constant itself, or the half-precision one that a Cast widens. Null for others.
const Tensor* storedWeights(const GraphIndex& index, const std::string& tensor);

} // namespace quantscope
