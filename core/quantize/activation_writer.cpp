#include "core/quantize/activation_writer.h"

#include "core/quantize/ranges.h"

namespace quantscope {
namespace {

std::string tensorRtRounding(GraphBuilder& builder, const std::string& tensor, const BlockSpec& spec, float tensorScale,
                             ReducedAxis axis) {
    const GraphBuilder::Attributes blocks{{"axis", int64_t{axis == ReducedAxis::Last         ? -1
                                                           : axis == ReducedAxis::SecondLast ? -2
                                                                                             : 1}},
                                          {"block_size", spec.blockSize}};
    const auto with = [&](const char* key, DataType type) {
        GraphBuilder::Attributes attributes = blocks;
        attributes[key] = static_cast<int64_t>(type);
        return attributes;
    };
    const std::vector<std::string> parts{builder.freshName(tensor + "_q"), builder.freshName(tensor + "_s")};
    if (spec.format->scaling == Scaling::E8m0) {
        std::string result = builder.freshName(tensor + "_dq");
        builder.add(
            {"TRT_MXFP8DynamicQuantize", {tensor}, parts, with("output_dtype", DataType::Float8E4M3), "", "trt"});
        builder.add({"TRT_MXFP8DequantizeLinear", parts, {result}, with("output_dtype", DataType::Float32), "", "trt"});
        return result;
    }
    const std::string scale = builder.scalar(tensorScale);
    builder.add(
        {"TRT_FP4DynamicQuantize", {tensor, scale}, parts, with("scale_type", DataType::Float8E4M3), "", "trt"});
    return builder.apply("DequantizeLinear", {parts[0], builder.apply("DequantizeLinear", {parts[1], scale}, tensor)},
                         tensor + "_dq", blocks);
}

std::string quantizerPair(GraphBuilder& builder, const std::string& tensor, const std::string& scale,
                          const std::string& zeroPoint) {
    const std::string codes = builder.apply("QuantizeLinear", {tensor, scale, zeroPoint}, tensor + "_q");
    return builder.apply("DequantizeLinear", {codes, scale, zeroPoint}, tensor + "_dq");
}

} // namespace

std::string roundOperand(GraphBuilder& builder, const std::string& tensor, const Scheme& scheme, const Histogram* seen,
                         ReducedAxis axis) {
    if (scheme.activations == ActivationFormat::Dynamic) {
        const std::vector<std::string> parts{builder.freshName(tensor + "_q"), builder.freshName(tensor + "_s"),
                                             builder.freshName(tensor + "_z")};
        builder.add({"DynamicQuantizeLinear", {tensor}, parts});
        return builder.apply("DequantizeLinear", parts, tensor + "_dq");
    }
    if (scheme.needsRanges() && (seen == nullptr || seen->extent().isEmpty())) return tensor; // no sample came this way

    const std::optional<BlockSpec> spec = scheme.activationBlocks();
    if (!spec) {
        const Affine format = chooseFormat(*seen, scheme);
        const auto [scale, zeroPoint] = builder.parameters(tensor, {&format, 1});
        return shieldedFromFusion(builder, quantizerPair(builder, tensor, scale, zeroPoint));
    }
    float scale = 1;
    if (scheme.needsRanges()) {
        const float amax = std::max({-seen->extent().low, seen->extent().high, 1e-20F});
        scale = amax / spec->format->element.largest / (spec->blockSize > 0 ? elements::e4m3.largest : 1);
    }
    if (scheme.form != Form::Runtime && spec->blockSize == 0) {
        return quantizerPair(builder, tensor, builder.scalar(scale),
                             builder.shared("zero", Tensor::of<uint8_t>(spec->format->element.type, {}, {0})));
    }
    return (scheme.form == Form::TensorRt ? tensorRtRounding : addRounding)(builder, tensor, *spec, scale, axis);
}

std::string roundByChannel(GraphBuilder& builder, const std::string& tensor, std::span<const Affine> formats) {
    const auto [scale, zeroPoint] = builder.parameters(tensor, formats);
    // ONNX Runtime would fuse the quantizer into the node before it, whose integer kernel has one scale.
    return quantizerPair(builder, shieldedFromFusion(builder, tensor), scale, zeroPoint);
}

std::string shieldedFromFusion(GraphBuilder& builder, const std::string& tensor) {
    return builder.apply("Sum", {tensor}, tensor + "_kept");
}

} // namespace quantscope
