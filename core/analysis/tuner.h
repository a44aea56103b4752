#pragma once

#include "core/model/channel_factors.h"
#include "core/quantize/export.h"

namespace quantscope {

/// Quantizes a model with `--tune standard`: tries each step in turn, and keeps it only if the outputs come closer to
/// float on samples that it was not fitted to. It remembers its calibrations for the next recipe.
class Tuner {
public:
    explicit Tuner(const Dataset& data);

    /// The notes say what each step gained.
    Quantized quantize(const Model& model, const Recipe& recipe, const Target& target, const Progress& progress);

private:
    /// What samples showed of the model, with some channel factors or none.
    struct Observations {
        ChannelFactors factors;
        Calibration fitting;
        Calibration checking;
    };

    /// The model, and its score.
    std::pair<Quantized, double> tune(const Model& model, const Recipe& recipe, const Target& target,
                                      const Progress& progress);
    [[nodiscard]] double score(const Model& quantized, const Progress& progress) const;

    Dataset m_checking;
    Dataset m_fitting;
    std::vector<std::vector<Tensor>> m_expected; ///< the float outputs on the checking samples
    Observations m_plain;
    Observations m_equalised;
};

} // namespace quantscope
