#pragma once

// Finds the layers of a graph, whether it is float, QDQ or made of integer operators.

#include <optional>
#include <string>
#include <vector>

#include "core/model/operators.h"
#include "core/model/weights.h"

namespace quantscope {

/// Where a layer's input or output can be watched. With a format, the tensor holds codes.
struct Tap {
    std::string tensor;
    std::optional<Affine> format;

    /// For a float tensor that the layer itself rounds to a fixed range: a format that clips at the same values.
    std::optional<Affine> range;
};

/// A product, an embedding, or an operator between products that can run in integers, with the bias, batch norm and
/// activation that follow it.
struct Layer {
    const Node* node;
    std::string op;          ///< the float operator that it is or stands for
    std::vector<Tap> inputs; ///< not constants
    Tap output;
    bool hasWeights = false;
    const Node* batchNorm = nullptr; ///< one that was not folded into the weights
    std::vector<size_t> parents;     ///< the nearest layers upstream, sorted

    /// For each input, whether this layer is the first to read its quantizer, which no layer's output feeds.
    std::vector<bool> ownsQuantizer;

    [[nodiscard]] size_t weightSlot() const { return op == "Gather" ? 0 : 1; }
};

std::vector<Layer> findLayers(const GraphIndex& index);

/// A layer's weights as real numbers, one row for each output channel.
struct LayerWeights {
    WeightLayout layout;
    Tensor rows;
};
LayerWeights readWeights(const Model& model, const GraphIndex& index, const Layer& layer);

/// The constants that a layer's weights are decoded from.
std::map<std::string, const Tensor*> weightConstants(const GraphIndex& index, const Layer& layer);

/// Lets go of their pages, where they lie in a mapped file.
void evictWeights(const GraphIndex& index, const Layer& layer);

} // namespace quantscope
