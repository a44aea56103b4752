#include "core/quantize/scheme.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <stdexcept>

namespace quantscope {
namespace {

bool runtimeHasKernelFor(int64_t blockSize) {
    return blockSize >= 16 && blockSize <= 256 && std::has_single_bit(static_cast<uint64_t>(blockSize));
}

} // namespace

bool Scheme::hasIntegerWeights() const {
    // With no integer kernel to suit, uint8 weights are free to have a zero point for each channel.
    const bool feedsKernel = activations == ActivationFormat::UInt8 || activations == ActivationFormat::Int8 ||
                             activations == ActivationFormat::Dynamic;
    const bool isPlain = weightBits == 8 && !symmetric && !powerOfTwo && granularity != Granularity::Group;
    return granularity != Granularity::Block &&
           (weights == WeightFormat::Int8 || (weights == WeightFormat::UInt8 && (feedsKernel || !isPlain)));
}

bool Scheme::runsOnCodes() const {
    return hasIntegerWeights() && (activations == ActivationFormat::UInt8 || activations == ActivationFormat::Int8);
}

bool Scheme::needsRanges() const {
    const std::optional<BlockSpec> blocks = activationBlocks();
    return blocks ? blocks->format->scaling != Scaling::E8m0
                  : activations != ActivationFormat::Float && activations != ActivationFormat::Dynamic;
}

bool Scheme::hasPackedIntegers() const {
    const bool isFast = weights == WeightFormat::Int4 || weights == WeightFormat::UInt4 ||
                        (weights <= WeightFormat::UInt8 && activations == ActivationFormat::Dynamic);
    return isFast && granularity == Granularity::Block && runtimeHasKernelFor(blockSize);
}

double Scheme::bitsPerWeight() const {
    if (weights == WeightFormat::Float) return 32;
    const BlockSpec spec = weightBlocks();
    const double scaleBits = spec.format->scaling <= Scaling::Asymmetric ? 32 : 8;
    return spec.format->element.bits() + (spec.blockSize > 0 ? scaleBits / static_cast<double>(spec.blockSize) : 0);
}

BlockSpec Scheme::weightBlocks() const {
    return {&blockFormats.at(static_cast<size_t>(weights)), granularity == Granularity::Block ? blockSize : 0, e8m0,
            granularity == Granularity::Tensor};
}

std::optional<BlockSpec> Scheme::activationBlocks() const {
    if (activations < ActivationFormat::Fp8E4m3 || activations == ActivationFormat::Float) return std::nullopt;
    const size_t index = static_cast<size_t>(activations) - static_cast<size_t>(ActivationFormat::Fp8E4m3) +
                         static_cast<size_t>(WeightFormat::Fp8E4m3);
    const BlockFormat& format = blockFormats.at(index);
    const bool followsWeights = format.usualBlockSize > 0 && index == static_cast<size_t>(weights);
    return BlockSpec{&format, followsWeights ? blockSize : format.usualBlockSize, e8m0};
}

BlockRule Scheme::histogramBlocks() const {
    const bool hasBlocks = granularity == Granularity::Block && weights != WeightFormat::Float;
    return {hasBlocks ? blockSize : BlockRule().size,
            (weights == WeightFormat::Mxfp4 ? elements::e2m1 : elements::e4m3).largest, e8m0};
}

int64_t Scheme::lowestOpset() const {
    const bool isStandard = form == Form::Standard;
    if (isStandard && (weights == WeightFormat::Mxfp8 || weights == WeightFormat::Mxfp4)) return 24;
    if (form != Form::Runtime && (weights == WeightFormat::Nvfp4 || activations == ActivationFormat::Nvfp4)) return 23;
    const bool hasOldWeights = weights == WeightFormat::Float || hasIntegerWeights() ||
                               (form == Form::Runtime && weights <= WeightFormat::UInt8);
    return hasOldWeights && activations != ActivationFormat::Int16 && !activationBlocks() ? 13 : 21;
}

void Scheme::checkExportable() const {
    const bool tensorRtReadsInputs = activations == ActivationFormat::Float ||
                                     activations == ActivationFormat::Fp8E4m3 ||
                                     activations == ActivationFormat::Mxfp8 || activations == ActivationFormat::Nvfp4;
    if (form == Form::TensorRt && !tensorRtReadsInputs)
        throw std::runtime_error("--form tensorrt takes float, fp8-e4m3, mxfp8 or nvfp4 activations");
    if (weights == WeightFormat::Float) return;

    const BlockFormat& format = *weightBlocks().format;
    const auto refuse = [&](const std::string& cause) {
        throw std::runtime_error(fmt::format("{} weights: {}", format.name, cause));
    };
    if (form == Form::Standard && weights == WeightFormat::Nf4) refuse("ONNX has no type for them; use --form runtime");
    if (form == Form::TensorRt && weights != WeightFormat::Int4 && weights != WeightFormat::Fp8E4m3 &&
        weights != WeightFormat::Mxfp8 && weights != WeightFormat::Nvfp4) {
        refuse("--form tensorrt takes int4, fp8-e4m3, mxfp8 or nvfp4");
    }
    const bool hasScaleCodes = format.scaling == Scaling::E8m0 || format.scaling == Scaling::TwoLevel;
    if (hasScaleCodes && granularity != Granularity::Block) refuse("they come only in blocks");
    if (granularity == Granularity::Group && !hasIntegerWeights())
        refuse("only 8-bit integers can have a scale for each group");
    const bool isPacked = format.element.bits() == 4 && !hasScaleCodes && granularity == Granularity::Block;
    if (isPacked && form != Form::TensorRt && !runtimeHasKernelFor(blockSize)) {
        refuse(fmt::format("ONNX Runtime runs blocks of 16, 32, 64, 128 or 256, and not of {}", blockSize));
    }
}

} // namespace quantscope
