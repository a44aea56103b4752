#pragma once

// Rewrites that fit the first operand of a matrix product to its 8-bit range, and undo that in the product's result.
// The model computes the same, each quantizer keeps a fixed range, and each product its integer kernel.

#include "core/model/graph_index.h"

namespace quantscope {

struct RowRange {
    float leastPeak; ///< above zero
    bool needsAbs;   ///< whether values go below minus that
};

/// By the name of a MatMul or Gemm. Products that share an operand must agree.
using RowRanges = std::map<std::string, RowRange>;

/// A few tokens of a transformer are far larger than the rest, and a few rows of its attention far sharper. So each row
/// is divided by its own peak, and its result multiplied by that.
Model withRowRanges(const Model& model, const RowRanges& ranges);

/// By the name of a MatMul or Gemm with stored weights: one value for each channel of its input.
using Centres = std::map<std::string, std::vector<float>>;

/// Some channels are large and nearly constant. So their centres are taken off, and what those gave becomes a bias.
Model withCentredInputs(const Model& model, const Centres& centres);

/// The tensor that these rewrites made this one from, or else this one.
std::string beforeAdjusting(const GraphIndex& index, const std::string& tensor);

/// Whether it multiplies a product's result by the peaks of its rows.
bool restoresRows(const Node& node);

} // namespace quantscope
