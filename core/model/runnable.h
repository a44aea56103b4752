#pragma once

#include "core/model/graph.h"

namespace quantscope {

/// Rewrites what ONNX Runtime cannot run, or runs wrongly, into the same arithmetic in operators that it can: FP8,
/// FP4 and E8M0 quantizers, TensorRT's own, and faulty blocked ones. Returns a note on each kind that it changed.
std::vector<std::string> makeRunnable(Model& model);

} // namespace quantscope
