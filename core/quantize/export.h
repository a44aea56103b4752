#pragma once

#include "core/base/progress.h"
#include "core/conv/target.h"
#include "core/quantize/plan.h"

namespace quantscope {

/// What one step of tuning did to the score. The first step is the untuned model, and its gain is its score.
struct TuningStep {
    std::string name;
    double gainDb = 0;
    bool isKept = false;
};
std::string describe(const std::vector<TuningStep>& steps);

struct Quantized {
    Model model;
    std::vector<std::string> notes; ///< what was done that the recipe did not ask for
    std::vector<TuningStep> tuning;
};

/// The model with QuantizeLinear and DequantizeLinear pairs as the plan lays them out, in the patterns that ONNX
/// Runtime fuses into integer kernels. `index` is that of `model`.
Quantized buildQdq(const Model& model, const GraphIndex& index, const Plan& plan, const Calibration& calibration,
                   const Target& target, const Progress& progress = {});

} // namespace quantscope
