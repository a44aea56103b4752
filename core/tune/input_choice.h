#pragma once

// Chooses the matrix products whose inputs are worth adjusting. A calibration must have channel summaries of their
// operands. Where there is no such product, there is no model.

#include "core/model/graph_index.h"
#include "core/quantize/calibration.h"
#include "core/quantize/recipe.h"

namespace quantscope {

/// With row ranges for the integer products whose usual input row fills little of the range of all.
std::optional<Model> rangedWhereUseful(const Model& model, const Recipe& recipe, const Calibration& calibration);

/// The products whose input is rounded but cannot be smoothed, because an embedding shares their weights.
std::vector<const Node*> centrableProducts(const GraphIndex& index, const Recipe& recipe);

/// With those of them centred whose input is mostly constant.
std::optional<Model> centredWhereUseful(const Model& model, const Recipe& recipe, const Calibration& calibration);

} // namespace quantscope
