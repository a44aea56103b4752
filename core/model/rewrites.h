#pragma once

// Changes to a graph that keep what it computes.

#include "core/model/graph_index.h"

namespace quantscope {

/// Computes in float32 wherever the graph uses float16 or bfloat16. Its inputs and outputs keep their types.
void widenToFloat32(Graph& graph);

/// What a BatchNormalization multiplies each channel by; nothing where its parameters are not constants.
std::vector<float> batchNormFactors(const GraphIndex& index, const Node& norm);

/// Folds batch norm into a ConvTranspose or Gemm before it. ONNX Runtime does so only for Conv.
void foldRemainingBatchNorm(Graph& graph);

/// Multiplies a Gemm's alpha and beta into its constant operands.
void foldGemmFactors(Graph& graph);

/// ONNX Runtime fuses quantizers whose parameters are vectors of one, and then refuses some of the results.
void makeSingleScalesScalars(Graph& graph);

/// Splits DynamicQuantizeMatMul into its quantizer and its product, so that the product can run on our kernels.
void splitDynamicProducts(Graph& graph);

/// A layer that takes 16-bit codes is measured from the float input of their quantizer. So where ONNX Runtime moved a
/// Reshape or the like onto such codes, they are decoded and quantized again.
void requantizeMovedWideCodes(Graph& graph);

} // namespace quantscope
