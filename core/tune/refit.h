#pragma once

#include "core/base/progress.h"
#include "core/conv/target.h"
#include "core/quantize/plan.h"

namespace quantscope {

/// The products whose weights tuning may change: those of the main graph with quantized weights of their own.
std::vector<const Node*> tunableProducts(const Model& model, const GraphIndex& index, const Recipe& recipe);

/// Goes through the model in order, in float and quantized side by side. Each of those products gets the weights that
/// bring its quantized input closest to its float result, rounded with error feedback. All of `data` is held
/// in memory, as far as it has got through the model.
std::map<std::string, FittedWeights> refit(const Model& model, const GraphIndex& index, const Plan& plan,
                                           const Dataset& data, const Target& target, const Progress& progress);

} // namespace quantscope
