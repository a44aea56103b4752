#pragma once

#include "core/measure/layers.h"

namespace quantscope {

/// A model with its layers found.
struct LayeredModel {
    const Model& model;
    const GraphIndex& index;
    std::vector<Layer> layers = findLayers(index);
};

/// For each reference layer, its twin among the quantized model's layers. Twins are found by name, then by the
/// likeness of their weights, and then by their place in the graph, so renaming loses nothing.
std::vector<std::optional<size_t>> matchLayers(const LayeredModel& reference, const LayeredModel& quantized);

} // namespace quantscope
