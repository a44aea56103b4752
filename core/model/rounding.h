#pragma once

// Rounds an activation to a small float format and back, with operators that every runtime has. ONNX Runtime has
// no kernels for MX or FP4 quantizers, and its optimiser breaks graphs with FP8 ones.

#include "core/formats/block_format.h"
#include "core/model/graph_builder.h"
#include "core/model/graph_index.h"

namespace quantscope {

/// The axis along which a product reduces an operand, and so along which its blocks run.
enum class ReducedAxis : std::uint8_t { Last, SecondLast, Channels };
ReducedAxis reducedAxisOf(const Node& product, size_t operand);

/// Adds the nodes, and returns the rounded tensor. `tensorScale` is the one scale of a format without blocks, or the
/// second level of two; block scales are computed as the model runs.
std::string addRounding(GraphBuilder& builder, const std::string& tensor, const BlockSpec& spec, float tensorScale,
                        ReducedAxis axis);

struct Rounded {
    std::string source;
    std::optional<Affine> range; ///< where it has one fixed scale: a format that clips at the same values
};

/// The tensor that addRounding made this one from, or the tensor itself.
Rounded beforeRounding(const GraphIndex& index, const std::string& tensor);

} // namespace quantscope
