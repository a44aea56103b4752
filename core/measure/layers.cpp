#include "core/measure/layers.h"

#include <algorithm>
#include <set>

#include "core/model/adjusted_inputs.h"
#include "core/model/decode.h"
#include "core/model/rounding.h"
#include "core/runtime/session.h"

namespace quantscope {
namespace {

bool isLayerOp(std::string_view op) {
    static const std::set<std::string_view> between{"Add",       "AveragePool", "Concat",  "GlobalAveragePool",
                                                    "LeakyRelu", "Mul",         "Sigmoid", "Softmax"};
    return isProduct(op) || between.contains(op);
}

/// What our exports put where ONNX Runtime must not fuse.
bool isShield(const Node& node) {
    return node.op == "Sum" && node.inputs.size() == 1;
}

class LayerFinder {
public:
    explicit LayerFinder(const GraphIndex& index) : m_index(index) {}

    std::vector<Layer> find() {
        for (const Node* node : m_index.nodes()) {
            if (!m_absorbed.contains(node) && !m_index.isFixed(node->outputs[0])) visit(*node);
        }
        return std::move(m_layers);
    }

private:
    void visit(const Node& node) {
        std::set<size_t> parents;
        for (const std::string& input : node.inputs) parents.insert(m_upstream[input].begin(), m_upstream[input].end());
        const std::optional<QuantizedNode> quantized = asQuantizedNode(node);
        Layer layer{.node = &node,
                    .op = quantized              ? quantized->floatOp
                          : isBlockProduct(node) ? "MatMul"
                          : isBlockLookUp(node)  ? "Gather"
                                                 : node.op,
                    .parents = {parents.begin(), parents.end()}};
        const bool looksUp = isLookUp(node);
        if (!isProduct(layer.op) && !looksUp && followsFromShapes(node))
            return m_fromShapes.insert(node.outputs.begin(), node.outputs.end());
        const DataType type = m_index.typeOf(node.outputs[0]);
        const bool isReal = quantized || type == DataType::Float32 || type == DataType::Undefined;
        if (node.name.starts_with(helperPrefix) || !((isLayerOp(layer.op) && isReal) || looksUp)) {
            for (const std::string& output : node.outputs) m_upstream[output] = layer.parents;
            return;
        }

        const size_t operands = quantized ? quantized->operands.size() : isProduct(layer.op) ? 2 : node.inputs.size();
        for (size_t i = 0; i < operands; ++i) {
            if (m_index.isFixed(quantized ? quantized->operands[i].codes : node.input(i))) {
                layer.hasWeights =
                    layer.hasWeights || (i == layer.weightSlot() && (isProduct(layer.op) || layer.op == "Gather"));
                continue;
            }
            layer.inputs.push_back(quantized ? tapOn(quantized->operands[i]) : tapBefore(node.input(i)));
            layer.ownsQuantizer.push_back(layer.inputs.back().range ||
                                          (layer.inputs.back().format && claimQuantizer(layer.inputs.back().tensor)));
        }
        if (layer.inputs.empty()) return;
        layer.output = followOutput(layer);
        m_layers.push_back(std::move(layer));
    }

    /// An embedding, whose table may be decoded by other nodes.
    [[nodiscard]] bool isLookUp(const Node& node) const {
        if (codedTableOf(m_index, node) || isEmbedding(m_index, node)) return true;
        const Node* decoder = m_index.isFixed(node.input(0)) ? m_index.producer(node.input(0)) : nullptr;
        const DataType type = m_index.typeOf(node.outputs[0]);
        return node.op == "Gather" && node.integer("axis", 0) == 0 && decoder != nullptr && decoder->op != "Cast" &&
               (type == DataType::Float32 || type == DataType::Undefined);
    }

    /// Types alone cannot tell arithmetic on shapes from layers, since a fused graph declares none.
    [[nodiscard]] bool followsFromShapes(const Node& node) const {
        const auto isKnown = [&](const std::string& input) {
            return input.empty() || m_index.isFixed(input) || m_fromShapes.contains(input);
        };
        return node.op == "Shape" || (node.bodies.empty() && std::ranges::all_of(node.inputs, isKnown));
    }

    /// An adjusted input is watched as the float model has it, and so its range says nothing.
    [[nodiscard]] Tap tapAt(const std::string& tensor, const std::optional<Affine>& range) const {
        const std::string whole = beforeAdjusting(m_index, tensor);
        return {whole, {}, whole == tensor ? range : std::nullopt};
    }

    /// Codes whose parameters we cannot read, such as dynamic ones, are watched before they are quantized.
    [[nodiscard]] Tap tapOn(const QuantizedOperand& operand) const {
        const Node* quantizer = m_index.producer(operand.codes);
        const bool isQuantizer = quantizer != nullptr && quantizer->op.ends_with("QuantizeLinear");
        const bool isAdjusted = isQuantizer && beforeAdjusting(m_index, quantizer->input(0)) != quantizer->input(0);
        if (const std::optional<Affine> format = affineOf(m_index, operand); format && !isAdjusted)
            return {operand.codes, format};
        if (!isQuantizer) return {operand.codes};
        const Node* shield = m_index.producer(quantizer->input(0));
        return tapAt((shield != nullptr && isShield(*shield) ? shield : quantizer)->input(0),
                     affineOf(m_index, operand, 16));
    }

    [[nodiscard]] Tap tapBefore(const std::string& tensor) const {
        const Node* source = m_index.producer(tensor);
        if (source != nullptr && isShield(*source)) return tapBefore(source->input(0));
        if (source != nullptr && source->op == "DequantizeLinear") return tapOn(operandOf(*source));
        const Rounded rounded = beforeRounding(m_index, tensor);
        return tapAt(rounded.source, rounded.range);
    }

    bool claimQuantizer(const std::string& codes) {
        const Node* source = m_index.producer(codes);
        while (source != nullptr && source->op != "QuantizeLinear" && !m_absorbed.contains(source))
            source = m_index.producer(source->input(0));
        return source != nullptr && m_absorbed.insert(source).second;
    }

    /// Whether a node only finishes off the layer before it.
    [[nodiscard]] bool isEpilogue(const Node& node, const std::string& from, bool afterWeights) const {
        if (node.name.starts_with(helperPrefix)) return restoresRows(node);
        const Node* behind = isShield(node) ? m_index.soleConsumer(node.outputs[0]) : &node;
        if (behind != nullptr && (behind->op == "Relu" || behind->op == "Clip")) return true;
        const std::optional<QuantizedNode> quantized = asQuantizedNode(node);
        const std::string& op = quantized ? quantized->floatOp : node.op;
        const auto isParameter = [&](const std::string& input) {
            return input == from || input.empty() || m_index.isFixed(input);
        };
        return afterWeights && (op == "Add" || op == "Mul" || op == "BatchNormalization") &&
               std::ranges::all_of(node.inputs, isParameter);
    }

    /// A quantizer of more than 8 bits belongs to the layer after it, unless it may stand for this one's Relu.
    [[nodiscard]] bool mayEndLayer(const Node& quantizer) const {
        const std::optional<Affine> wide = affineOf(m_index, operandOf(quantizer), 16);
        return wide ? wide->zeroPoint == wide->codes.min : affineOf(m_index, operandOf(quantizer)).has_value();
    }

    Tap followOutput(Layer& layer) {
        const Node& start = *layer.node;
        const bool hasWeights = layer.hasWeights;
        const std::optional<Rescaling> rescaling = rescalingOf(m_index, start);
        const std::optional<CodedTable> table = codedTableOf(m_index, start);
        const Node* node = rescaling ? rescaling->mul : table ? table->nodes.back() : &start;
        if (table) m_absorbed.insert(table->nodes.begin(), table->nodes.end());
        if (rescaling) m_absorbed.insert({rescaling->bias, rescaling->cast});
        while (true) {
            m_absorbed.insert(node);
            if (node->op == "BatchNormalization") layer.batchNorm = node;
            const std::optional<QuantizedNode> quantized = asQuantizedNode(*node);
            const QuantizedOperand result = quantized                      ? quantized->output
                                            : node->op == "QuantizeLinear" ? operandOf(*node)
                                                                           : QuantizedOperand{node->outputs[0]};
            const Tap tap{result.codes, affineOf(m_index, result)};
            m_upstream[tap.tensor] = {m_layers.size()};

            const Node* next = m_index.soleConsumer(tap.tensor);
            if (next != nullptr && next->op == "QuantizeLinear" && !mayEndLayer(*next)) return tap;
            const bool dequantizes = next != nullptr && next->op == "DequantizeLinear";
            if (dequantizes && tap.format) {
                const Node* after = m_index.soleConsumer(next->outputs[0]);
                if (after == nullptr || !isEpilogue(*after, next->outputs[0], hasWeights)) return tap;
            } else if (!dequantizes && (next == nullptr ||
                                        !(next->op == "QuantizeLinear" || isEpilogue(*next, tap.tensor, hasWeights)))) {
                return tap;
            }
            node = next;
        }
    }

    const GraphIndex& m_index;
    std::vector<Layer> m_layers;
    std::set<const Node*> m_absorbed;
    std::set<std::string> m_fromShapes;
    std::unordered_map<std::string, std::vector<size_t>> m_upstream;
};

/// The value of a tensor that depends on constants alone.
Tensor evaluate(const Model& model, const GraphIndex& index, const std::string& tensor) {
    if (tensor.empty()) return {};
    if (const Tensor* constant = index.constant(tensor)) return *constant;
    if (const Tensor decoded = decodeConstant(index, tensor)) return decoded;
    const std::optional<Model> part = extract(model, index, {}, {tensor});
    if (!part) throw std::runtime_error("'" + tensor + "' is not a constant");
    return Session(*part, Optimisation::None).run({})[0];
}

} // namespace

std::vector<Layer> findLayers(const GraphIndex& index) {
    return LayerFinder(index).find();
}

LayerWeights readWeights(const Model& model, const GraphIndex& index, const Layer& layer) {
    if (const std::optional<CodedTable> table = codedTableOf(index, *layer.node);
        table || isBlockProduct(*layer.node)) {
        const Tensor rows = table ? table->decode() : decodeBlocks(index, *layer.node);
        return {WeightLayout(*layer.node, layer.op, rows.shape()), rows};
    }
    const std::optional<Rescaling> rescaling = rescalingOf(index, *layer.node);
    const std::optional<QuantizedNode> quantized = asQuantizedNode(*layer.node);
    const auto value = [&](const std::string& tensor) { return evaluate(model, index, tensor); };
    const Tensor stored = value(quantized ? quantized->operands[1].codes : layer.node->input(layer.weightSlot()));
    const WeightLayout layout(*layer.node, layer.op, stored.shape());
    if (!quantized) return {layout, layout.toRows(stored.convertedTo(DataType::Float32))};

    const QuantizedOperand& weights = quantized->operands[1];
    const Tensor scale = value(weights.scale.empty() ? rescaling.value_or(Rescaling()).weightScale : weights.scale);
    return {layout, dequantized(layout.toRows(stored), scale ? scale : Tensor::scalar(1), value(weights.zeroPoint), 0)};
}

std::map<std::string, const Tensor*> weightConstants(const GraphIndex& index, const Layer& layer) {
    std::map<std::string, const Tensor*> constants;
    const std::function<void(const std::string&)> collect = [&](const std::string& tensor) {
        if (index.constant(tensor) != nullptr) constants[tensor] = index.constant(tensor);
        if (index.isFixed(tensor) && index.producer(tensor) != nullptr)
            std::ranges::for_each(index.producer(tensor)->inputs, collect);
    };
    std::ranges::for_each(layer.node->inputs, collect);
    return constants;
}

void evictWeights(const GraphIndex& index, const Layer& layer) {
    for (const auto& [name, tensor] : weightConstants(index, layer)) tensor->evict();
}

} // namespace quantscope
