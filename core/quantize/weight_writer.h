#pragma once

#include <optional>

#include "core/kernels/target.h"
#include "core/model/graph_builder.h"
#include "core/model/graph_index.h"
#include "core/quantize/calibration.h"
#include "core/quantize/recipe.h"

namespace quantscope {

/// Replaces a layer's constant operands with quantized ones, behind the nodes that decode them. Both functions
/// throw for weights that are not finite, or that the scheme's form cannot hold.
class WeightWriter {
public:
    /// Where the calibration has channel means, biases are corrected for the mean error of the rounded weights.
    WeightWriter(const GraphIndex& index, const Recipe& recipe, const Calibration& calibration, const Target& target,
                 std::vector<std::string>& notes);

    /// `input` is the format of the product's first operand, where that is 8-bit codes with a fixed range. The
    /// product may become another operator, or the Add of its bias after one.
    void rewriteProduct(Node& product, const std::optional<Affine>& input, GraphBuilder& builder);

    /// For a Gather from an embedding table.
    void rewriteTable(Node& gather, GraphBuilder& builder);

private:
    /// Whether ONNX Runtime can look this table up packed, in the bytes that a product tied to it would read.
    [[nodiscard]] bool isPackable(const std::string& table, const Scheme& scheme) const;

    void writeIntegers(Node& product, const Tensor& weights, const Scheme& scheme, const std::optional<Affine>& input,
                       GraphBuilder& builder);
    void writeBlocks(Node& layer, size_t slot, const Tensor& weights, const Scheme& scheme, bool mayPack,
                     GraphBuilder& builder) const;

    const GraphIndex& m_index;
    const Recipe& m_recipe;
    const Calibration& m_calibration;
    const Target& m_target;
    std::vector<std::string>& m_notes;

    /// For a table that a product also multiplies by, perhaps transposed: that product. Both then store the same
    /// bytes, which the file holds once.
    std::map<std::string, const Node*> m_tiedProducts;
};

} // namespace quantscope
