#pragma once

#include "core/formats/affine.h"
#include "core/quantize/calibration.h"
#include "core/quantize/placement.h"

namespace quantscope {

/// A placement, with the format that calibration gives each of its tensors.
struct Plan {
    /// Nodes that read a tensor which no sample reached are left in float.
    Plan(const GraphIndex& index, const Recipe& recipe, const Calibration& calibration);

    /// Whether quantizing to `format` already clamps as this Relu or Clip does, so that the node can go.
    static bool enforces(const Affine& format, const GraphIndex& index, const Node& activation);

    std::vector<std::string> unreached; ///< the products left in float for that reason
    Recipe recipe;                      ///< with a rule for each of those
    Placement placement;
    std::map<std::string, Affine> formats;
};

} // namespace quantscope
