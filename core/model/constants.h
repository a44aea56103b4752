#pragma once

#include "core/model/graph.h"

namespace quantscope {

/// Stores equal constants once: in the main graph, where several graphs have them.
void shareEqualConstants(Graph& graph);

/// When ONNX Runtime fuses a MatMul and an Add, or two Reshapes, it names new constants without a look at those that
/// are there, so a model that it optimised once might not load again. This renames the constants that it could clash
/// with.
void freeRuntimeNames(Graph& graph);

using ReaderTest = std::function<bool(const Node&)>;

/// Takes out of the main graph the weights that no optimisation needs to read, and declares them as inputs. An
/// optimiser then does not copy them, and with `keepsCodes` does not unpack them to float either. `suits`, if given,
/// must hold for all their readers. Returns what it took, in the order of those inputs.
std::map<std::string, Tensor> withholdWeights(Graph& graph, bool keepsCodes, const ReaderTest& suits = {});

} // namespace quantscope
