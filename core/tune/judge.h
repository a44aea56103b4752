#pragma once

#include "core/base/progress.h"
#include "core/data/samples.h"
#include "core/measure/comparison.h"

namespace quantscope {

/// Scores quantized models by how close their outputs come to a float model's on a few samples, which it keeps.
class Judge {
public:
    Judge(const Model& reference, const Dataset& data, const Progress& progress);

    /// In dB, with exact sums; higher is better.
    [[nodiscard]] double score(const Model& quantized, const Progress& progress) const;

    [[nodiscard]] size_t samples() const { return m_samples.size(); }

private:
    [[nodiscard]] double meanQuality(std::span<const OutputComparison> outputs) const;

    std::vector<size_t> m_logits; ///< see Evidence
    std::vector<Sample> m_samples;
    std::vector<std::vector<Tensor>> m_expected;
};

} // namespace quantscope
