#include "core/measure/matching.h"

#include <algorithm>
#include <map>

#include "core/kernels/statistics.h"

namespace quantscope {
namespace {

/// ONNX Runtime turns a MatMul with a bias into a Gemm, in one model and perhaps not in the other.
std::string kindOf(const Layer& layer) {
    return (layer.op == "Gemm" ? "MatMul" : layer.op) + (layer.hasWeights ? " with weights" : "");
}

/// A few rows of a layer's weights, which is enough to tell it from others of its shape.
struct Fingerprint {
    static constexpr int64_t rowsKept = 16;

    Fingerprint(const LayeredModel& side, const Layer& layer) {
        const Tensor all = readWeights(side.model, side.index, layer).rows;
        shape = all.shape();
        rows = all.part(0, DataType::Float32, {std::min(rowsKept, shape[0]), shape[1]}).copy();
    }

    /// The mean cosine of the rows, so that a factor on each channel, such as a batch norm's, does not matter.
    [[nodiscard]] double likeness(const Fingerprint& other) const {
        if (shape != other.shape) return -1;
        double sum = 0;
        for (size_t at = 0; at < rows.size(); at += shape[1]) {
            sum += std::abs(errorSums(rows.values<const float>().subspan(at, shape[1]),
                                      other.rows.values<const float>().subspan(at, shape[1]))
                                .cosine());
        }
        return sum / static_cast<double>(rows.shape()[0]);
    }

    Shape shape;
    Tensor rows;
};

class Matcher {
public:
    Matcher(const LayeredModel& reference, const LayeredModel& quantized)
        : m_reference(reference),
          m_quantized(quantized),
          m_twins(reference.layers.size()),
          m_taken(quantized.layers.size()) {}

    std::vector<std::optional<size_t>> match() {
        byName();
        byWeights();
        byPlace();
        return m_twins;
    }

private:
    void pair(size_t layer, size_t twin) {
        m_twins[layer] = twin;
        m_taken[twin] = true;
    }

    [[nodiscard]] bool arePairable(size_t layer, size_t twin) const {
        return !m_twins[layer] && !m_taken[twin] &&
               kindOf(m_reference.layers[layer]) == kindOf(m_quantized.layers[twin]);
    }

    void byName() {
        // Exporters number their nodes, so names agree by chance. They are trusted only in our own exports.
        if (!m_quantized.model.metadata.contains(recipeKey)) return;
        std::map<std::string, size_t> named;
        for (size_t twin = 0; twin < m_quantized.layers.size(); ++twin)
            named[m_quantized.layers[twin].node->name] = twin;
        for (size_t layer = 0; layer < m_twins.size(); ++layer) {
            const auto twin = named.find(m_reference.layers[layer].node->name);
            if (twin != named.end() && arePairable(layer, twin->second)) pair(layer, twin->second);
        }
    }

    void byWeights() {
        constexpr double leastLikeness = 0.7;
        for (size_t twin = 0; twin < m_taken.size(); ++twin) {
            if (!m_taken[twin] && m_quantized.layers[twin].hasWeights)
                m_twinPrints.try_emplace(twin, m_quantized, m_quantized.layers[twin]);
        }
        for (size_t layer = 0; layer < m_twins.size(); ++layer) {
            if (m_twins[layer] || !m_reference.layers[layer].hasWeights) continue;
            const Fingerprint& print =
                m_prints.try_emplace(layer, m_reference, m_reference.layers[layer]).first->second;
            std::optional<size_t> best;
            double bestLikeness = leastLikeness;
            for (const auto& [twin, twinPrint] : m_twinPrints) {
                const double likeness = arePairable(layer, twin) ? print.likeness(twinPrint) : 0;
                if (likeness > bestLikeness) std::tie(best, bestLikeness) = std::pair(twin, likeness);
            }
            if (best) pair(layer, *best);
        }
    }

    void byPlace() {
        std::multimap<std::vector<size_t>, size_t> byParents;
        for (size_t twin = 0; twin < m_taken.size(); ++twin) byParents.emplace(m_quantized.layers[twin].parents, twin);
        for (size_t layer = 0; layer < m_twins.size(); ++layer) {
            std::vector<size_t> parents;
            for (const size_t parent : m_reference.layers[layer].parents)
                parents.push_back(m_twins[parent].value_or(m_taken.size()));
            std::ranges::sort(parents);
            for (auto [candidate, end] = byParents.equal_range(parents); candidate != end; ++candidate) {
                const size_t twin = candidate->second;
                if (!arePairable(layer, twin)) continue;
                if (!m_reference.layers[layer].hasWeights || m_prints.at(layer).shape == m_twinPrints.at(twin).shape)
                    pair(layer, twin);
            }
        }
    }

    const LayeredModel& m_reference;
    const LayeredModel& m_quantized;
    std::vector<std::optional<size_t>> m_twins;
    std::vector<bool> m_taken;
    std::map<size_t, Fingerprint> m_prints;
    std::map<size_t, Fingerprint> m_twinPrints;
};

} // namespace

std::vector<std::optional<size_t>> matchLayers(const LayeredModel& reference, const LayeredModel& quantized) {
    return Matcher(reference, quantized).match();
}

} // namespace quantscope
