#pragma once

// Measures of a model's outputs on one sample.

#include "core/data/samples.h"
#include "core/measure/comparison.h"

namespace quantscope {

OutputComparison compareOutput(const Tensor& reference, const Tensor& quantized);

/// Throws if no output has one row of scores for each item of the batch, or a label is not among its classes.
Classification classify(std::span<const Tensor> reference, std::span<const Tensor> quantized, size_t batchSize,
                        std::span<const int64_t> labels);

/// Counts no tokens unless the model takes input_ids and gives logits with a score for every token.
Perplexity nextTokenLoss(const Graph& graph, const Sample& sample, std::span<const Tensor> reference,
                         std::span<const Tensor> quantized);

} // namespace quantscope
