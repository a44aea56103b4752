#include "core/quantize/weight_writer.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "core/kernels/codes.h"
#include "core/kernels/nibbles.h"
#include "core/kernels/statistics.h"
#include "core/model/decode.h"
#include "core/model/operators.h"
#include "core/quantize/bias_correction.h"
#include "core/quantize/block_writer.h"
#include "core/quantize/integer_weights.h"

namespace quantscope {
namespace {

std::string dequantizer(GraphBuilder& builder, const std::string& name, const Tensor& codes,
                        const std::vector<Affine>& formats, int64_t axis) {
    const auto [scale, zeroPoint] = builder.parameters(name, formats);
    GraphBuilder::Attributes attributes;
    if (formats.size() > 1) attributes["axis"] = axis;
    return builder.apply("DequantizeLinear", {builder.constant(name + "_q", codes), scale, zeroPoint}, name + "_dq",
                         attributes);
}

std::string asFloat(GraphBuilder& builder, const std::string& codes) {
    return builder.apply("Cast", {codes}, codes, {{"to", static_cast<int64_t>(DataType::Float32)}});
}

/// The value of a DequantizeLinear of a matrix, by operators that a runtime folds.
std::string foldable(GraphBuilder& builder, const Node& dequantizer) {
    const std::string& name = dequantizer.outputs[0];
    const auto parameter = [&](size_t slot) {
        const std::string values = asFloat(builder, dequantizer.input(slot));
        return dequantizer.integer("axis", 1) == 0 ? builder.apply("Reshape", {values, builder.integers({-1, 1})}, name)
                                                   : values;
    };
    return builder.apply(
        "Mul", {builder.apply("Sub", {asFloat(builder, dequantizer.input(0)), parameter(2)}, name), parameter(1)},
        name);
}

/// Decodes only the rows that are looked up, so a runtime never holds the table in float.
Node lookUpOfCodes(GraphBuilder& builder, Node gather, const std::string& codes, const std::string& rowScales,
                   int64_t rowCount) {
    const std::string column = builder.apply("Reshape", {rowScales, builder.integers({rowCount, 1})}, rowScales);
    const std::string scales = builder.apply("Gather", {column, gather.input(1)}, rowScales);
    const std::string rows = builder.freshName(gather.outputs[0] + "_q");
    const std::vector<std::string> outputs = std::exchange(gather.outputs, {rows});
    gather.inputs[0] = codes;
    builder.add(std::move(gather));
    return {"Mul", {asFloat(builder, rows), scales}, outputs};
}

std::string integerBias(GraphBuilder& builder, const std::string& name, const std::vector<float>& inInputSteps,
                        const std::vector<Affine>& weights, float inputScale) {
    std::vector<int32_t> codes(inInputSteps.size());
    std::vector<float> scales(weights.size());
    for (int64_t channel = 0; channel < std::ssize(codes); ++channel) {
        const double code = static_cast<double>(inInputSteps[channel]) / forChannel(weights, channel).scale;
        codes[channel] = static_cast<int32_t>(std::llrint(std::clamp(code, -0x1.4p30, 0x1.4p30)));
    }
    std::ranges::transform(weights, scales.begin(), [&](const Affine& format) { return inputScale * format.scale; });
    const Shape shape{std::ssize(codes)};
    return builder.apply(
        "DequantizeLinear",
        {builder.constant(name + "_q", Tensor::of(DataType::Int32, shape, codes)),
         builder.constant(name + "_s", Tensor::of(DataType::Float32, scales.size() == 1 ? Shape() : shape, scales))},
        name + "_dq", {{"axis", int64_t{0}}});
}

} // namespace

WeightWriter::WeightWriter(const GraphIndex& index, const Plan& plan, const Calibration& calibration,
                           const Target& target)
    : m_index(index), m_plan(plan), m_calibration(calibration), m_target(target), m_tiedProducts(tiedProducts(index)) {}

const FittedWeights* WeightWriter::fittedTo(const Node& layer) const {
    const auto fitted = m_plan.fitted.find(layer.name);
    return fitted != m_plan.fitted.end() ? &fitted->second : nullptr;
}

bool WeightWriter::isPackable(const std::string& table, const Scheme& scheme) const {
    const Shape& shape = storedWeights(m_index, table)->shape();
    if (!scheme.hasPackedIntegers()) return false;
    const int64_t blocksInByte = 8 / scheme.weightBlocks().format->element.bits(); // of zero points
    if (shape[1] % (blocksInByte * scheme.blockSize) != 0) return false;
    const auto tie = m_tiedProducts.find(table);
    if (tie == m_tiedProducts.end()) return true;
    const Node& product = *tie->second;
    return (*storedWeights(m_index, product.input(1)) == *storedWeights(m_index, table)) ==
           (product.integer("transB", 0) != 0);
}

void WeightWriter::rewriteProduct(Node& product, const std::optional<Affine>& input, GraphBuilder& builder) {
    const Scheme scheme = m_plan.recipe.schemeFor(product.name);
    if (scheme.weights == WeightFormat::Float) return;
    // Integer kernels take their first operand in an activation's format, even where it is the constant one.
    if (const Tensor* first = m_index.constant(product.input(0)); first != nullptr && scheme.hasIntegerWeights()) {
        const Extent extent = finiteExtent(*first, product.input(0), product);
        const Affine format =
            chooseAffine(extent.low, extent.high, CodeRange::ofBits(8, scheme.activations == ActivationFormat::Int8),
                         {scheme.symmetric, scheme.powerOfTwo});
        const Tensor codes(format.codes.isSigned() ? DataType::Int8 : DataType::UInt8, first->shape());
        quantize(first->values<const float>(), format, codes.values<uint8_t>().data());
        product.inputs[0] = dequantizer(builder, product.input(0), codes, {format}, 0);
    }
    const Tensor* weights = storedWeights(m_index, product.input(1));
    if (weights == nullptr || weights->size() == 0) return;
    const auto tie =
        std::ranges::find_if(m_tiedProducts, [&](const auto& entry) { return entry.second->name == product.name; });
    const bool mayPack = tie == m_tiedProducts.end() || isPackable(tie->first, scheme);
    scheme.hasIntegerWeights() ? writeIntegers(product, toFloat32(*weights), scheme, input, builder)
                               : writeBlocks(product, *weights, fittedTo(product), scheme, mayPack, builder);
    weights->evict();
}

void WeightWriter::rewriteTable(Node& gather, GraphBuilder& builder) {
    const Scheme scheme = m_plan.recipe.schemeFor(gather.name);
    if (scheme.weights == WeightFormat::Float) return;
    const Tensor& table = *storedWeights(m_index, gather.input(0));
    const auto tie = m_tiedProducts.find(gather.input(0));
    const bool packs = isPackable(gather.input(0), scheme);
    const bool shares = tie != m_tiedProducts.end() && m_plan.recipe.schemeFor(tie->second->name) == scheme;
    const bool hasRowScales = scheme.weights == WeightFormat::Int8 && scheme.granularity == Granularity::Channel;
    if (!shares && hasRowScales && scheme.form == Form::Runtime) {
        const std::string name = gather.input(0);
        const Tensor values = toFloat32(table);
        finiteExtent(values, name, gather);
        const BlockTensor rows = quantizeBlocks(values, scheme.weightBlocks());
        gather = lookUpOfCodes(builder, gather, builder.constant(name + "_q", packedAs(rows.codes, DataType::Int8)),
                               builder.constant(name + "_s", rows.scales), table.shape()[0]);
        return table.evict();
    }
    if (packs || !shares) {
        writeBlocks(gather, table, shares ? fittedTo(*tie->second) : nullptr, scheme, packs, builder);
        return table.evict();
    }

    Node product = *tie->second;
    const bool isTransposed = *storedWeights(m_index, product.input(1)) != table;
    const auto asTable = [&](const std::string& weights) {
        return isTransposed ? builder.apply("Transpose", {weights}, gather.input(0), {{"perm", Shape{1, 0}}}) : weights;
    };
    rewriteProduct(product, {}, builder);
    if (!scheme.hasIntegerWeights()) return void(gather.inputs[0] = asTable(product.input(1)));
    // A runtime does not fold DequantizeLinear, and would decode the whole table for each look-up.
    const Node dequantizer = builder.producerOf(product.input(1));
    if (hasRowScales && isTransposed != (product.integer("transB", 0) != 0)) {
        gather = lookUpOfCodes(builder, gather, asTable(dequantizer.input(0)), dequantizer.input(1), table.shape()[0]);
    } else {
        gather.inputs[0] = asTable(foldable(builder, dequantizer));
    }
}

void WeightWriter::writeIntegers(Node& product, const Tensor& weights, const Scheme& scheme,
                                 const std::optional<Affine>& input, GraphBuilder& builder) {
    finiteExtent(weights, product.input(1), product);
    const WeightLayout layout(product, product.op, weights.shape());
    const FilterShape& shape = layout.filters();
    const FittedWeights* fitted = fittedTo(product);
    const Tensor rows = fitted != nullptr ? Tensor() : layout.toRows(weights);
    const Node& original = *m_index.producer(product.outputs[0]);
    const std::string& inputName = original.input(0);
    // The channels of a grouped ConvTranspose are not one axis of its weights, so its bias stays float.
    const bool hasIntegerBias = input && (product.op != "ConvTranspose" || product.integer("group", 1) == 1);
    std::vector<float> biases =
        hasIntegerBias ? biasInInputSteps(m_index, product, shape.outChannels, *input) : std::vector<float>();

    Scheme storable = scheme;
    if (product.op == "MatMul" && weights.shape().size() > 2)
        storable.granularity = Granularity::Tensor; // all that ONNX Runtime runs
    const IntegerWeights result =
        fitted != nullptr
            ? fitted->integers
            : quantizeWeights(rows, shape, storable, biases, pairsToKeepSafe(product.op, shape, scheme, m_target));
    if (result.widenedForBias > 0) m_widened[product.name] = result.widenedForBias;
    product.inputs[1] =
        dequantizer(builder, product.input(1), layout.fromRows(result.codes), result.formats, layout.channelAxis());

    const auto seen = m_calibration.channels.find(inputName);
    const bool isCorrectable =
        product.op == "Conv" ? !biases.empty() : takesShifts(m_index, m_plan.placement, original);
    const std::vector<float> shifts = rows && isCorrectable && seen != m_calibration.channels.end()
                                          ? shiftsFor(rows, shape, result, seen->second)
                                          : std::vector<float>();
    if (biases.empty() || !input) return void(m_shifts[&original] = shifts);
    for (size_t i = 0; i < shifts.size(); ++i) biases[i] += shifts[i] / input->scale;
    product.inputs[2] = integerBias(builder, product.input(2), biases, result.formats, input->scale);
}

std::span<const float> WeightWriter::shiftsOf(const Node& product) const {
    return m_shifts.contains(&product) ? m_shifts.at(&product) : std::span<const float>();
}

void WeightWriter::writeBlocks(Node& layer, const Tensor& weights, const FittedWeights* fitted, const Scheme& scheme,
                               bool mayPack, GraphBuilder& builder) const {
    const size_t slot = layer.op == "Gather" ? 0 : 1;
    const WeightLayout layout(layer, layer.op, weights.shape());
    const BlockSpec spec = scheme.weightBlocks();
    if (scheme.form == Form::TensorRt && spec.blockSize > 0 && layout.filters().depth() % spec.blockSize != 0) {
        throw std::runtime_error(
            fmt::format("TensorRT needs whole blocks of {}, and the layer '{}' reduces over {}; keep it in float",
                        spec.blockSize, layer.name, layout.filters().depth()));
    }
    const auto quantized = [&] {
        if (fitted != nullptr) return fitted->blocks;
        try {
            return quantizeBlocks(layout.toRows(toFloat32(weights)), spec);
        } catch (const std::runtime_error&) {
            finiteExtent(toFloat32(weights), layer.input(slot), layer); // to name them
            throw;
        }
    };
    BlockWriter writer(builder, layer.input(slot), quantized(), scheme);

    const bool isPlainProduct = (layer.op == "MatMul" || layer.op == "Gemm") && weights.shape().size() == 2 &&
                                layer.integer("transA", 0) == 0 && layer.attribute("beta", 1.0F) == 1 &&
                                layer.attribute("alpha", 1.0F) == 1;
    if (scheme.form != Form::Runtime || !mayPack || !(isPlainProduct || slot == 0) || !writer.fitsPackedProduct()) {
        layer.inputs[slot] =
            writer.restore(scheme.form == Form::Runtime ? writer.portableRows()
                                                        : writer.dequantizedRows(scheme.form == Form::TensorRt),
                           layout);
        return;
    }
    Node packed = slot == 0 ? writer.packedLookUp(layer.input(1)) : writer.packedProduct(layer.input(0));
    if (packed.op == "MatMulNBits" && scheme.activations == ActivationFormat::Dynamic) { // it rounds each block itself
        packed.inputs[0] = m_index.producer(layer.outputs[0])->input(0);
        packed.attributes["accuracy_level"] = int64_t{4};
    }
    packed.name = layer.name;
    packed.outputs = layer.outputs;
    layer = builder.thenAdd(std::move(packed), layer.input(2));
}

} // namespace quantscope
