#include "core/quantize/weight_writer.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <utility>

#include "core/kernels/codes.h"
#include "core/kernels/statistics.h"
#include "core/model/weights.h"
#include "core/quantize/integer_weights.h"
#include "core/quantize/ranges.h"

namespace quantscope {
namespace {

Extent finiteExtent(const Tensor& constant, const std::string& name, const Node& product) {
    const Extent extent = extentOf(constant.values<const float>());
    if (extent.nonFinite == 0) return extent;
    throw std::runtime_error(
        fmt::format("'{}' of the layer '{}' holds {} NaN or infinite values; repair it, or keep the layer in float",
                    name, product.name, extent.nonFinite));
}

/// The bias as one value for each channel, if it is that, divided by the input's scale.
std::vector<float> biasInInputSteps(const GraphIndex& index, const Node& product, int64_t channels,
                                    const Affine& input) {
    const Tensor* bias = index.constant(product.input(2));
    if (bias == nullptr ||
        !(bias->size() == 1 || (std::cmp_equal(bias->size(), channels) && bias->shape().back() == channels)))
        return {};
    finiteExtent(*bias, product.input(2), product);
    std::vector<float> values = bias->toVector<float>();
    values.resize(channels, values[0]);
    for (float& value : values) value /= input.scale;
    return values;
}

} // namespace

void WeightWriter::rewrite(Node& product, const Scheme& scheme, const std::optional<Affine>& input,
                           GraphBuilder& builder) {
    if (scheme.weights == WeightFormat::Float) return;
    // Integer kernels take their first operand in an activation's format, even where it is the constant one.
    if (const Tensor* first = m_index.constant(product.input(0))) {
        const Extent extent = finiteExtent(*first, product.input(0), product);
        const Affine format = formatFor(extent.low, extent.high, scheme);
        const Tensor codes(format.codes.isSigned() ? DataType::Int8 : DataType::UInt8, first->shape());
        quantize(first->values<const float>(), format, codes.values<uint8_t>().data());
        product.inputs[0] = store(product.input(0), {&builder, codes, {format}, 0}, builder);
    }
    const Tensor* weights = m_index.constant(product.input(1));
    if (weights == nullptr || weights->size() == 0) return;
    finiteExtent(*weights, product.input(1), product);

    const WeightLayout layout(product, product.op, weights->shape());
    const FilterShape& shape = layout.filters();
    // The channels of a grouped ConvTranspose are not one axis of its weights, so its bias stays float.
    const bool hasIntegerBias = input && (product.op != "ConvTranspose" || product.integer("group", 1) == 1);
    const std::vector<float> biases =
        hasIntegerBias ? biasInInputSteps(m_index, product, shape.outChannels, *input) : std::vector<float>();

    // ONNX Runtime turns int8 activations into uint8 on x86, and has no integer ConvTranspose.
    const KernelChoice choice{shape, true, scheme.weights == WeightFormat::Int8, false, product.op == "Conv"};
    const std::array pairings{targetNamed("ort-avx2").pairing(choice), m_target.pairing(choice)};
    const bool repairs = scheme.pairRepair == PairRepair::Always && scheme.activations != ActivationFormat::Float &&
                         product.op != "ConvTranspose";
    Scheme storable = scheme;
    if (product.op == "MatMul" && weights->shape().size() > 2)
        storable.granularity = Granularity::Tensor; // all that ONNX Runtime runs
    const IntegerWeights result = quantizeWeights(layout.toRows(*weights), shape, storable, biases,
                                                  repairs ? pairsOf(shape, pairings) : std::vector<WeightPair>());
    if (result.widenedForBias > 0) {
        m_notes.push_back(
            fmt::format("The weight scale of {} channels of '{}' was widened so that their bias fits in 32 bits.",
                        result.widenedForBias, product.name));
    }
    product.inputs[1] = store(product.input(1),
                              {&builder, layout.fromRows(result.codes), result.formats, layout.channelAxis()}, builder);
    if (biases.empty()) return;

    std::vector<int32_t> codes(biases.size());
    std::vector<float> scales(result.formats.size());
    for (int64_t channel = 0; channel < shape.outChannels; ++channel) {
        codes[channel] = static_cast<int32_t>(
            std::llrint(static_cast<double>(biases[channel]) / forChannel(result.formats, channel).scale));
    }
    std::ranges::transform(result.formats, scales.begin(),
                           [&](const Affine& format) { return input->scale * format.scale; });
    const std::string bias = product.input(2);
    product.inputs[2] = builder.apply(
        "DequantizeLinear",
        {builder.constant(bias + "_q", Tensor::of(DataType::Int32, {shape.outChannels}, codes)),
         builder.constant(bias + "_s", Tensor::of(DataType::Float32,
                                                  scales.size() == 1 ? Shape() : Shape{shape.outChannels}, scales))},
        bias + "_dq", {{"axis", int64_t{0}}});
}

std::string WeightWriter::store(const std::string& original, Stored wanted, GraphBuilder& builder) {
    for (auto [entry, end] = m_stored.equal_range(original); entry != end; ++entry) {
        const Stored& stored = entry->second;
        if (stored.builder == wanted.builder && stored.axis == wanted.axis && stored.formats == wanted.formats &&
            std::ranges::equal(stored.codes.values<const uint8_t>(), wanted.codes.values<const uint8_t>())) {
            return stored.dequantized;
        }
    }
    const auto [scale, zeroPoint] = builder.parameters(original, wanted.formats);
    GraphBuilder::Attributes attributes;
    if (wanted.formats.size() > 1) attributes["axis"] = wanted.axis;
    wanted.dequantized =
        builder.apply("DequantizeLinear", {builder.constant(original + "_q", wanted.codes), scale, zeroPoint},
                      original + "_dq", attributes);
    return m_stored.emplace(original, std::move(wanted))->second.dequantized;
}

} // namespace quantscope
