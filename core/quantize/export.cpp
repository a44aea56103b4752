#include "core/quantize/export.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "core/model/constants.h"
#include "core/model/operators.h"
#include "core/quantize/activation_writer.h"
#include "core/quantize/epilogue_writer.h"
#include "core/quantize/weight_writer.h"

namespace quantscope {
namespace {

class QdqWriter {
public:
    QdqWriter(const GraphIndex& index, const Plan& plan, const Calibration& calibration, const Target& target)
        : m_index(index), m_plan(plan), m_calibration(calibration), m_weights(index, plan, calibration, target) {
        for (const auto& [name, tensor] : plan.placement.tensors) {
            if (tensor.activation != nullptr) m_activated[tensor.activation->input(0)] = name;
        }
    }

    [[nodiscard]] const WeightWriter& weights() const { return m_weights; }

    void write(const Node& original, Node node, GraphBuilder& builder) {
        if (m_activated.contains(node.input(0))) return; // written with the node before it
        if (m_plan.placement.integerNodes.contains(&original)) return writeOnCodes(original, std::move(node), builder);

        const Scheme scheme = m_plan.recipe.schemeFor(node.name);
        const bool isProduct = isQuantizableProduct(m_index, original);
        const auto input = m_plan.placement.tensors.find(original.input(0));
        if (const std::span<const Affine> formats = m_plan.formatsByChannel(original); !formats.empty()) {
            node.inputs[0] = roundByChannel(builder, node.input(0), formats);
        } else if (isProduct && scheme.activations != ActivationFormat::Float) {
            roundOperands(node, scheme, builder);
        } else if (input != m_plan.placement.tensors.end() && input->second.isResult && !scheme.runsOnCodes()) {
            node.inputs[0] = shieldedFromFusion(builder, node.input(0));
        }
        if (isProduct) m_weights.rewriteProduct(node, {}, builder);
        m_epilogues.write(original, node, builder);
        if (isEmbedding(m_index, original)) m_weights.rewriteTable(node, builder);
        builder.add(std::move(node));
    }

private:
    /// ONNX Runtime fuses only within a graph, so a body gets its own quantizers for what it reads from outside.
    struct Scope {
        std::map<std::string, std::string> dequantized;
        std::map<std::string, std::pair<std::string, std::string>> parameters;
        std::vector<std::tuple<std::string, Scheme, ReducedAxis, std::string>> rounded;
    };

    void roundOperands(Node& product, const Scheme& scheme, GraphBuilder& builder) {
        auto& rounded = m_scopes[&m_index.ownerOf(*m_index.producer(product.outputs[0]))].rounded;
        for (size_t i = 0; i < 2; ++i) {
            std::string& operand = product.inputs[i];
            const ReducedAxis axis = reducedAxisOf(product, i);
            if (m_index.isFixed(operand)) continue;
            auto known = std::ranges::find_if(rounded, [&](const auto& entry) {
                return entry == std::tie(operand, scheme, axis, std::get<3>(entry));
            });
            if (known == rounded.end()) {
                const auto seen = m_calibration.tensors.find(operand);
                known =
                    rounded.emplace(known, operand, scheme, axis,
                                    roundOperand(builder, operand, scheme,
                                                 seen != m_calibration.tensors.end() ? &seen->second : nullptr, axis));
            }
            operand = std::get<3>(*known);
        }
    }

    void writeOnCodes(const Node& original, Node node, GraphBuilder& builder) {
        Scope& scope = m_scopes[&m_index.ownerOf(original)];
        if (isProduct(node.op)) {
            const auto input = m_plan.formats.find(node.input(0));
            m_weights.rewriteProduct(node, input != m_plan.formats.end() ? std::optional(input->second) : std::nullopt,
                                     builder);
        }
        for (size_t i = 0; i < dataInputCount(original); ++i) {
            const std::string& input = original.input(i);
            if (!m_plan.formats.contains(input)) continue;
            if (!scope.dequantized.contains(input))
                round(input, input, builder.freshName(input + "_dq"), scope, builder);
            node.inputs[i] = scope.dequantized[input];
        }
        // A quantized result keeps its name, which now comes out of its DequantizeLinear.
        std::vector<std::pair<std::string, std::string>> results;
        for (std::string& output : node.outputs) {
            const std::string result = m_activated.contains(output) ? m_activated[output] : output;
            if (!m_plan.formats.contains(result)) continue;
            if (result == output) output = builder.freshName(output + "_f");
            results.emplace_back(output, result);
        }
        m_epilogues.write(original, node, builder);
        builder.add(std::move(node));
        for (auto& [computed, result] : results) {
            const Node* activation = m_plan.placement.tensors.at(result).activation;
            if (activation != nullptr && !Plan::enforces(m_plan.formats.at(result), m_index, *activation)) {
                // Rounding before the clamp as well changes nothing, and lets the node before it fuse.
                Node kept = *activation;
                kept.inputs[0] = round(computed, result, builder.freshName(computed + "_dq"), scope, builder);
                kept.outputs[0] = computed = builder.freshName(result + "_f");
                builder.add(std::move(kept));
            }
            round(computed, result, result, scope, builder);
        }
    }

    /// Quantizes `from` in the format of `tensor`, and dequantizes it to `to`.
    std::string round(const std::string& from, const std::string& tensor, const std::string& to, Scope& scope,
                      GraphBuilder& builder) const {
        std::string owner = tensor;
        while (!m_plan.placement.tensors.at(owner).copyOf.empty()) owner = m_plan.placement.tensors.at(owner).copyOf;
        if (!scope.parameters.contains(owner))
            scope.parameters[owner] = builder.parameters(owner, {&m_plan.formats.at(owner), 1});
        const auto& [scale, zeroPoint] = scope.parameters[owner];
        const std::string codes = builder.apply("QuantizeLinear", {from, scale, zeroPoint}, tensor + "_q");
        builder.add({"DequantizeLinear", {codes, scale, zeroPoint}, {to}});
        return scope.dequantized[tensor] = to;
    }

    const GraphIndex& m_index;
    const Plan& m_plan;
    const Calibration& m_calibration;
    WeightWriter m_weights;
    EpilogueWriter m_epilogues{m_index, m_plan, m_weights};
    std::map<std::string, std::string>
        m_activated; ///< the input and output of each Relu or Clip that a result takes in
    std::map<const Graph*, Scope> m_scopes;
};

} // namespace

std::string describe(const std::vector<TuningStep>& steps) {
    std::string text;
    for (const auto& [name, gainDb, isKept] : steps) {
        text += text.empty() ? fmt::format("{} {:.1f} dB", name, gainDb)
                             : fmt::format(", {} {:+.1f} dB{}", name, gainDb, isKept ? "" : " (dropped)");
    }
    return text;
}

Quantized buildQdq(const Model& model, const GraphIndex& index, const Plan& plan, const Calibration& calibration,
                   const Target& target, const Progress& progress) {
    Quantized result{model};
    blaming(model.file, "cannot quantize it", [&] {
        QdqWriter writer(index, plan, calibration, target);
        NameSource names(model.graph);
        size_t done = 0;
        result.model.graph = rewritten(model.graph, names, [&](const Node& original, Node node, GraphBuilder& builder) {
            progress.report("Quantizing", done++, index.nodes().size());
            builder.spillLargeConstants(model.isVeryLarge());
            writer.write(original, std::move(node), builder);
        });
        if (const auto& widened = writer.weights().widened(); !widened.empty()) {
            int64_t channels = 0;
            for (const auto& [layer, count] : widened) channels += count;
            result.notes.push_back(
                fmt::format("The weight scale of {} channels of '{}'{} was widened so that their bias fits in 32 bits.",
                            channels, widened.begin()->first,
                            widened.size() > 1 ? fmt::format(" and {} other layers", widened.size() - 1) : ""));
        }
    });
    if (!plan.unreached.empty())
        result.notes.push_back(fmt::format("The activations of {} layers stay float, because no sample reaches them.",
                                           plan.unreached.size()));
    removeUnused(result.model.graph);
    shareEqualConstants(result.model.graph);
    forEachNode(result.model.graph,
                [&](const Node& node, const Graph&) { result.model.opsets.try_emplace(node.domain, 1); });
    return result;
}

} // namespace quantscope
