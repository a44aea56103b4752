#include "core/model/rewrites.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "core/model/graph_builder.h"
#include "core/model/operators.h"
#include "core/model/weights.h"

namespace quantscope {
namespace {

bool isNarrowFloat(DataType type) {
    return type == DataType::Float16 || type == DataType::BFloat16;
}

Node cast(const std::string& from, const std::string& to, DataType type) {
    return {"Cast", {from}, {to}, {{"to", static_cast<int64_t>(type)}}};
}

void renameInside(Graph& graph, const std::string& from, const std::string& to) {
    forEachGraph(graph, [&](Graph& scope) {
        for (Node& node : scope.nodes) {
            std::ranges::replace(node.inputs, from, to);
            std::ranges::replace(node.outputs, from, to);
        }
    });
}

void widen(Tensor& tensor) {
    if (isNarrowFloat(tensor.type())) tensor = tensor.convertedTo(DataType::Float32);
}

void widenInside(Graph& graph) {
    for (Node& node : graph.nodes) {
        for (auto& [key, attribute] : node.attributes) {
            if (auto* tensor = std::get_if<Tensor>(&attribute)) widen(*tensor);
            const bool namesType = key == "to" || key == "dtype" || key == "output_dtype";
            if (namesType && isNarrowFloat(static_cast<DataType>(node.integer(key, 0))))
                attribute = static_cast<int64_t>(DataType::Float32);
        }
        for (Graph& body : node.bodies) {
            for (std::vector<Value>* values : {&body.inputs, &body.outputs}) {
                for (Value& value : *values) value.type = isNarrowFloat(value.type) ? DataType::Float32 : value.type;
            }
        }
    }
    graph.inferred.clear();
}

/// Scales and shifts the product's channels as `norm` would, if everything involved is constant.
bool absorb(Node& product, const Node& norm, const GraphIndex& index, Graph& graph, NameSource& names) {
    const bool plain = product.op == "ConvTranspose" ? product.integer("group", 1) == 1 : product.op == "Gemm";
    std::vector<std::string> operands(norm.inputs.begin() + 1, norm.inputs.end());
    operands.push_back(product.input(1));
    if (!product.input(2).empty()) operands.push_back(product.input(2));
    const auto isFloatConstant = [&](const std::string& name) {
        return index.constant(name) != nullptr && index.typeOf(name) == DataType::Float32;
    };
    if (!plain || norm.outputs.size() != 1 || !std::ranges::all_of(operands, isFloatConstant)) return false;

    const Tensor& weights = *index.constant(product.input(1));
    const WeightLayout layout(product, product.op, weights.shape());
    const int64_t channels = layout.filters().outChannels;
    const auto values = [&](const std::string& name) {
        return name.empty() ? std::vector<float>(channels) : index.constant(name)->toVector<float>();
    };
    std::vector<float> bias = values(product.input(2));
    const std::array parameters{batchNormFactors(index, norm), values(norm.input(2)), values(norm.input(3))};
    const auto& [factors, shift, mean] = parameters;
    const auto fits = [&](const std::vector<float>& list) { return std::ssize(list) == channels; };
    if (!fits(bias) || !std::ranges::all_of(parameters, fits)) return false;

    const Tensor rows = layout.toRows(weights).copy();
    for (int64_t channel = 0; channel < channels; ++channel) {
        const float factor = factors[channel];
        for (float& weight : rows.values<float>().subspan(channel * layout.filters().depth(), layout.filters().depth()))
            weight *= factor;
        bias[channel] = (bias[channel] - mean[channel]) * factor + shift[channel];
    }
    product.inputs = {product.input(0), names.take(product.input(1)), names.take(norm.input(2))};
    graph.constants[product.input(1)] = layout.fromRows(rows);
    graph.constants[product.input(2)] = Tensor::of(DataType::Float32, {channels}, bias);
    return true;
}

} // namespace

std::vector<float> batchNormFactors(const GraphIndex& index, const Node& norm) {
    const Tensor* gain = index.constant(norm.input(1));
    const Tensor* variance = index.constant(norm.input(4));
    if (gain == nullptr || variance == nullptr || gain->size() != variance->size()) return {};
    std::vector<float> factors = gain->toVector<float>();
    const float epsilon = norm.attribute("epsilon", 1e-5F);
    std::ranges::transform(factors, variance->toVector<float>(), factors.begin(),
                           [=](float scale, float spread) { return scale / std::sqrt(spread + epsilon); });
    return factors;
}

void widenToFloat32(Graph& graph) {
    forEachGraph(graph, widenInside);
    // Constants stay narrow behind a Cast, which is folded unless they are large weights.
    NameSource names(graph);
    forEachGraph(graph, [&](Graph& scope) {
        std::vector<Node> casts;
        for (auto& [name, tensor] : std::exchange(scope.constants, {})) {
            const std::string stored = isNarrowFloat(tensor.type()) ? names.take(name + "_narrow") : name;
            if (stored != name) casts.push_back(cast(stored, name, DataType::Float32));
            scope.constants[stored] = std::move(tensor);
        }
        scope.nodes.insert(scope.nodes.begin(), casts.begin(), casts.end());
    });
    for (const Value& input : graph.inputs) {
        if (!isNarrowFloat(input.type)) continue;
        const std::string wide = names.take(input.name + "_float32");
        renameInside(graph, input.name, wide);
        graph.nodes.insert(graph.nodes.begin(), cast(input.name, wide, DataType::Float32));
    }
    for (const Value& output : graph.outputs) {
        if (!isNarrowFloat(output.type) || std::ranges::count(graph.inputs, output.name, &Value::name) > 0) continue;
        const std::string wide = names.take(output.name + "_float32");
        renameInside(graph, output.name, wide);
        graph.nodes.push_back(cast(wide, output.name, output.type));
    }
}

void foldRemainingBatchNorm(Graph& graph) {
    const GraphIndex index(graph);
    NameSource names(graph);
    forEachGraph(graph, [&](Graph& scope) {
        for (Node& node : scope.nodes) {
            const Node* norm = index.soleConsumer(node.outputs[0]);
            if (norm == nullptr || norm->op != "BatchNormalization" || !absorb(node, *norm, index, scope, names))
                continue;
            // The product takes over the output, which leaves the batch norm unused.
            node.outputs[0] = std::exchange(scope.nodes[norm - scope.nodes.data()].outputs[0], "");
        }
    });
    removeUnused(graph);
}

void foldGemmFactors(Graph& graph) {
    const GraphIndex index(graph);
    NameSource names(graph);
    forEachGraph(graph, [&](Graph& scope) {
        for (Node& node : scope.nodes) {
            for (const auto& [factorName, slot] : {std::pair{"alpha", 1}, std::pair{"beta", 2}}) {
                const float factor = node.attribute(factorName, 1.0F);
                const Tensor* operand = index.constant(node.input(slot));
                if (node.op != "Gemm" || factor == 1 || operand == nullptr || operand->type() != DataType::Float32)
                    continue;
                node.inputs[slot] = names.take(node.input(slot));
                const Tensor& scaled = scope.constants[node.input(slot)] = operand->copy();
                for (float& value : scaled.values<float>()) value *= factor;
                node.attributes.erase(factorName);
            }
        }
    });
}

void makeSingleScalesScalars(Graph& graph) {
    const GraphIndex index(graph);
    forEachGraph(graph, [&](Graph& scope) {
        for (auto& [name, constant] : scope.constants) {
            const auto takesAsParameter = [&, &parameter = name](const Node* reader) {
                return (reader->op == "QuantizeLinear" || reader->op == "DequantizeLinear") &&
                       reader->input(0) != parameter && reader->integer("block_size", 0) == 0;
            };
            if (constant.shape() == Shape{1} && !index.isOutput(name) &&
                std::ranges::all_of(index.consumers(name), takesAsParameter))
                constant = constant.reshaped({});
        }
    });
}

void splitDynamicProducts(Graph& graph) {
    NameSource names(graph);
    forEachGraph(graph, [&](Graph& scope) {
        for (Node& node : std::exchange(scope.nodes, {})) {
            if (node.op == "DynamicQuantizeMatMul") {
                const std::vector<std::string> input{names.take("codes"), names.take("scale"),
                                                     names.take("zero_point")};
                scope.nodes.push_back({"DynamicQuantizeLinear", {node.input(0)}, input});
                node.op = "MatMulIntegerToFloat";
                node.inputs = {input[0], node.input(1), input[1],     node.input(2),
                               input[2], node.input(3), node.input(4)};
            }
            scope.nodes.push_back(std::move(node));
        }
    });
}

void requantizeMovedWideCodes(Graph& graph) {
    const GraphIndex index(graph);
    const auto readsMovedCodes = [&](const Node* node) {
        return node->op == "DequantizeLinear" && affineOf(index, operandOf(*node), 16) &&
               !index.isFixed(node->input(0)) && index.producer(node->input(0), "QuantizeLinear") == nullptr;
    };
    if (std::ranges::none_of(index.nodes(), readsMovedCodes)) return;
    NameSource names(graph);
    graph = rewritten(graph, names, [&](const Node& original, Node node, GraphBuilder& builder) {
        for (const char* op : {"DequantizeLinear", "QuantizeLinear"}) {
            if (!readsMovedCodes(&original)) break;
            Node step{op, node.inputs, {builder.freshName(original.input(0))}, {}, builder.freshName(node.name)};
            step.domain = node.domain;
            node.inputs[0] = step.outputs[0];
            builder.add(std::move(step));
        }
        builder.add(std::move(node));
    });
}

} // namespace quantscope
