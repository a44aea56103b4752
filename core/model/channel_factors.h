#pragma once

#include "core/model/graph.h"

namespace quantscope {

/// How an export's activations differ from its float model's: channel c of a tensor holds the float value divided
/// by factor c. Channels lie along axis 1. Each factor is a whole number of quarter octaves at or below 1.
using ChannelFactors = std::map<std::string, std::vector<float>>;

/// The smallest such factor that is at least `wanted`.
float storableFactor(float wanted);

void recordFactors(const ChannelFactors& factors, Model& model);
ChannelFactors recordedFactors(const Model& model);

/// A float32 tensor with each channel multiplied or divided by its factor. With no factors, or another number of
/// channels, the tensor itself.
Tensor timesFactors(const Tensor& tensor, std::span<const float> factors);
Tensor overFactors(const Tensor& tensor, std::span<const float> factors);

/// A Conv's weights, as stored or as rows, for an input and an output that are divided by these factors; and back.
Tensor rescaledFilters(const Tensor& weights, int64_t groups, std::span<const float> input,
                       std::span<const float> output, bool undo = false);

} // namespace quantscope
