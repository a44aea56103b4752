#include "core/quantize/export.h"

#include <algorithm>
#include <deque>
#include <utility>

#include "core/quantize/weight_writer.h"

namespace quantscope {
namespace {

class QdqWriter {
public:
    QdqWriter(const Model& model, const GraphIndex& index, const Plan& plan, const Target& target,
              const Progress& progress, std::vector<std::string>& notes)
        : m_index(index), m_plan(plan), m_progress(progress), m_names(model.graph), m_weights(index, target, notes) {
        for (const auto& [name, tensor] : plan.placement.tensors) {
            if (tensor.activation != nullptr) m_activated[tensor.activation->input(0)] = name;
        }
    }

    Graph rewrite(const Graph& original) {
        Graph graph = original;
        graph.nodes.clear();
        graph.inferred.clear();
        Scope& scope = m_scopes.emplace_back(Scope{GraphBuilder(graph, m_names)});
        for (const Node& node : original.nodes) {
            m_progress.report("Quantizing", m_done++, m_index.nodes().size());
            if (node.inputs.empty() || !m_activated.contains(node.input(0))) write(node, scope);
        }
        return graph;
    }

private:
    /// ONNX Runtime fuses only within a graph, so a body gets its own quantizers for what it reads from outside.
    struct Scope {
        GraphBuilder builder;
        std::map<std::string, std::string> rounded; ///< for a tensor, its DequantizeLinear's output
        std::map<std::string, std::pair<std::string, std::string>> parameters;
    };

    void write(const Node& original, Scope& scope) {
        Node node = original;
        std::ranges::transform(original.bodies, node.bodies.begin(), [&](const Graph& body) { return rewrite(body); });
        const bool isInteger = m_plan.placement.integerNodes.contains(&original);
        if (isQuantizableProduct(m_index, original)) {
            const auto input = isInteger ? m_plan.formats.find(node.input(0)) : m_plan.formats.end();
            m_weights.rewrite(node, m_plan.recipe.schemeFor(node.name),
                              input != m_plan.formats.end() ? std::optional(input->second) : std::nullopt,
                              scope.builder);
        }
        if (!isInteger) {
            // ONNX Runtime quantizes a float node between two quantizers on its own, unless something stands between.
            const auto input = m_plan.placement.tensors.find(original.input(0));
            const bool followsCodes = input != m_plan.placement.tensors.end() && input->second.isResult;
            if (followsCodes && !m_plan.recipe.schemeFor(node.name).isStatic())
                node.inputs[0] = scope.builder.apply("Sum", {node.input(0)}, node.input(0) + "_kept");
            return scope.builder.add(std::move(node));
        }

        for (size_t i = 0; i < dataInputCount(original); ++i) {
            const std::string& input = original.input(i);
            if (!m_plan.formats.contains(input)) continue;
            if (!scope.rounded.contains(input)) round(input, input, scope.builder.freshName(input + "_dq"), scope);
            node.inputs[i] = scope.rounded[input];
        }
        // A quantized result keeps its name, which now comes out of its DequantizeLinear.
        std::vector<std::pair<std::string, std::string>> results;
        for (std::string& output : node.outputs) {
            const std::string result = m_activated.contains(output) ? m_activated[output] : output;
            if (!m_plan.formats.contains(result)) continue;
            if (result == output) output = scope.builder.freshName(output + "_f");
            results.emplace_back(output, result);
        }
        scope.builder.add(std::move(node));
        for (auto& [computed, result] : results) {
            const Node* activation = m_plan.placement.tensors.at(result).activation;
            if (activation != nullptr && !Plan::enforces(m_plan.formats.at(result), m_index, *activation)) {
                // Rounding before the clamp as well changes nothing, and lets the node before it fuse.
                Node kept = *activation;
                kept.inputs[0] = round(computed, result, scope.builder.freshName(computed + "_dq"), scope);
                kept.outputs[0] = computed = scope.builder.freshName(result + "_f");
                scope.builder.add(std::move(kept));
            }
            round(computed, result, result, scope);
        }
    }

    /// Quantizes `from` in the format of `tensor`, and dequantizes it to `to`.
    std::string round(const std::string& from, const std::string& tensor, const std::string& to, Scope& scope) const {
        std::string owner = tensor;
        while (!m_plan.placement.tensors.at(owner).copyOf.empty()) owner = m_plan.placement.tensors.at(owner).copyOf;
        if (!scope.parameters.contains(owner))
            scope.parameters[owner] = scope.builder.parameters(owner, {&m_plan.formats.at(owner), 1});
        const auto& [scale, zeroPoint] = scope.parameters[owner];
        const std::string codes = scope.builder.apply("QuantizeLinear", {from, scale, zeroPoint}, tensor + "_q");
        scope.builder.add({"DequantizeLinear", {codes, scale, zeroPoint}, {to}});
        return scope.rounded[tensor] = to;
    }

    const GraphIndex& m_index;
    const Plan& m_plan;
    const Progress& m_progress;
    NameSource m_names;
    WeightWriter m_weights;
    std::map<std::string, std::string>
        m_activated; ///< the input and output of each Relu or Clip that a result takes in
    std::deque<Scope> m_scopes;
    size_t m_done = 0;
};

} // namespace

Quantized buildQdq(const Model& model, const GraphIndex& index, const Plan& plan, const Target& target,
                   const Progress& progress) {
    Quantized result{model};
    result.model.graph = blaming(model.file, "cannot quantize it", [&] {
        return QdqWriter(model, index, plan, target, progress, result.notes).rewrite(model.graph);
    });
    removeUnused(result.model.graph);
    return result;
}

} // namespace quantscope
