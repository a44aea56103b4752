#pragma once

// Charts of one layer.

#include "core/measure/comparison.h"
#include "widgets/plots/chart.h"

namespace quantscope {

/// Which of a layer's tensors the histograms describe.
enum class Operand : std::uint8_t { Weights, Activations };

Chart valueHistogram(const LayerComparison& layer, Operand operand);
Chart amaxHistogram(const LayerComparison& layer, Operand operand);
Chart e8m0Histogram(const LayerComparison& layer, Operand operand);
Chart errorHistogram(const LayerComparison& layer, Operand operand);
Chart worstSamples(const LayerComparison& layer);
Chart rangeByChannel(const LayerComparison& layer);
Chart errorByChannel(const LayerComparison& layer);
Chart saturationByChannel(const LayerComparison& layer);

/// Of a survey's figures, in the order of blockFormats.
Chart errorByBlockSize(const std::vector<FormatFigures>& formats);

} // namespace quantscope
