#pragma once

// Every number format on every weight, with plain rounding, and a close look at any one block.

#include "core/base/progress.h"
#include "core/measure/comparison.h"
#include "core/model/graph.h"
#include "core/quantize/recipe.h"

namespace quantscope {

/// Each format has its usual blocks, unless the recipe sets a block size; that and its E8M0 rule are all that is read.
BlockSpec surveyedSpec(const BlockFormat& format, const Recipe& recipe);

/// The layers of a normalised model that have weights, with their `formats` and weight histograms filled in.
Comparison surveyFormats(const Model& model, const Recipe& recipe, const Progress& progress = {});

struct InspectedBlock {
    int64_t rows = 0;   ///< in the layer
    int64_t blocks = 0; ///< in each row
    std::vector<float> values;
    std::vector<uint8_t> codes;
    std::vector<float> decoded;
    std::vector<uint8_t> packed; ///< in ONNX's order, or bitsandbytes' for NF4
    float scale = 0;
    std::optional<int> scaleCode;
    std::optional<int> zeroPoint;
};

/// `row` and `block` are clamped to what the layer has. It reads one row, so it is quick for any layer.
InspectedBlock inspectBlock(const Model& model, const LayerComparison& layer, const BlockSpec& spec, int64_t row,
                            int64_t block);

} // namespace quantscope
