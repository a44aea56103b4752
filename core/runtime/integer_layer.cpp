#include "core/runtime/integer_layer.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>
#include <utility>

#include "core/cpu/cpu.h"
#include "core/kernels/transpose.h"
#include "core/model/weights.h"
#include "core/runtime/geometry.h"

namespace quantscope {
namespace {

/// A parameter with one value for all channels or one for each; `fallback` if it is left out.
template <class T>
std::vector<T> perChannel(const Tensor& parameter, int64_t channels, T fallback) {
    if (!parameter) return {fallback};
    if (parameter.size() == 1 || std::cmp_equal(parameter.size(), channels)) return parameter.toVector<T>();
    throw std::runtime_error(
        fmt::format("expected a parameter with 1 or {} values, found {}", channels, describe(parameter.shape())));
}

template <class T>
T single(const Tensor& parameter, T fallback) {
    return perChannel(parameter, 1, fallback)[0];
}

DataType outputTypeOf(const Node& node, const QuantizedNode& parts, const GraphIndex& index) {
    if (parts.output.scale.empty()) return node.op.ends_with("Integer") ? DataType::Int32 : DataType::Float32;
    return index.typeOf(parts.output.zeroPoint.empty() ? parts.output.codes : parts.output.zeroPoint);
}

/// Which matrix of a stack with leading axes `own` serves entry `index` of a broadcast with leading axes `all`.
int64_t broadcastIndex(int64_t index, const Shape& all, const Shape& own) {
    int64_t result = 0;
    int64_t step = 1;
    for (size_t axis = all.size(); axis-- > 0; index /= all[axis]) {
        result += index % all[axis] % own[axis] * step;
        step *= own[axis];
    }
    return result;
}

/// Turns the int32 sums in a channels-last tensor into floats, in place.
void scaleSums(const Tensor& output, int64_t channels, float inputScale, std::vector<float> factors,
               std::vector<float> offsets) {
    for (float& factor : factors) factor *= inputScale;
    factors.resize(channels, factors[0]);
    offsets.resize(channels, offsets[0]);
    const std::span<float> values = output.values<float>();
    for (size_t row = 0; row < values.size(); row += channels) {
#pragma omp simd
        for (int64_t i = 0; i < channels; ++i) {
            values[row + i] = static_cast<float>(std::bit_cast<int32_t>(values[row + i])) * factors[i] + offsets[i];
        }
    }
}

} // namespace

void LayerTally::merge(const LayerTally& other) {
    saturated.resize(std::max(saturated.size(), other.saturated.size()));
    for (size_t channel = 0; channel < other.saturated.size(); ++channel)
        saturated[channel] += other.saturated[channel];
    deviationSteps = std::max(deviationSteps, other.deviationSteps);
}

uint64_t LayerTally::saturatedPairs() const {
    return std::reduce(saturated.begin(), saturated.end());
}

bool IntegerLayer::canRun(const Node& node) {
    const std::optional<QuantizedNode> parts = asQuantizedNode(node);
    return parts && isProduct(parts->floatOp);
}

IntegerLayer::IntegerLayer(const Node& node, const GraphIndex& index, const Target& target, bool countPairs)
    : m_node(node),
      m_parts(asQuantizedNode(node).value_or(QuantizedNode())),
      m_target(target),
      m_countPairs(countPairs),
      m_outputType(outputTypeOf(node, m_parts, index)),
      m_variables{node.input(0)} {
    for (const std::string& input : node.inputs) {
        if (const Tensor* constant = index.constant(input)) {
            m_constants[input] = *constant;
        } else if (!input.empty() && input != node.input(0)) {
            m_variables.push_back(input);
        }
    }
    const QuantizedOperand& weights = m_parts.operands[1];
    const Tensor* stored = index.constant(weights.codes);
    const Tensor* zeroPoints = index.constant(weights.zeroPoint);
    const bool isStack = stored != nullptr && m_parts.floatOp != "Conv" && stored->shape().size() > 2;
    if (stored == nullptr || isStack || (zeroPoints == nullptr && !weights.zeroPoint.empty())) return;
    const QuantizedOperand& input = m_parts.operands[0];
    m_signedInput = codeTypeOf(index, input.zeroPoint.empty() ? input.codes : input.zeroPoint) == DataType::Int8;
    m_weights = pack(*stored, zeroPoints != nullptr ? *zeroPoints : Tensor(), !m_signedInput);
}

Node IntegerLayer::asHostNode(int64_t id) const {
    return hostNode(id, m_variables, m_node.outputs[0], m_outputType);
}

IntegerLayer::Weights IntegerLayer::pack(const Tensor& stored, const Tensor& zeroPoints, bool unsignedInput) const {
    if (!isByte(stored.type()))
        throw std::runtime_error("expected 8-bit integer weights, found " + describe(stored.type()));
    const WeightLayout layout(m_node, m_parts.floatOp, stored.shape());
    const Tensor rows = layout.toRows(stored);
    const Filters filters{codesOf(rows), layout.filters(), perChannel(zeroPoints, layout.filters().outChannels, 0)};
    const KernelChoice choice{filters.shape, unsignedInput, filters.codes.isSigned, m_node.op == "ConvInteger",
                              m_parts.floatOp == "Conv"};
    const Pairing pairing = m_target.clamps || m_countPairs ? m_target.pairing(choice) : Pairing::None;
    return {rows, filters, pairing,
            (m_target.device != nullptr ? *m_target.device : cpuDevice()).load(filters, pairing)};
}

void IntegerLayer::run(const HostCall& call, const RunMode& mode, LayerTally& tally) const {
    Operands operands = m_constants;
    for (size_t i = 0; i < m_variables.size(); ++i) operands[m_variables[i]] = call.inputs[i];
    try {
        if (!isByte(call.inputs[0].type()))
            throw std::runtime_error("expected 8-bit integers, found " + describe(call.inputs[0].type()));
        m_parts.floatOp == "Conv" ? runConvolution(call, operands, mode, tally)
                                  : runMatrixProduct(call, operands, mode, tally);
    } catch (const std::runtime_error& error) {
        throw std::runtime_error(fmt::format("{} '{}': {}", m_node.op, m_node.name, error.what()));
    }
}

void IntegerLayer::runConvolution(const HostCall& call, Operands& operands, const RunMode& mode,
                                  LayerTally& tally) const {
    const Tensor& x = call.inputs[0];
    const Tensor& w = operands[m_parts.operands[1].codes];
    std::optional<Weights> packedNow;
    const Weights& weights =
        m_weights ? *m_weights
                  : packedNow.emplace(pack(w, operands[m_parts.operands[1].zeroPoint], x.type() == DataType::UInt8));
    const FilterShape& shape = weights.filters.shape;
    const std::vector<Axis> axes = windowAxes(m_node, x.shape(), std::span(w.shape()).subspan(2));
    if (x.shape()[1] != shape.groups * shape.groupChannels) {
        throw std::runtime_error(fmt::format("expected {} input channels, found {}", shape.groups * shape.groupChannels,
                                             describe(x.shape())));
    }
    const Activations input{.codes = codesOf(x), .batch = x.shape()[0], .axes = axes};
    compute(call.id, input, weights, operands, call.allocateOutput(outputShape(input, shape.outChannels)), mode, tally);
}

void IntegerLayer::runMatrixProduct(const HostCall& call, Operands& operands, const RunMode& mode,
                                    LayerTally& tally) const {
    const Tensor a = m_node.integer("transA", 0) != 0 ? transposed(call.inputs[0]) : call.inputs[0];
    const Tensor& b = operands[m_parts.operands[1].codes];
    const Tensor& zeroPoints = operands[m_parts.operands[1].zeroPoint];
    const auto matrixRank = [](const Tensor& tensor) { return std::min<ptrdiff_t>(std::ssize(tensor.shape()), 2); };
    const Shape bMatrix(b.shape().end() - matrixRank(b), b.shape().end());
    const FilterShape filters = WeightLayout(m_node, m_parts.floatOp, bMatrix).filters();
    const auto mismatch = [&] {
        return std::runtime_error(fmt::format("cannot multiply {} by {}", describe(a.shape()), describe(b.shape())));
    };
    if (a.shape().empty() || a.shape().back() != filters.depth()) throw mismatch();

    Shape aStack(a.shape().begin(), a.shape().end() - matrixRank(a));
    Shape bStack(b.shape().begin(), b.shape().end() - matrixRank(b));
    Shape stack(std::max(aStack.size(), bStack.size()));
    aStack.insert(aStack.begin(), stack.size() - aStack.size(), 1);
    bStack.insert(bStack.begin(), stack.size() - bStack.size(), 1);
    std::ranges::transform(aStack, bStack, stack.begin(), [&](int64_t left, int64_t right) {
        if (left != right && left != 1 && right != 1) throw mismatch();
        return left == 1 ? right : left;
    });
    Shape shape = stack;
    if (matrixRank(a) == 2) shape.push_back(a.shape().end()[-2]);
    if (matrixRank(b) == 2) shape.push_back(filters.outChannels);
    const Tensor output = call.allocateOutput(shape);
    if (output.size() == 0) return;

    // With one matrix of weights, every row of the stack goes through together.
    const int64_t products = elementCount(bStack) == 1 ? 1 : elementCount(stack);
    const int64_t rows = static_cast<int64_t>(output.size()) / products / filters.outChannels;
    for (int64_t i = 0; i < products; ++i) {
        std::optional<Weights> packedNow;
        if (!m_weights) {
            const Tensor matrix = b.part(broadcastIndex(i, stack, bStack) * elementCount(bMatrix), b.type(), bMatrix);
            packedNow = pack(matrix, zeroPoints, a.type() == DataType::UInt8);
        }
        const Tensor x =
            a.part(broadcastIndex(i, stack, aStack) * rows * filters.depth(), a.type(), {rows, filters.depth()});
        const Activations input{.codes = codesOf(x), .axes = {{.input = rows}}, .layout = Layout::ChannelsLast};
        const Tensor y = output.part(i * output.byteSize() / products, output.type(), {rows, filters.outChannels});
        compute(call.id, input, m_weights ? *m_weights : *packedNow, operands, y, mode, tally);
    }
}

void IntegerLayer::compute(size_t id, Activations input, const Weights& weights, Operands& operands,
                           const Tensor& output, const RunMode& mode, LayerTally& tally) const {
    const int64_t channels = weights.filters.shape.outChannels;
    input.zeroPoint = single(operands[m_parts.operands[0].zeroPoint], 0);
    const float inputScale = m_node.attribute("alpha", 1.0F) * single(operands[m_parts.operands[0].scale], 1.0F);
    const std::vector<float> weightScales = perChannel(operands[m_parts.operands[1].scale], channels, 1.0F);
    const float outputScale = single(operands[m_parts.output.scale], 1.0F);
    const Tensor& bias = operands[m_parts.bias];

    OutputStage stage;
    if (bias.type() == DataType::Int32) {
        stage.bias = perChannel(bias, channels, 0);
        stage.bias.resize(channels, stage.bias[0]);
    }
    if (isByte(output.type())) {
        stage.requantizer = {
            m_target.rounding, {}, single(operands[m_parts.output.zeroPoint], 0), output.type() == DataType::Int8};
        for (const float scale : weightScales)
            stage.requantizer->multipliers.push_back(
                chooseMultiplier(inputScale, scale, outputScale, m_target.rounding));
    }
    LayerTally found{std::vector<uint64_t>(channels)};
    weights.loaded->convolve(input, stage, {mode.clampPairs, found.saturated}, output.values<std::byte>().data());

    const int64_t run = input.layout == Layout::ChannelsFirst ? input.outputPixels() : 1;
    if (output.type() == DataType::Float32) {
        const std::vector<float> offsets = perChannel(isFloating(bias.type()) ? bias : Tensor(), channels, 0.0F);
        scaleSums(output, channels, inputScale, weightScales, offsets);
    } else if (stage.requantizer && mode.measureDeviation) {
        std::vector<int32_t> exact(output.size());
        weights.loaded->convolve(input, {stage.bias}, {}, exact.data());
        const Codes codes = codesOf(output);
        const double lowest = codes.isSigned ? -128 : 0;
        double worst = 0;
        for (int64_t start = 0; start < std::ssize(exact); start += run) {
            const double factor =
                static_cast<double>(inputScale) * forChannel(weightScales, start / run % channels) / outputScale;
            for (int64_t i = start; i < start + run; ++i) {
                worst = std::max(worst, std::abs(codes[i] - std::clamp(exact[i] * factor + stage.requantizer->zeroPoint,
                                                                       lowest, lowest + 255)));
            }
        }
        found.deviationSteps = worst;
    }
    if (mode.onSaturation && found.saturatedPairs() > 0) mode.onSaturation(id, input, found);
    tally.merge(found);
}

std::optional<uint64_t> IntegerLayer::riskyPairs() const {
    if (!m_weights) return std::nullopt;
    return m_weights->loaded->riskyPairs();
}

std::optional<double> IntegerLayer::headroomBits() const {
    if (!m_weights) return std::nullopt;
    Operands operands = m_constants;
    const Filters& filters = m_weights->filters;
    // A zero point that is known only at run time may be at either end.
    const Tensor& zero = operands[m_parts.operands[0].zeroPoint];
    const bool isKnown = zero || m_parts.operands[0].zeroPoint.empty();
    const int64_t below = isKnown ? single(zero, 0) + (m_signedInput ? 128 : 0) : 255;
    const int64_t above = isKnown ? 255 - below : 255;
    const Tensor& bias = operands[m_parts.bias];
    const std::vector<int32_t> biases =
        perChannel(bias.type() == DataType::Int32 ? bias : Tensor(), filters.shape.outChannels, 0);

    int64_t largest = 1;
    for (int64_t filter = 0; filter < filters.shape.outChannels; ++filter) {
        const uint8_t* const row = &filters.codes.bytes[filter * filters.shape.depth()];
        const uint8_t flip = filters.codes.isSigned ? 0x80 : 0;
        const auto zero = static_cast<uint8_t>(static_cast<uint8_t>(forChannel(filters.zeroPoints, filter)) ^ flip);
        uint32_t positiveSum = 0;
        uint32_t negativeSum = 0;
#pragma omp simd reduction(+ : positiveSum, negativeSum)
        for (int64_t i = 0; i < filters.shape.depth(); ++i) {
            const auto code = static_cast<uint8_t>(row[i] ^ flip);
            positiveSum += static_cast<uint8_t>(code > zero ? code - zero : 0);
            negativeSum += static_cast<uint8_t>(code < zero ? zero - code : 0);
        }
        const int64_t positive = positiveSum;
        const int64_t negative = negativeSum;
        const int64_t offset = forChannel(biases, filter);
        largest = std::max(
            {largest, positive * above + negative * below + offset, positive * below + negative * above - offset});
    }
    return 31 - std::log2(static_cast<double>(largest));
}

} // namespace quantscope
