#pragma once

#include <optional>

#include "core/conv/target.h"
#include "core/model/graph_builder.h"
#include "core/model/tied_weights.h"
#include "core/quantize/plan.h"

namespace quantscope {

/// Replaces a layer's constant operands with quantized ones, behind the nodes that decode them. Both functions
/// throw for weights that are not finite, or that the scheme's form cannot hold.
class WeightWriter {
public:
    /// Where the calibration has channel means, biases are corrected for the mean error of the rounded weights.
    WeightWriter(const GraphIndex& index, const Plan& plan, const Calibration& calibration, const Target& target);

    /// `input` is the format of the product's first operand, where that is 8-bit codes with a fixed range. The
    /// product may become another operator, or the Add of its bias after one.
    void rewriteProduct(Node& product, const std::optional<Affine>& input, GraphBuilder& builder);

    /// For a Gather from an embedding table.
    void rewriteTable(Node& gather, GraphBuilder& builder);

    /// What must still be added to the results of a product that was rewritten, for want of an integer bias.
    [[nodiscard]] std::span<const float> shiftsOf(const Node& product) const;

    /// By layer, the channels whose weight scale was widened so that their bias fits in 32 bits.
    [[nodiscard]] const std::map<std::string, int64_t>& widened() const { return m_widened; }

private:
    [[nodiscard]] const FittedWeights* fittedTo(const Node& layer) const;

    /// Whether ONNX Runtime can look this table up packed, in the bytes that a product tied to it would read.
    [[nodiscard]] bool isPackable(const std::string& table, const Scheme& scheme) const;

    void writeIntegers(Node& product, const Tensor& weights, const Scheme& scheme, const std::optional<Affine>& input,
                       GraphBuilder& builder);
    void writeBlocks(Node& layer, const Tensor& weights, const FittedWeights* fitted, const Scheme& scheme,
                     bool mayPack, GraphBuilder& builder) const;

    const GraphIndex& m_index;
    const Plan& m_plan;
    const Calibration& m_calibration;
    const Target& m_target;
    std::map<std::string, int64_t> m_widened;
    std::map<const Node*, std::vector<float>> m_shifts;
    TiedProducts m_tiedProducts; ///< Each stores the same bytes as its table, which the file holds once.
};

} // namespace quantscope
