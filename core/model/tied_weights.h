#pragma once

#include "core/model/graph_index.h"

namespace quantscope {

/// For each embedding table that a product also multiplies by, perhaps transposed: that product.
using TiedProducts = std::map<std::string, const Node*>;
TiedProducts tiedProducts(const GraphIndex& index);

bool isTied(const TiedProducts& tied, const Node& product);

} // namespace quantscope
