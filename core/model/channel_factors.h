#pragma once

#include "core/kernels/statistics.h"
#include "core/model/graph.h"

namespace quantscope {

/// How an export's activations differ from its float model's: channel c of a tensor holds the float value divided
/// by factor c. Channels lie along axis 1. Each factor is a whole number of quarter octaves at or below 1.
using ChannelFactors = std::map<std::string, std::vector<float>>;

/// The smallest such factor that is at least `wanted`.
float storableFactor(float wanted);

void recordFactors(const ChannelFactors& factors, Model& model);
ChannelFactors recordedFactors(const Model& model);

/// A matrix product whose first operand is rescaled has its factors under this key, and they lie along the last axis.
std::string inputKey(const std::string& layer);

struct Factors {
    std::span<const float> values;
    bool areLast = false;
};

/// A float32 tensor with each channel multiplied or divided by its factor. With no factors, or another number of
/// channels, the tensor itself.
Tensor timesFactors(const Tensor& tensor, const Factors& factors);
Tensor overFactors(const Tensor& tensor, const Factors& factors);

using TensorRanges = std::map<std::string, Extent>;

/// The tensors that an export clips to a range on purpose, because the function that reads them is flat outside it.
void recordFlatEnds(const TensorRanges& ends, Model& model);
TensorRanges recordedFlatEnds(const Model& model);

/// A Conv's weights, as stored or as rows, for an input and an output that are divided by these factors; and back.
Tensor rescaledFilters(const Tensor& weights, int64_t groups, std::span<const float> input,
                       std::span<const float> output, bool undo = false);

} // namespace quantscope
