#include "core/tune/refit.h"

#include <algorithm>
#include <utility>

#include "core/base/parallel.h"
#include "core/model/decode.h"
#include "core/model/operators.h"
#include "core/model/tied_weights.h"
#include "core/model/weights.h"
#include "core/runtime/stepper.h"
#include "core/tune/grids.h"
#include "core/tune/patches.h"

namespace quantscope {
namespace {

/// With one format, or one for each index along axis 1. It does not clip: clipping is rare and large, and weights that
/// made up for it on one sample would be wrong on the others.
Tensor roundedTo(std::span<const Affine> formats, const Tensor& values) {
    constexpr float wholeNumbers = 0x1.8p23F; // floats of this size have no fraction
    Tensor result(DataType::Float32, values.shape());
    const size_t plane = formats.size() == 1 ? values.size() : elementCount(std::span(values.shape()).subspan(2));
    for (size_t start = 0; start < values.size(); start += plane) {
        const float step = formats[start / plane % formats.size()].scale;
        const float stepsInOne = 1 / step;
        const float* const from = &values.values<const float>()[start];
        float* const to = &result.values<float>()[start];
#pragma omp simd
        for (size_t i = 0; i < plane; ++i) to[i] = (from[i] * stepsInOne + wholeNumbers - wholeNumbers) * step;
    }
    return result;
}

class Refitter {
public:
    Refitter(const Model& model, const GraphIndex& index, const Plan& plan, std::span<const Sample> samples,
             const Target& target, const Progress& progress)
        : m_index(index),
          m_plan(plan),
          m_target(target),
          m_progress(progress),
          m_tied(tiedProducts(index)),
          m_exact(model, samples, progress),
          m_degraded(model, samples, progress) {}

    /// With the quantized model's weights, if those are given.
    void step(const Node& node, const Tensor& weights) {
        m_exact.run(node);
        m_degraded.run(
            node, weights ? std::map<std::string, Tensor>{{node.input(1), weights}} : std::map<std::string, Tensor>(),
            std::bind_front(&Refitter::asRead, this, std::cref(node)),
            std::bind_front(&Refitter::asWritten, this, std::cref(node)));
    }

    /// Adds to `all`, and returns the weights as the quantized model will have them.
    Tensor fit(const Node& product, std::map<std::string, FittedWeights>& all) const {
        const Tensor& stored = *storedWeights(m_index, product.input(1));
        const WeightLayout layout(product, product.op, stored.shape());
        const FilterShape& shape = layout.filters();
        const Tensor rows = layout.toRows(toFloat32(stored)).copy();
        std::vector<std::optional<LeastSquares>> groups = solve(product, layout, rows);
        if (groups.empty()) return {};
        FittedWeights& fitted = all[product.name];

        const Scheme scheme = m_plan.recipe.schemeFor(product.name);
        RoundColumn roundColumn;
        if (scheme.hasIntegerWeights()) {
            const auto input = m_plan.formats.find(product.input(0));
            const std::vector<float> biases =
                m_plan.placement.integerNodes.contains(&product) && input != m_plan.formats.end()
                    ? biasInInputSteps(m_index, product, shape.outChannels, input->second)
                    : std::vector<float>();
            const std::vector<WeightPair> pairs = pairsToKeepSafe(product.op, shape, scheme, m_target);
            fitted.integers = quantizeWeights(rows, shape, scheme, biases, pairs);
            roundColumn = roundingInto(fitted.integers, pairs);
        } else {
            std::vector<std::span<const float>> importance(groups.size());
            std::ranges::transform(groups, importance.begin(), [](const auto& group) { return group->importance(); });
            fitted.blocks = withBestClipping(rows, scheme.weightBlocks(), importance);
            roundColumn = roundingInto(fitted.blocks);
        }
        parallelFor(shape.groups, 1, [&](int64_t begin, int64_t end) {
            for (int64_t group = begin; group < end; ++group) {
                const int64_t first = group * shape.groupFilters();
                groups[group]->round([&](int64_t place, int64_t filter, std::span<float> values) {
                    roundColumn(place, first + filter, values);
                });
            }
        });
        return layout.fromRows(rows);
    }

private:
    [[nodiscard]] Tensor asRead(const Node& node, const std::string& name, const Tensor& value) const {
        if (const std::span<const Affine> formats = m_plan.formatsByChannel(node);
            !formats.empty() && name == node.input(0))
            return roundedTo(formats, value);
        const auto tensor = m_plan.placement.tensors.find(name);
        const bool rounds = m_plan.placement.integerNodes.contains(&node) && tensor != m_plan.placement.tensors.end() &&
                            !tensor->second.isResult;
        return rounds ? roundedTo({&m_plan.formats.at(name), 1}, value) : value;
    }

    [[nodiscard]] Tensor asWritten(const Node& node, const std::string& name, const Tensor& value) const {
        const auto tensor = m_plan.placement.tensors.find(name);
        if (tensor != m_plan.placement.tensors.end() && tensor->second.isResult && tensor->second.copyOf.empty())
            return roundedTo({&m_plan.formats.at(name), 1}, value);
        if (!isEmbedding(m_index, node) || value.type() != DataType::Float32 || value.size() == 0) return value;
        const Scheme scheme = m_plan.recipe.schemeFor(node.name);
        if (scheme.weights == WeightFormat::Float) return value;
        const Tensor rows =
            value.reshaped({static_cast<int64_t>(value.size()) / value.shape().back(), value.shape().back()});
        return dequantizeBlocks(quantizeBlocks(rows, scheme.weightBlocks())).reshaped(value.shape());
    }

    [[nodiscard]] std::vector<std::optional<LeastSquares>> solve(const Node& product, const WeightLayout& layout,
                                                                 const Tensor& rows) const {
        const FilterShape& shape = layout.filters();
        const std::vector<Tensor>& exact = m_exact.values(product.input(0));
        std::vector<Tensor> degraded = m_degraded.values(product.input(0));
        parallelFor(std::ssize(degraded), 1, [&](int64_t begin, int64_t end) {
            for (int64_t i = begin; i < end; ++i) degraded[i] = asRead(product, product.input(0), degraded[i]);
        });
        if (!std::ranges::equal(exact, degraded, {}, &Tensor::shape, &Tensor::shape)) degraded = exact;

        const PatchReader reader(product, layout.shape(), exact, std::clamp<int64_t>(6 * shape.depth(), 2048, 8192));
        // Weights that an embedding shares must stay where they are, so nothing is held back to check a move.
        const int64_t fitting = reader.positionsIn(exact.size() - (isTied(m_tied, product) ? 0 : exact.size() / 4));
        if (fitting == 0) return {};
        const int64_t groupSize = shape.groupFilters() * shape.depth();
        std::vector<std::optional<LeastSquares>> groups(shape.groups);
        parallelFor(shape.groups, 1, [&](int64_t begin, int64_t end) {
            for (int64_t group = begin; group < end; ++group) {
                groups[group].emplace(
                    Patches{reader.read(exact, shape, group), reader.read(degraded, shape, group), fitting},
                    rows.values<float>().subspan(group * groupSize, groupSize), m_progress);
            }
        });
        return groups;
    }

    const GraphIndex& m_index;
    const Plan& m_plan;
    const Target& m_target;
    const Progress& m_progress;
    TiedProducts m_tied;
    Stepper m_exact;
    Stepper m_degraded;
};

} // namespace

std::vector<const Node*> tunableProducts(const Model& model, const GraphIndex& index, const Recipe& recipe) {
    std::vector<const Node*> products;
    for (const Node& node : model.graph.nodes) {
        if (!isQuantizableProduct(index, node) || node.op == "ConvTranspose" || node.integer("transA", 0) != 0)
            continue;
        const Tensor* weights = storedWeights(index, node.input(1));
        const bool isOwn = std::ranges::all_of(index.consumers(node.input(1)), [&](const Node* reader) {
            return reader == &node || isEmbedding(index, *reader);
        });
        if (weights != nullptr && weights->size() > 0 && isOwn && (node.op == "Conv" || weights->shape().size() == 2) &&
            recipe.schemeFor(node.name).weights != WeightFormat::Float)
            products.push_back(&node);
    }
    return products;
}

std::map<std::string, FittedWeights> refit(const Model& model, const GraphIndex& index, const Plan& plan,
                                           const Dataset& data, const Target& target, const Progress& progress) {
    std::vector<Sample> samples;
    mapReduce(
        data.size(), [&](size_t i) { return data.read(i); },
        [&](size_t, Sample sample) { samples.push_back(std::move(sample)); });
    Refitter refitter(model, index, plan, std::exchange(samples, {}), target, progress);

    const std::vector<const Node*> products = tunableProducts(model, index, plan.recipe);
    std::map<std::string, FittedWeights> fitted;
    size_t done = 0;
    for (const Node* node = model.graph.nodes.data(); done < products.size(); ++node) {
        progress.report("Refitting weights", done, products.size());
        const bool isTunable = node == products[done];
        const Tensor weights = isTunable ? refitter.fit(*node, fitted) : Tensor();
        if (isTunable) ++done;
        if (done < products.size()) refitter.step(*node, weights);
    }
    return fitted;
}

} // namespace quantscope
