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

/// An embedding whose table is stored as codes: packed blocks, or bytes whose rows are decoded once they are looked up.
struct CodedTable {
    std::vector<const Node*> nodes; ///< from the look-up to the one that gives real rows
    std::function<Tensor()> decode; ///< the whole table, as float32
};
std::optional<CodedTable> codedTableOf(const GraphIndex& index, const Node& lookUp);

/// The float weights behind a name: the constant itself, or the half-precision one that a Cast widens. Null for others.
const Tensor* storedWeights(const GraphIndex& index, const std::string& tensor);

} // namespace quantscope
