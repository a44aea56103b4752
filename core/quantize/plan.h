#pragma once

#include "core/formats/affine.h"
#include "core/kernels/blocks.h"
#include "core/quantize/calibration.h"
#include "core/quantize/integer_weights.h"
#include "core/quantize/placement.h"

namespace quantscope {

/// A product's weights as tuning rounded them, in one of the two forms.
struct FittedWeights {
    IntegerWeights integers;
    BlockTensor blocks;
};

/// A placement, with the format that calibration gives each of its tensors.
struct Plan {
    /// Nodes that read a tensor which no sample reached are left in float.
    Plan(const Model& model, const GraphIndex& index, const Recipe& recipe, const Calibration& calibration);

    /// Whether quantizing to `format` already clamps as this Relu or Clip does, so that the node can go.
    static bool enforces(const Affine& format, const GraphIndex& index, const Node& activation);

    /// Of a node's input, if it rounds that by channel and the calibration has channels.
    [[nodiscard]] std::span<const Affine> formatsByChannel(const Node& node) const;

    std::vector<std::string> unreached; ///< the products left in float for that reason
    Recipe recipe;                      ///< with a rule for each of those
    Placement placement;
    std::map<std::string, Affine> formats;
    std::map<const Node*, std::vector<Affine>> channelFormats;
    std::map<std::string, FittedWeights> fitted; ///< by layer; the others round to nearest
};

} // namespace quantscope
