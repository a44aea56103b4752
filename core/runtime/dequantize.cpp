#include "core/runtime/dequantize.h"

#include <algorithm>
#include <set>
#include <utility>

#include "core/kernels/transpose.h"
#include "core/model/decode.h"
#include "core/model/graph_builder.h"
#include "core/model/onnx_file.h"
#include "core/model/operators.h"
#include "core/model/rewrites.h"
#include "core/model/rounding.h"
#include "core/model/runnable.h"
#include "core/model/weights.h"
#include "core/runtime/normalise.h"

namespace quantscope {
namespace {

/// Rewrites a graph so that each tensor of activation codes holds the real values that it stood for. Operators that
/// only move codes about then need no change.
class Dequantizer {
public:
    explicit Dequantizer(const Graph& graph) : m_index(graph), m_names(graph) {}

    Graph rewrite(const Graph& original) {
        Graph graph = rewritten(original, m_names, std::bind_front(&Dequantizer::write, this));
        for (const Value& output : graph.outputs) {
            if (m_real.contains(output.name))
                throw std::runtime_error("its output '" + output.name +
                                         "' is codes; give its float twin with --against");
        }
        return graph;
    }

private:
    void write(const Node& source, Node node, GraphBuilder& builder) {
        if (std::optional<QuantizedNode> quantized = asQuantizedNode(node)) {
            if (const std::optional<Rescaling> rescaling = rescalingOf(m_index, source)) {
                if (rescaling->weightScale.empty() || rescaling->bias != nullptr)
                    throw std::runtime_error("'" + node.name +
                                             "' has scales that cannot be undone; give its float twin with --against");
                quantized->operands[1].scale = rescaling->weightScale;
                m_skipped[rescaling->mul] = rescaling->cast->outputs[0];
            }
            return writeFloatTwin(std::move(node), *quantized, builder);
        }
        if (const std::optional<CodedTable> table = codedTableOf(m_index, source)) {
            m_skipped[table->nodes.back()] = node.outputs[0];
            const std::string rows = builder.constant(node.input(0), table->decode());
            return builder.add({"Gather", {rows, node.input(1)}, node.outputs, {}, node.name});
        }
        if (isBlockProduct(node)) {
            const std::string weights = builder.constant(node.input(1), transposed(decodeBlocks(m_index, source)));
            const std::string result = builder.freshName(node.outputs[0]);
            builder.add({"MatMul", {node.input(0), weights}, {result}, {}, node.name});
            return builder.add(node.input(5).empty() ? Node{"Identity", {result}, node.outputs}
                                                     : Node{"Add", {result, node.input(5)}, node.outputs});
        }
        if (const std::string exact = beforeRounding(m_index, node.outputs[0]).source; exact != node.outputs[0]) {
            if (std::ranges::none_of(m_index.consumers(node.outputs[0]), [](const Node* reader) {
                    return isProduct(reader->op) || isBlockProduct(*reader) || reader->op == "Identity";
                }))
                return builder.add(std::move(node));
            return builder.add({"Identity", {exact}, node.outputs});
        }
        if (m_skipped.contains(&source)) return builder.add({"Identity", {m_skipped[&source]}, node.outputs});
        if (node.op == "QuantizeLinear") return writeClamp(node.input(0), operandOf(node), builder);
        if (node.op == "DequantizeLinear") {
            const Tensor weights = decodeConstant(m_index, node.outputs[0]);
            return builder.add({"Identity",
                                {weights ? builder.constant(node.outputs[0], weights)
                                         : real(operandOf(node), node.integer("axis", 1), builder)},
                                node.outputs});
        }
        if (node.op == "DynamicQuantizeLinear") return writeClamp(node.input(0), {node.outputs[0]}, builder);
        if (m_real.contains(node.input(0)) && node.op != "Shape")
            m_real.insert(node.outputs.begin(), node.outputs.end());
        builder.add(std::move(node));
    }

    std::string real(const QuantizedOperand& operand, int64_t axis, GraphBuilder& builder) {
        if (m_real.contains(operand.codes)) return operand.codes;
        const std::string scale = operand.scale.empty() ? builder.scalar(1) : operand.scale;
        if (!valueOf(operand.codes) || !valueOf(operand.scale)) {
            return builder.apply("DequantizeLinear", {operand.codes, scale, operand.zeroPoint}, operand.codes + "_real",
                                 {{"axis", axis}});
        }
        return builder.constant(operand.codes + "_real",
                                dequantized(valueOf(operand.codes), valueOf(scale), valueOf(operand.zeroPoint), axis));
    }

    [[nodiscard]] Tensor valueOf(const std::string& name) const {
        return m_index.constant(name) != nullptr ? *m_index.constant(name) : Tensor();
    }

    void writeClamp(const std::string& from, const QuantizedOperand& to, GraphBuilder& builder) {
        m_real.insert(to.codes);
        const std::optional<Affine> format = affineOf(m_index, to);
        if (!format || format->zeroPoint != format->codes.min) return builder.add({"Identity", {from}, {to.codes}});
        if (std::abs(format->highest() - 6) > format->scale) return builder.add({"Relu", {from}, {to.codes}});
        builder.add({"Clip",
                     {from, builder.constant("zero", Tensor::scalar(0)), builder.constant("six", Tensor::scalar(6))},
                     {to.codes}});
    }

    void writeFloatTwin(Node node, const QuantizedNode& parts, GraphBuilder& builder) {
        const Tensor weights = isProduct(parts.floatOp) ? valueOf(parts.operands[1].codes) : Tensor();
        const int64_t axis = weights ? WeightLayout(node, parts.floatOp, weights.shape()).channelAxis() : 0;
        node.inputs.clear();
        for (const QuantizedOperand& operand : parts.operands) node.inputs.push_back(real(operand, axis, builder));
        const Tensor bias = valueOf(parts.bias);
        if (bias.type() == DataType::Int32) {
            std::vector<float> scales = valueOf(parts.operands[1].scale).toVector<float>();
            for (float& scale : scales)
                scale *= valueOf(parts.operands[0].scale).toVector<float>()[0] * node.attribute("alpha", 1.0F);
            node.inputs.push_back(builder.constant(
                parts.bias + "_real",
                dequantized(bias, Tensor::of(DataType::Float32, {std::ssize(scales)}, scales), {}, -1)));
        }
        if (node.integer("channels_last", 0) != 0)
            throw std::runtime_error("'" + node.name + "' has channels last; give its float twin with --against");
        node.attributes.erase("channels_last");
        node.attributes.erase("opset");
        node.op = parts.floatOp;
        node.domain.clear();
        std::string result = node.outputs[0] = builder.freshName(node.outputs[0] + "_real");
        builder.add(std::move(node));
        if (isFloating(bias.type())) result = builder.apply("Add", {result, parts.bias}, result);
        parts.output.scale.empty() ? builder.add({"Identity", {result}, {parts.output.codes}})
                                   : writeClamp(result, parts.output, builder);
    }

    GraphIndex m_index;
    NameSource m_names;
    std::set<std::string> m_real;
    std::map<const Node*, std::string> m_skipped; ///< each node that scales, and the tensor that is now real without it
};

} // namespace

Model impliedFloatModel(const Model& quantized) {
    Model model = upgraded(quantized, lowestOpset);
    makeRunnable(model);
    splitDynamicProducts(model.graph);
    model.graph = blaming(model.file, "cannot make a float reference of it",
                          [&] { return Dequantizer(model.graph).rewrite(model.graph); });
    removeUnused(model.graph);
    model.metadata.erase(recipeKey);
    return model;
}

} // namespace quantscope
