#pragma once

#include "core/model/channel_factors.h"
#include "core/quantize/export.h"
#include "core/tune/judge.h"

namespace quantscope {

/// What samples showed of a model, with some channel factors or none.
struct Observations {
    ChannelFactors factors;
    Calibration fitting;
    Calibration checking;
};

/// Quantizes a model with `--tune standard`: tries each step in turn, and keeps it only if the outputs come closer to
/// float on samples that it was not fitted to. It remembers its calibrations for the next recipe.
class Tuner {
public:
    /// The observations are empty, or were made on this same data.
    Tuner(const Dataset& data, Observations plain, Observations rescaled);

    /// Whether tuning has anything to change.
    static bool applies(const Model& model, const Recipe& recipe);

    struct Tuned : Quantized {
        /// The same without corrected biases and refitted weights, so that no layer makes up for another's error.
        std::function<Model()> unfitted;
    };
    Tuned quantize(const Model& model, const Recipe& recipe, const Target& target, const Progress& progress);

    [[nodiscard]] const Observations& plain() const { return m_plain; }
    [[nodiscard]] const Observations& rescaled() const { return m_rescaled; }

private:
    class Trial;

    /// With very few samples, the same ones do both jobs, and so no weights are fitted to them.
    [[nodiscard]] bool checksApart() const { return m_checking.size() != m_fitting.size(); }

    Dataset m_checking;
    Dataset m_fitting;
    std::optional<Judge> m_judge;
    Observations m_plain;
    Observations m_rescaled;
};

} // namespace quantscope
