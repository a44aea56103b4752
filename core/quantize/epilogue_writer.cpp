#include "core/quantize/epilogue_writer.h"

#include <algorithm>

#include "core/model/operators.h"
#include "core/quantize/activation_writer.h"
#include "core/quantize/bias_correction.h"

namespace quantscope {
namespace {

bool isMatrixProduct(const Node* node) {
    return node != nullptr && (node->op == "MatMul" || node->op == "Gemm");
}

} // namespace

void EpilogueWriter::write(const Node& original, Node& node, GraphBuilder& builder) const {
    if (isMatrixProduct(&original)) return writeProduct(original, node, builder);
    const size_t slot = m_index.constant(original.input(0)) != nullptr ? 1 : 0;
    const Node* product = m_index.producer(original.input(slot));
    if (!isMatrixProduct(product)) return;
    // ONNX Runtime takes a Relu or Clip for part of the product, and then fuses nothing unless a quantizer follows.
    if (clampOf(m_index, original) && hasIntegerKernel(*product))
        node.inputs[0] = shieldedFromFusion(builder, node.input(0));

    const Tensor* bias = original.op == "Add" ? m_index.constant(original.input(1 - slot)) : nullptr;
    if (bias == nullptr) return;
    const Tensor written =
        asBiasOf(*product, shiftedAdd(*product) == &original ? shifted(*bias, m_weights.shiftsOf(*product)) : *bias);
    if (written != *bias) node.inputs[1 - slot] = builder.constant(original.input(1 - slot), written);
}

void EpilogueWriter::writeProduct(const Node& original, Node& node, GraphBuilder& builder) const {
    const std::span<const float> shifts = m_weights.shiftsOf(original);
    if (const Tensor* bias = m_index.constant(original.input(2)); bias != nullptr && !shifts.empty()) {
        node.inputs[2] = builder.constant(original.input(2), shifted(*bias, shifts));
    } else if (!shifts.empty() && shiftedAdd(original) == nullptr) {
        const Tensor row = Tensor(DataType::Float32, {std::ssize(shifts)}, shifts.data()).copy();
        const std::string name = builder.constant(original.name + "_bias", asBiasOf(original, row));
        node = builder.thenAdd(std::move(node), name);
    }
    // It computes a Gemm with a float bias in float.
    if (node.op == "Gemm" && node.attribute("beta", 1.0F) == 1 && hasIntegerKernel(original) &&
        !m_plan.placement.integerNodes.contains(&original)) {
        const std::string bias = node.input(2);
        node.inputs.resize(2);
        node = builder.thenAdd(std::move(node), bias);
    }
}

bool EpilogueWriter::hasIntegerKernel(const Node& product) const {
    const Scheme scheme = m_plan.recipe.schemeFor(product.name);
    return m_plan.placement.integerNodes.contains(&product) ||
           (isQuantizableProduct(m_index, product) && scheme.hasIntegerWeights() &&
            scheme.activations == ActivationFormat::Dynamic);
}

const Node* EpilogueWriter::shiftedAdd(const Node& product) const {
    const int64_t filters = std::ssize(m_weights.shiftsOf(product));
    const Node* add = filters > 0 && product.input(2).empty() ? m_index.soleConsumer(product.outputs[0]) : nullptr;
    const auto isBias = [&](const std::string& input) { return isRowOf(m_index.constant(input), filters); };
    return add != nullptr && add->op == "Add" && std::ranges::any_of(add->inputs, isBias) ? add : nullptr;
}

/// After a MatMul of a stack, a bias has the shape of a row, or ONNX Runtime would make a Gemm of the two.
Tensor EpilogueWriter::asBiasOf(const Node& product, const Tensor& bias) const {
    const bool isStack = m_index.shapeOf(product.outputs[0]).value_or(Shape()).size() > 2;
    return product.op == "MatMul" && isStack && bias.shape().size() == 1 && hasIntegerKernel(product)
               ? bias.reshaped({1, bias.shape()[0]})
               : bias;
}

} // namespace quantscope
