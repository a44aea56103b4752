#pragma once

// Models that make speech or images draw random numbers. Two of them can be compared only if both draw the same ones,
// and ONNX Runtime's generators move on with each run.

#include "core/runtime/session.h"

namespace quantscope {

bool drawsNoise(const Graph& graph);

/// Replaces each such node with a host node of this id, whose numbers depend only on the name of its output.
void makeNoiseRepeat(Graph& graph, int64_t id);

/// The work of those host nodes.
void drawNoise(const HostCall& call);

} // namespace quantscope
