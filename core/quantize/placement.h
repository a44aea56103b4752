#pragma once

#include <map>
#include <set>
#include <string>

#include "core/model/graph_index.h"
#include "core/quantize/recipe.h"

namespace quantscope {

/// An activation that is held as codes.
struct QuantizedTensor {
    Scheme scheme;

    /// Written as codes by an integer node. Otherwise float nodes go on reading the float tensor.
    bool isResult = false;

    /// The Relu or Clip between that node and this tensor, if there is one.
    const Node* activation = nullptr;

    /// The tensor whose format it must share, because it only moves that tensor's values about.
    std::string copyOf;

    /// The Concat result whose format it should share, which saves a second rounding.
    std::string joinedInto;
};

/// Which nodes run on codes, and which activations are quantized for them.
///
/// Every product takes both operands quantized. Another operator joins in only where codes reach it and a later
/// integer node wants its result, so masks, normalisations and the arithmetic at a model's tail stay float.
struct Placement {
    Placement(const GraphIndex& index, const Recipe& recipe);

    std::set<const Node*> integerNodes;
    std::map<std::string, QuantizedTensor> tensors;

    std::set<std::string> rounded; ///< operands with a fixed range, of products that do not run on codes

    /// Depthwise convolutions with float results. Each channel of their input, which is in `rounded`, has its own
    /// range.
    std::set<const Node*> roundingByChannel;

    /// Whether a node's result, after any Relu or Clip that it takes in, is written as codes.
    [[nodiscard]] bool writesCodes(const GraphIndex& index, const Node& node) const;

    /// The tensors that need a range.
    [[nodiscard]] std::set<std::string> calibrated() const;

private:
    void takeInputsAsCodes(const GraphIndex& index, const Node& node, const Scheme& scheme,
                           std::set<std::string>& wanted);
};

/// Whether it is a product of float32 operands, at least one of which depends on the input.
bool isQuantizableProduct(const GraphIndex& index, const Node& node);

/// How many of a node's leading inputs are data, as opposed to biases, shapes or indices.
size_t dataInputCount(const Node& node);

} // namespace quantscope
