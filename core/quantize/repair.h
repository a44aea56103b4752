#pragma once

// Removes 16-bit pair saturation from a model that is already quantized, by us or by another tool.

#include "core/base/progress.h"
#include "core/conv/target.h"
#include "core/data/samples.h"
#include "core/quantize/export.h"

namespace quantscope {

/// Changes only the channels with risky pairs, so that no input can saturate on ort-avx2 or on `target`.
/// Layers whose scheme has another pair repair are left alone.
Quantized repairForAnyInput(const Model& model, const Recipe& recipe, const Target& target,
                            const Progress& progress = {});

/// DNNLOWP's adjustment: shrinks the second weight of each pair just enough that this data does not saturate it on
/// `target`. Other data still may. It applies to the layers whose scheme asks for it.
Quantized repairForData(const Model& model, const Recipe& recipe, const Target& target, const Dataset& data,
                        const Progress& progress = {});

} // namespace quantscope
