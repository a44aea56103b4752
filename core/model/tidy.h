#pragma once

#include "core/model/graph.h"

namespace quantscope {

/// Gives a graph from a file the form that the rest of the program relies on: nodes in topological order, a
/// name of its own for every node, and no tensor name used in two bodies. Throws for a cycle.
void tidy(Graph& graph);

} // namespace quantscope
