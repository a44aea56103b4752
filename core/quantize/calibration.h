#pragma once

#include <map>
#include <set>
#include <string>

#include "core/base/progress.h"
#include "core/data/samples.h"
#include "core/kernels/histogram.h"

namespace quantscope {

/// What samples showed of each activation. A tensor in a branch that no sample took has an empty histogram.
struct Calibration {
    /// 2,048 to 4,096 bins up to the largest magnitude: far more than codes, so a range can be cut to a small part.
    static constexpr int resolutionBits = 12;

    std::map<std::string, Histogram> tensors;
    size_t samples = 0;
};

/// Runs the float model over the data once, and adds those of `tensors` that the calibration lacks.
void calibrate(const Model& model, const std::set<std::string>& tensors, const Dataset& data, Calibration& calibration,
               const Progress& progress = {});

} // namespace quantscope
