#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "core/conv/pairs.h"

namespace quantscope {

class Device;

/// What a runtime looks at when it picks a kernel for an integer layer.
struct KernelChoice {
    FilterShape shape;
    bool unsignedInput = true;
    bool signedWeights = true;
    bool isConvInteger = false;
    bool isConvolution = true;
};

/// The integer arithmetic of one runtime on one kind of processor.
struct Target {
    std::string_view name;
    std::string_view description;
    Rounding rounding;

    /// Whether pair sums are clamped to 16 bits. If not, `pairing` only tells which pairs to count.
    bool clamps;
    Pairing (*pairing)(const KernelChoice&);

    const Device* device = nullptr; ///< what computes that for us; null for the processor
};

/// The first is the default.
std::span<const Target> allTargets();

/// Throws for an unknown name.
const Target& targetNamed(std::string_view name);

} // namespace quantscope
