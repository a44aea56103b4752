#pragma once

#include "core/model/graph.h"
#include "core/quantize/recipe.h"

namespace quantscope {

/// Four bits in a language model's head can multiply its perplexity. This adds rules that give eight to the head, to
/// an embedding table of its size, which may be the same one, and to small ones, such as that of positions. A rule that
/// already sets the head's weights stands.
Recipe withSafeHead(Recipe recipe, const Model& model);

} // namespace quantscope
