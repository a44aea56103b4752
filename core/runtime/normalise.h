#pragma once

#include <span>

#include "core/base/progress.h"
#include "core/model/graph.h"

namespace quantscope {

/// The first opset with per-channel DequantizeLinear.
inline constexpr int64_t lowestOpset = 13;

/// The same function in the form that quantization works on: opset 13 or later, float32 inside, and constants,
/// batch norm, biases and no-ops folded.
Model normalised(const Model& model);

/// Throws unless both models give the same outputs, within float rounding, on this sample. Returns a note on each
/// output that such rounding alone changes much.
std::vector<std::string> checkUnchanged(const Model& original, const Model& normalised, std::span<const Tensor> sample,
                                        const Progress& progress = {});

} // namespace quantscope
