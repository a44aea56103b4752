#include "core/measure/layer_meter.h"

#include <algorithm>
#include <array>
#include <numeric>

#include "core/kernels/codes.h"
#include "core/model/rewrites.h"
#include "core/runtime/geometry.h"

namespace quantscope {
namespace {

/// Value histograms are for the eye, and counting is the slowest statistic, so they take this many of each tensor.
constexpr size_t activationsPlotted = 1 << 12;
constexpr size_t weightsPlotted = 1 << 16;

DataType typeOf(const Tap& tap) {
    if (!tap.format) return DataType::Float32;
    return tap.format->codes.isSigned() ? DataType::Int8 : DataType::UInt8;
}

/// It shares no factor with the size, so it favours no channel or column.
size_t evenStep(size_t size, size_t count) {
    size_t step = size / count + 1;
    while (step > 1 && std::gcd(step, size) > 1) ++step;
    return step;
}

template <class T>
std::vector<T> evenSample(std::span<const T> values, size_t count) {
    const size_t step = evenStep(values.size(), count);
    std::vector<T> sample;
    sample.reserve(values.size() / step + 1);
    for (size_t i = 0; i < values.size(); i += step) sample.push_back(values[i]);
    return sample;
}

Tensor decoded(const Tensor& tensor, const Tap& tap) {
    if (!tap.format) return tensor;
    Tensor values(DataType::Float32, tensor.shape());
    dequantize(tensor.values<const uint8_t>(), *tap.format, values.values<float>().data());
    return values;
}

void clamp(std::span<float> values, const Extent& range) {
    const float low = range.low;
    const float high = range.high;
#pragma omp simd
    for (size_t i = 0; i < values.size(); ++i) values[i] = values[i] < low ? low : values[i] > high ? high : values[i];
}

Tensor clamped(const Tensor& tensor, const std::optional<Extent>& range) {
    if (!range || tensor.type() != DataType::Float32) return tensor;
    Tensor result = tensor.copy();
    clamp(result.values<float>(), *range);
    return result;
}

/// Nothing if the tensor is not what the tap promises, or has another shape.
ErrorSums errorAgainst(const Tensor& reference, const Tensor& candidate, const Tap& tap,
                       std::span<const float> factors = {}, const std::optional<Extent>& flatEnds = {}) {
    const auto withoutOnes = [](Shape shape) { return std::erase(shape, 1), shape; };
    const bool sameLayout =
        withoutOnes(candidate.shape()) == withoutOnes(reference.shape()) ||
        (candidate.size() == reference.size() && std::min(candidate.shape().size(), reference.shape().size()) == 2 &&
         candidate.shape().back() == reference.shape().back());
    if (candidate.type() != typeOf(tap) || !sameLayout) return {};
    const std::span<const float> expected = reference.values<const float>();
    if (!tap.format)
        return errorSums(expected, clamped(timesFactors(candidate, {factors}), flatEnds).values<const float>());
    const size_t plane = factors.empty() ? expected.size() : expected.size() / reference.shape()[0] / factors.size();
    ErrorSums sums;
    std::array<float, 2048> found; // NOLINT(*-member-init)
    for (size_t at = 0, count = 0; at < expected.size() && plane > 0; at += count) {
        count = std::min({found.size(), plane - at % plane, expected.size() - at});
        Affine format = *tap.format;
        if (!factors.empty()) format.scale *= factors[at / plane % factors.size()];
        dequantize(candidate.values<const uint8_t>().subspan(at, count), format, found.data());
        if (flatEnds) clamp(std::span(found).first(count), *flatEnds);
        sums.merge(errorSums(expected.subspan(at, count), std::span(found).first(count)));
    }
    return sums;
}

QuantizerUse useOf(const Tensor& values, const Tap& tap, bool owned) {
    QuantizerUse use{tap.format, extentOf(values.values<const float>())};
    const std::optional<Affine>& range = tap.format ? tap.format : tap.range;
    if (!range || !owned) return use;
    use.values = values.size();
    const bool inside =
        use.extent.low >= range->lowest() && use.extent.high <= range->highest() && use.extent.nonFinite == 0;
    use.clipped = inside ? 0 : countClipped(values.values<const float>(), *range);
    return use;
}

void measureWeightErrors(const Tensor& expectedRows, const Tensor& foundRows, LayerComparison& layer) {
    const std::span<const float> expected = expectedRows.values<const float>();
    const std::span<const float> found = foundRows.values<const float>();
    const size_t depth = expectedRows.shape()[1];
    for (size_t start = 0; start < found.size(); start += depth) {
        const ErrorSums row = errorSums(expected.subspan(start, depth), found.subspan(start, depth));
        layer.weights.merge(row);
        layer.weightSqnrByChannel.push_back(static_cast<float>(10 * std::log10(row.referencePower / row.errorPower)));
    }
    std::vector<float> errors = evenSample(found, activationsPlotted);
    std::ranges::transform(errors, evenSample(expected, activationsPlotted), errors.begin(), std::minus());
    layer.weightErrors.add(errors);
}

std::vector<float> channelAmax(const Tensor& output, bool channelsFirst) {
    const Shape& shape = output.shape();
    const int64_t channels = channelsFirst ? shape[1] : shape.back();
    std::span<const float> values = output.values<const float>();
    std::vector<float> planes(channelsFirst ? shape[0] * channels : 0);
    if (channelsFirst) {
        runAmax(values, std::ssize(values) / std::ssize(planes), planes.data());
        values = planes;
    }
    std::vector<float> amax(channels);
    columnAmax(values, channels, amax.data());
    return amax;
}

} // namespace

void describeWeights(const Tensor& rows, const BlockRule& rule, Histogram& values, BlockHistogram& blocks) {
    values.add(evenSample(rows.values<const float>(), weightsPlotted));
    blocks.add(rows, 1, rule);
}

LayerComparison saturationOf(const IntegerLayer& layer, const LayerTally& tally, LayerComparison known) {
    if (known.name.empty()) known = {layer.node().name, layer.node().op, true};
    known.riskyPairs = layer.riskyPairs();
    known.headroomBits = layer.headroomBits();
    known.saturatedPairs = tally.saturated.empty() ? std::nullopt : std::optional(tally.saturatedPairs());
    known.saturatedByChannel = tally.saturated;
    known.deviationSteps = tally.deviationSteps;
    return known;
}

LayerMeter::LayerMeter(const LayeredModel& reference, const Layer& layer, const QuantizedModel& quantized,
                       const Layer& twin, const IntendedChanges& changes, const BlockRule& blocks, bool withSamples)
    : m_reference(&reference),
      m_layer(&layer),
      m_twin(&twin),
      m_quantized(&quantized),
      m_integerLayer(quantized.layerNamed(twin.node->name)),
      m_blocks(blocks),
      m_atRest{layer.node->name, layer.op, asQuantizedNode(*twin.node).has_value()} {
    const ChannelFactors& factors = changes.factors;
    for (const std::string& tensor : referenceTensors())
        m_factors.push_back(factors.contains(tensor) ? Factors{factors.at(tensor)} : Factors());
    if (const auto smoothing = factors.find(inputKey(layer.node->name)); smoothing != factors.end())
        m_factors[0] = {smoothing->second, true};
    if (changes.flatEnds.contains(layer.output.tensor)) m_flatEnds = changes.flatEnds.at(layer.output.tensor);
    if (layer.hasWeights) measureWeights();
    // A Concat of codes in its own format only copies them. It has no local error, and clips nothing.
    m_onlyCopies = layer.op == "Concat" && std::ranges::all_of(twin.inputs, [&](const Tap& input) {
                       return input.format == twin.output.format;
                   });
    if (!withSamples || m_onlyCopies || layer.op == "Gather" || twin.inputs.size() != layer.inputs.size()) return;

    std::vector<Value> inputs;
    for (const Tap& input : twin.inputs) {
        if (!input.format && isByte(codeTypeOf(quantized.index(), input.tensor))) return;
        if (std::ranges::count(inputs, input.tensor, &Value::name) == 0)
            inputs.push_back({input.tensor, typeOf(input)});
    }
    if (const std::optional<Model> alone =
            extract(quantized.fused(), quantized.index(), inputs, {twin.output.tensor})) {
        m_alone.emplace(quantized.lowered(*alone), Optimisation::None);
    }
}

Tensor LayerMeter::twinWeights() const {
    LayerWeights found = readWeights(m_quantized->fused(), m_quantized->index(), *m_twin);
    if (m_layer->op == "Conv")
        found.rows = rescaledFilters(found.rows, found.layout.filters().groups, m_factors[0].values,
                                     m_factors.back().values, true);
    if (m_factors[0].areLast) found.rows = overFactors(found.rows, m_factors[0]);
    if (m_twin->batchNorm != nullptr && m_layer->batchNorm == nullptr) { // the reference has it folded in
        found.rows =
            rescaledFilters(found.rows, 1, {}, batchNormFactors(m_quantized->index(), *m_twin->batchNorm), true);
    }
    return found.rows;
}

void LayerMeter::measureWeights() {
    const LayerWeights expected = readWeights(m_reference->model, m_reference->index, *m_layer);
    const Tensor found = twinWeights();
    m_depth = expected.layout.filters().depth();
    // In the float model's terms, the weights for a channel that was enlarged would seem to be ruined.
    const auto asTwinHas = [&](const Tensor& rows) {
        if (m_factors[0].areLast) return timesFactors(rows, m_factors[0]);
        return m_layer->op == "Conv" ? rescaledFilters(rows, expected.layout.filters().groups, m_factors[0].values,
                                                       m_factors.back().values)
                                     : rows;
    };
    if (found.shape() == expected.rows.shape())
        measureWeightErrors(asTwinHas(expected.rows), asTwinHas(found), m_atRest);
    m_atRest.weightExtent = extentOf(expected.rows.values<const float>());
    describeWeights(expected.rows, m_blocks, m_atRest.weightValues.reference, m_atRest.weightBlocks.reference);
    describeWeights(found, m_blocks, m_atRest.weightValues.quantized, m_atRest.weightBlocks.quantized);
    evictWeights(m_reference->index, *m_layer);
    evictWeights(m_quantized->index(), *m_twin);
}

std::vector<std::string> LayerMeter::quantizedTensors() const {
    // Where the layer rounds its own input, the histograms should see the rounded one.
    const Tap& input = m_twin->inputs[0];
    const bool readsFloat =
        !input.format && !m_atRest.runsInIntegers && !m_quantized->index().isFixed(m_twin->node->input(0));
    return {readsFloat ? m_twin->node->input(0) : input.tensor, m_twin->output.tensor};
}

std::vector<std::string> LayerMeter::referenceTensors() const {
    std::vector<std::string> tensors;
    for (const Tap& input : m_layer->inputs) tensors.push_back(input.tensor);
    tensors.push_back(m_layer->output.tensor);
    return tensors;
}

ErrorSums LayerMeter::outputError(const Tensor& expected, const Tensor& found) const {
    return errorAgainst(expected, found, m_twin->output, m_factors.back().values, m_flatEnds);
}

void LayerMeter::addBlocks(const Tensor& input, BlockHistogram& blocks) const {
    const std::span<const int64_t> shape = input.shape();
    if (shape.empty() || input.type() != DataType::Float32) return;
    const bool channelsFirst = m_layer->op.starts_with("Conv");
    const size_t axis = channelsFirst ? 1 : m_layer->node->integer("transA", 0) != 0 ? 0 : shape.size() - 1;
    blocks.add(input, axis, m_blocks);
}

void LayerMeter::observeQuantized(std::span<const Tensor> tensors, LayerActivity& activity) const {
    const Tensor& output = tensors[1];
    if (output.type() == DataType::Float32)
        activity.outputValues.quantized.add(evenSample(output.values<const float>(), activationsPlotted));
    if (m_twin->output.format) {
        activity.outputCodes.resize(256);
        const uint8_t flip = output.type() == DataType::Int8 ? 0x80 : 0;
        for (const uint8_t code : evenSample(output.values<const uint8_t>(), activationsPlotted))
            ++activity.outputCodes[code ^ flip];
    }
    if (!isProduct(m_layer->op)) return;
    addBlocks(timesFactors(decoded(tensors[0], m_twin->inputs[0]), m_factors[0]), activity.inputBlocks.quantized);
}

void LayerMeter::observeReference(std::span<const Tensor> tensors, const Tensor& twinOutput, const RunMode& mode,
                                  bool withDetails, LayerActivity& activity) const {
    const Tensor output = clamped(tensors.back(), m_flatEnds);
    const std::span<const Tensor> inputs = tensors.first(tensors.size() - 1);
    const auto isFloat = [](const Tensor& tensor) { return tensor.type() == DataType::Float32; };
    if (output.size() == 0 || !isFloat(output)) return;

    // Errors are taken in the float model's terms, and ranges in those of the quantizer.
    const Tensor scaledOutput = overFactors(output, m_factors.back());
    activity.output.merge(m_onlyCopies ? QuantizerUse{m_twin->output.format}
                                       : useOf(scaledOutput, m_twin->output, true));
    activity.cumulative.merge(outputError(output, twinOutput));
    activity.outputValues.reference.add(evenSample(scaledOutput.values<const float>(), activationsPlotted));
    activity.inputs.resize(inputs.size());
    if (!std::ranges::all_of(inputs, isFloat)) return; // an embedding takes indices
    const std::vector<Tensor> scaledInputs = asTwinHolds(inputs);

    for (size_t i = 0; i < std::min(inputs.size(), m_twin->inputs.size()); ++i) {
        // A product's input was measured as an earlier layer's output, unless its quantizer is new.
        if (m_twin->ownsQuantizer[i] || !isProduct(m_layer->op))
            activity.inputs[i].merge(useOf(scaledInputs[i], m_twin->inputs[i], m_twin->ownsQuantizer[i]));
    }
    const Tensor alone = m_alone ? runAlone(scaledInputs, mode) : Tensor();
    const ErrorSums local = outputError(output, alone);
    activity.local.merge(local);
    if (withDetails && local.count > 0) sampleErrors(output, alone, activity);
    if (!isProduct(m_layer->op)) return;

    addBlocks(inputs[0], activity.inputBlocks.reference);
    const int64_t depth = m_layer->hasWeights  ? m_depth
                          : inputs.size() == 2 ? inputs[0].shape().back()
                                               : inputs[0].shape().end()[inputs[0].shape().size() > 1 ? -2 : -1];
    activity.products += m_layer->op == "ConvTranspose"
                             ? inputs[0].size() / inputs[0].shape()[1] * output.shape()[1] * depth
                             : output.size() * depth;
    if (m_layer->hasWeights && !output.shape().empty())
        activity.merge({.channelAmax = channelAmax(scaledOutput, m_layer->op.starts_with("Conv"))});
}

void LayerMeter::sampleErrors(const Tensor& expected, const Tensor& found, LayerActivity& activity) const {
    const Shape& shape = expected.shape();
    const std::span<const float> factors = m_factors.back().values;
    const bool channelsFirst = shape.size() > 2 && (m_layer->op.starts_with("Conv") || !factors.empty());
    const size_t channels = shape.empty() ? 1 : channelsFirst ? shape[1] : shape.back();
    const size_t plane = channelsFirst ? expected.size() / shape[0] / channels : 1;
    LayerActivity seen{.channelSignal = std::vector<float>(m_layer->hasWeights ? channels : 0)};
    seen.channelNoise = seen.channelSignal;
    std::vector<float> errors;
    const std::optional<Affine>& format = m_twin->output.format;
    for (size_t at = 0, step = evenStep(expected.size(), activationsPlotted); at < expected.size(); at += step) {
        const size_t channel = at / plane % channels;
        float value =
            format ? format->dequantize(codesOf(found)[static_cast<int64_t>(at)]) : found.values<const float>()[at];
        if (factors.size() == channels) value *= factors[channel];
        if (m_flatEnds) value = std::clamp(value, m_flatEnds->low, m_flatEnds->high);
        const float exact = expected.values<const float>()[at];
        const float error = errors.emplace_back(value - exact);
        if (!m_layer->hasWeights) continue;
        seen.channelSignal[channel] += exact * exact;
        seen.channelNoise[channel] += error * error;
    }
    seen.localErrors.add(errors);
    activity.merge(seen);
}

std::vector<Tensor> LayerMeter::asTwinHolds(std::span<const Tensor> inputs) const {
    std::vector<Tensor> scaled(inputs.size());
    std::ranges::transform(inputs, m_factors, scaled.begin(), overFactors);
    return scaled;
}

Tensor LayerMeter::runAlone(std::span<const Tensor> inputs, const RunMode& mode) const {
    std::vector<Tensor> fed;
    for (size_t i = 0; i < inputs.size(); ++i) {
        const Tap& tap = m_twin->inputs[i];
        if (std::ranges::count(std::span(m_twin->inputs).first(i), tap.tensor, &Tap::tensor) > 0) continue;
        // ONNX Runtime makes a Gemm of some products only once they are quantized, and flattens their input for it.
        Shape shape = inputs[i].shape();
        if (m_twin->op == "Gemm" && m_layer->op == "MatMul" && i == 0 && !shape.empty())
            shape = {elementCount(std::span(shape).first(shape.size() - 1)), shape.back()};
        fed.push_back(tap.format ? Tensor(typeOf(tap), shape) : inputs[i].reshaped(shape));
        if (tap.format) quantize(inputs[i].values<const float>(), *tap.format, fed.back().values<uint8_t>().data());
    }
    try {
        return m_alone ? m_alone->run(fed, [&](const HostCall& call) { m_quantized->run(call, mode); })[0] : Tensor();
    } catch (const InputError&) {
        // The optimiser moved a Reshape or Transpose across this layer in only one of the models, so the float
        // layer's input does not fit its twin. Its local error is reported as unknown.
        return {};
    }
}

Tensor LayerMeter::quantizedResult(std::span<const Tensor> tensors, const RunMode& mode) const {
    const Tensor& exact = tensors.back();
    if (m_layer->op == "Gather") return resultOfQuantizedWeights(tensors);
    const Tensor found = runAlone(asTwinHolds(tensors.first(tensors.size() - 1)), mode);
    if (outputError(exact, found).count == 0) return exact;
    return timesFactors(decoded(found, m_twin->output).reshaped(exact.shape()), m_factors.back());
}

Tensor LayerMeter::resultOfQuantizedWeights(std::span<const Tensor> tensors) const {
    const auto& [model, index, layers] = *m_reference;
    const std::string& weights = m_layer->node->input(m_layer->weightSlot());
    const WeightLayout layout = readWeights(model, index, *m_layer).layout;
    const std::array fed{tensors[0], layout.fromRows(twinWeights())};
    const std::optional<Model> part =
        extract(model, index, {{m_layer->inputs[0].tensor, fed[0].type()}, {weights, DataType::Float32}},
                {m_layer->output.tensor});
    return part ? Session(*part, Optimisation::None).run(fed)[0] : tensors.back();
}

} // namespace quantscope
