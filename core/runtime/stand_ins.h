#pragma once

#include "core/model/graph.h"

namespace quantscope {

/// Each of ONNX Runtime's passes sorts the graph, at a cost that is the square of how many nodes could run first, as
/// the DequantizeLinear of every weight could. So this replaces their codes with host nodes, each waiting for the last,
/// and declares their shapes as further outputs. The graph is then fit to be optimised, not run. Returns the codes.
std::map<std::string, Tensor> replaceCodesWithStandIns(Graph& graph);

} // namespace quantscope
