#pragma once

#include "core/base/progress.h"
#include "core/conv/target.h"
#include "core/data/samples.h"
#include "core/report/report.h"

namespace quantscope {

/// Runs a model as a target would, and saves each output under its name in a .npz file, stacked as the data is.
/// The report holds only saturation, which a target with exact sums counts only if `countPairs` is set.
Report infer(const Model& model, const Dataset& data, const Target& target, bool countPairs, const Path& file,
             const Progress& progress = {});

} // namespace quantscope
