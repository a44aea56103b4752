#pragma once

#include "core/quantize/weight_writer.h"

namespace quantscope {

/// Writes what follows a matrix product's float result: its bias, with any correction, and its Relu or Clip. ONNX
/// Runtime keeps the product on an integer kernel only for some forms of those, and else decodes its weights for each
/// run.
class EpilogueWriter {
public:
    EpilogueWriter(const GraphIndex& index, const Plan& plan, const WeightWriter& weights)
        : m_index(index), m_plan(plan), m_weights(weights) {}

    /// For any node, once its operands are rewritten. A product may become the Add of its bias after one.
    void write(const Node& original, Node& node, GraphBuilder& builder) const;

private:
    [[nodiscard]] bool hasIntegerKernel(const Node& product) const;

    /// The Add that takes a product's shifts, or null.
    [[nodiscard]] const Node* shiftedAdd(const Node& product) const;
    [[nodiscard]] Tensor asBiasOf(const Node& product, const Tensor& bias) const;
    void writeProduct(const Node& original, Node& node, GraphBuilder& builder) const;

    const GraphIndex& m_index;
    const Plan& m_plan;
    const WeightWriter& m_weights;
};

} // namespace quantscope
