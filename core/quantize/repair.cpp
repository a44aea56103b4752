#include "core/quantize/repair.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <utility>

#include "core/base/parallel.h"
#include "core/conv/reference.h"
#include "core/model/weights.h"
#include "core/quantize/integer_weights.h"
#include "core/runtime/quantized_model.h"

namespace quantscope {
namespace {

/// Where the file keeps the constants of a product on 8-bit weights, in either style.
struct StoredProduct {
    const Node* node;
    std::string floatOp;
    QuantizedOperand weights;
    QuantizedOperand bias; ///< with a scale only in the QDQ style
};

std::vector<StoredProduct> storedProducts(const GraphIndex& index) {
    std::vector<StoredProduct> products;
    for (const Node* node : index.nodes()) {
        StoredProduct product{node, node->op};
        if (const std::optional<QuantizedNode> quantized = asQuantizedNode(*node);
            quantized && isProduct(quantized->floatOp)) {
            product = {node, quantized->floatOp, quantized->operands[1], {quantized->bias}};
        } else if (node->op == "DynamicQuantizeMatMul") {
            product = {node, "MatMul", {node->input(1), node->input(2), node->input(3)}};
        } else if (isProduct(node->op) && node->op != "ConvTranspose" &&
                   index.producer(node->input(0), "DequantizeLinear") != nullptr) {
            if (const Node* weights = index.producer(node->input(1), "DequantizeLinear"))
                product.weights = operandOf(*weights);
            if (const Node* bias = index.producer(node->input(2), "DequantizeLinear")) product.bias = operandOf(*bias);
        }
        const Tensor* codes = index.constant(product.weights.codes);
        if (codes != nullptr && isByte(codes->type()) && codes->size() > 0) products.push_back(product);
    }
    return products;
}

void replaceConstant(Graph& graph, const std::string& name, const Tensor& value) {
    forEachGraph(graph, [&](Graph& scope) {
        if (scope.constants.contains(name)) scope.constants[name] = value;
    });
}

/// A scale can change only if nothing else depends on it, or on the codes that change with it.
bool canRescale(const GraphIndex& index, const StoredProduct& product, int64_t channels) {
    const auto isPrivate = [&](const std::string& name) {
        if (index.constant(name) == nullptr || index.consumers(name).size() != 1) return false;
        const Node* reader = index.consumers(name)[0];
        return reader == product.node || index.consumers(reader->outputs[0]).size() == 1;
    };
    if (!isPrivate(product.weights.scale) || !isPrivate(product.weights.codes) ||
        index.typeOf(product.weights.scale) != DataType::Float32)
        return false;
    if (index.typeOf(product.bias.codes) != DataType::Int32) return true;
    const bool scalesAgree = product.bias.scale.empty() ||
                             (isPrivate(product.bias.scale) && index.constant(product.bias.scale)->size() ==
                                                                   index.constant(product.weights.scale)->size());
    return scalesAgree && isPrivate(product.bias.codes) &&
           std::cmp_equal(index.constant(product.bias.codes)->size(), channels);
}

/// Multiplies a constant by each channel's factor, or divides it by that.
void rescale(Graph& graph, const GraphIndex& index, const std::string& name, const std::vector<double>& factors,
             bool divide) {
    const Tensor* constant = index.constant(name);
    if (constant == nullptr || (divide && constant->type() != DataType::Int32)) return;
    std::vector<double> values = constant->toVector<double>();
    for (int64_t i = 0; i < std::ssize(values); ++i)
        values[i] = divide ? std::nearbyint(values[i] / forChannel(factors, i)) : values[i] * forChannel(factors, i);
    replaceConstant(graph, name,
                    Tensor::of(DataType::Float64, constant->shape(), values).convertedTo(constant->type()));
}

/// Returns how many channels changed.
int64_t repair(Graph& graph, const GraphIndex& index, const StoredProduct& product, const Target& target) {
    const Tensor& stored = *index.constant(product.weights.codes);
    const WeightLayout layout(*product.node, product.floatOp, stored.shape());
    const FilterShape& shape = layout.filters();
    const bool isSigned = stored.type() == DataType::Int8;
    const KernelChoice choice{shape, true, isSigned, product.node->op == "ConvInteger", product.floatOp == "Conv"};
    const std::vector<WeightPair> pairs = pairsToKeepSafe(choice, target);

    const bool rescales = canRescale(index, product, shape.outChannels);
    const bool sharesScale = rescales && index.constant(product.weights.scale)->size() == 1;
    const int64_t length = (sharesScale ? shape.outChannels : 1) * shape.depth();
    const Tensor* zero = index.constant(product.weights.zeroPoint);
    const std::vector<int64_t> zeroPoints = zero != nullptr ? zero->toVector<int64_t>() : std::vector<int64_t>{0};
    const Tensor before = layout.toRows(stored);
    const Tensor values = dequantized(before, Tensor::scalar(1), zero != nullptr ? *zero : Tensor(), 0);
    const Tensor after(stored.type(), before.shape());

    std::vector<double> factors(before.size() / length);
    for (int64_t i = 0; i < std::ssize(factors); ++i) {
        const Affine format{1, forChannel(zeroPoints, i), CodeRange::ofBits(8, isSigned)};
        factors[i] = roundSafely(values.values<const float>().subspan(i * length, length), shape.depth(), format, pairs,
                                 rescales, true, &after.values<uint8_t>()[i * length])
                         .scale;
    }
    int64_t changed = 0;
    for (size_t at = 0; at < before.size(); at += shape.depth()) {
        changed += std::ranges::equal(before.values<const uint8_t>().subspan(at, shape.depth()),
                                      after.values<const uint8_t>().subspan(at, shape.depth()))
                       ? 0
                       : 1;
    }
    if (changed == 0) return 0;
    replaceConstant(graph, product.weights.codes, layout.fromRows(after));
    if (!rescales) return changed;
    rescale(graph, index, product.weights.scale, factors, false);
    rescale(graph, index, product.bias.scale, factors, false);
    rescale(graph, index, product.bias.codes, factors, true);
    return changed;
}

/// New values, as signed codes, for some places in a layer's rows.
using Shrunk = std::map<int64_t, int32_t>;

void keepSmaller(Shrunk& shrunk, int64_t place, int32_t weight) {
    int32_t& kept = shrunk.try_emplace(place, weight).first->second;
    if (std::abs(weight) < std::abs(kept)) kept = weight;
}

void shrinkFor(const Activations& input, const IntegerLayer& layer, const LayerTally& tally, Shrunk& shrunk) {
    const Filters& filters = *layer.filters();
    const FilterShape& shape = filters.shape;
    const std::vector<WeightPair> pairs = pairsOf(shape, std::array{layer.pairing()});
    for (int64_t filter = 0; filter < shape.outChannels; ++filter) {
        if (tally.saturated[filter] == 0) continue;
        const auto weightAt = [&](int32_t place) {
            return filters.codes[filter * shape.depth() + place] - (filters.codes.isSigned ? 0 : 128);
        };
        for (const auto& [first, second] : pairs) {
            int32_t weight = weightAt(second);
            for (int64_t i = 0; i < input.batch * input.outputPixels() && isRisky(weightAt(first), weight); ++i) {
                const auto inputAt = [&](int32_t place) {
                    return reference::inputAt(input, shape, i / input.outputPixels(), filter / shape.groupFilters(),
                                              i % input.outputPixels(), place) +
                           (input.codes.isSigned ? 128 : 0);
                };
                weight = shrinkToFit(inputAt(first), weightAt(first), inputAt(second), weight);
            }
            if (weight != weightAt(second)) keepSmaller(shrunk, filter * shape.depth() + second, weight);
        }
    }
}

/// One pass over the data. Returns, by the name of the stored weights, what must shrink.
std::map<std::string, Shrunk> findShrinks(const Model& model, const Target& target, const Dataset& data,
                                          const Progress& progress) {
    const QuantizedModel quantized(model, target, true);
    const Session session(quantized.lowered(quantized.fused()), Optimisation::Quick);
    std::map<std::string, Shrunk> all;
    mapReduce(
        data.size(),
        [&](size_t index) {
            std::map<std::string, Shrunk> found;
            const RunMode mode{.onSaturation = [&](size_t id, const Activations& input, const LayerTally& tally) {
                const IntegerLayer& layer = quantized.layers()[id];
                if (layer.filters() != nullptr) shrinkFor(input, layer, tally, found[layer.weightsName()]);
            }};
            session.run(data.read(index),
                        [&](const HostCall& call) { progress.checkpoint(), quantized.run(call, mode); });
            return found;
        },
        [&](size_t index, const std::map<std::string, Shrunk>& found) {
            for (const auto& [name, shrunk] : found) {
                for (const auto& [place, weight] : shrunk) keepSmaller(all[name], place, weight);
            }
            progress.report("Adjusting weights", index + 1, data.size());
        });
    return all;
}

} // namespace

Quantized repairForAnyInput(const Model& model, const Recipe& recipe, const Target& target, const Progress& progress) {
    progress.report("Repairing");
    Quantized result{model};
    const GraphIndex index(result.model.graph);
    int64_t channels = 0;
    int64_t layers = 0;
    for (const StoredProduct& product : storedProducts(index)) {
        progress.checkpoint();
        if (recipe.schemeFor(product.node->name).pairRepair != PairRepair::Always) continue;
        const int64_t changed = blaming(model.file, "'" + product.node->name + "'",
                                        [&] { return repair(result.model.graph, index, product, target); });
        channels += changed;
        layers += changed > 0 ? 1 : 0;
    }
    result.notes.push_back(fmt::format("Repaired {} channels in {} layers, so that no input saturates their pair sums.",
                                       channels, layers));
    return result;
}

Quantized repairForData(const Model& model, const Recipe& recipe, const Target& target, const Dataset& data,
                        const Progress& progress) {
    // An adjusted layer changes what the later ones see, so passes repeat until one finds nothing. Weights only shrink.
    constexpr int mostPasses = 30;
    Quantized result{model};
    const GraphIndex index(result.model.graph);
    std::set<std::pair<std::string, int64_t>> adjusted;
    bool changed = true;
    for (int pass = 0; changed && pass < mostPasses; ++pass) {
        changed = false;
        std::map<std::string, Shrunk> shrinks = findShrinks(result.model, target, data, progress);
        for (const StoredProduct& product : storedProducts(index)) {
            const std::string& name = product.weights.codes;
            if (!shrinks.contains(name) || recipe.schemeFor(product.node->name).pairRepair != PairRepair::Data)
                continue;
            const WeightLayout layout(*product.node, product.floatOp, index.constant(name)->shape());
            const Tensor rows = layout.toRows(*index.constant(name)).copy();
            for (const auto& [place, weight] : shrinks[name]) {
                rows.values<uint8_t>()[place] =
                    static_cast<uint8_t>(weight + (rows.type() == DataType::Int8 ? 0 : 128));
                adjusted.emplace(name, place);
            }
            replaceConstant(result.model.graph, name, layout.fromRows(rows));
            changed = true;
        }
    }
    result.notes.push_back(
        fmt::format("Shrank {} weights that saturated on this data. Other data may still saturate.", adjusted.size()));
    return result;
}

} // namespace quantscope
