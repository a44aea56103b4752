#include "core/conv/target.h"

#include <algorithm>
#include <array>
#include <string>

#include "core/base/error.h"

namespace quantscope {
namespace {

Pairing onnxRuntimePairing(const KernelChoice& layer) {
    const bool depthwise = layer.isConvolution && layer.shape.isDepthwise();
    const bool paired = layer.unsignedInput && layer.signedWeights && !depthwise && !layer.isConvInteger;
    return paired ? Pairing::AcrossTaps : Pairing::None;
}

Pairing ggmlrPairing(const KernelChoice& layer) {
    return layer.unsignedInput && layer.signedWeights && layer.shape.groups == 1 ? Pairing::WithinTaps : Pairing::None;
}

// FBGEMM has only uint8 by int8 kernels, so its callers shift other codes by 128. Its depthwise kernel pairs taps.
Pairing fbgemmPairing(const KernelChoice& /*layer*/) {
    return Pairing::AcrossTaps;
}

constexpr std::array targets{
    Target{"onnx", "exact sums, float multiplier: ONNX Runtime with VNNI", Rounding::Float, false, onnxRuntimePairing},
    Target{"ort-avx2", "ONNX Runtime on x86 without VNNI", Rounding::Float, true, onnxRuntimePairing},
    Target{"ggmlr", "ggmlR's QLinearConv", Rounding::Float, true, ggmlrPairing},
    Target{"fbgemm-avx2", "FBGEMM on x86 without VNNI", Rounding::Float, true, fbgemmPairing},
    Target{"dnnlowp", "exact sums, fixed-point multiplier and shift", Rounding::FixedPoint, false, onnxRuntimePairing},
    Target{"tflite", "exact sums, gemmlowp's double rounding", Rounding::FixedTwice, false, onnxRuntimePairing},
};

} // namespace

std::span<const Target> allTargets() {
    return targets;
}

const Target& targetNamed(std::string_view name) {
    const auto* const found = std::ranges::find(targets, name, &Target::name);
    if (found == targets.end()) throw InputError("there is no target named " + std::string(name));
    return *found;
}

} // namespace quantscope
