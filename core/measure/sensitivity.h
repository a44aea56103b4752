#pragma once

#include "core/base/progress.h"
#include "core/conv/target.h"
#include "core/data/samples.h"
#include "core/measure/comparison.h"

namespace quantscope {

/// For each layer, what the float model's outputs lose when that layer alone computes as its quantized twin does. It
/// costs one run of the model for each layer and sample. `inParts` measures weights and activations apart, in two runs,
/// and takes the whole as the sum of their noise.
std::map<std::string, Sensitivity> measureSensitivity(const Model& reference, const Model& quantized,
                                                      const Dataset& data, const Target& target, bool inParts,
                                                      const Progress& progress = {});

} // namespace quantscope
