#pragma once

#include "core/base/progress.h"
#include "core/data/samples.h"
#include "core/measure/twins.h"

namespace quantscope {

/// Measures a quantized model, ours or anyone's, against a normalised float model, as it would run on a target.
/// With no data, only weights are compared. Memory does not grow with the samples, and the result does not depend
/// on the number of threads.
Comparison compare(const Model& reference, const Model& quantized, const Dataset& data, const Target& target,
                   const BlockRules& blocks = {}, const Progress& progress = {});

} // namespace quantscope
