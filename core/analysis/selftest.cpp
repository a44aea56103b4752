#include "core/analysis/selftest.h"

#include <fmt/format.h>

#include <algorithm>

#include "core/analysis/exact_inputs.h"
#include "core/base/text.h"
#include "core/conv/reference.h"
#include "core/conv/target.h"
#include "core/cpu/cpu.h"
#include "core/gpu/vulkan.h"
#include "core/kernels/codes.h"
#include "core/kernels/instruction_sets.h"
#include "core/kernels/statistics.h"
#include "core/model/onnx_file.h"
#include "core/runtime/session.h"

namespace quantscope {
namespace {

ExactInputOptions drawOptions(int index, std::mt19937& random) {
    const auto between = [&](int64_t low, int64_t high) { return std::uniform_int_distribution(low, high)(random); };
    const auto bit = [&](int place) { return (index >> place & 1) != 0; };
    ExactInputOptions options{between(1, 2), {},     {},    bit(0) ? Layout::ChannelsLast : Layout::ChannelsFirst,
                              bit(1),        bit(2), bit(3)};
    const int rank = index % 3 + 1;
    for (int i = 0; i < rank; ++i) {
        Axis axis{0, between(i == 0 ? 2 : 1, 3), between(1, 2), between(1, 2), between(0, 1), between(0, 1)};
        axis.input = axis.reach() + between(0, 24 / (rank * rank));
        options.axes.push_back(axis);
        options.shape.taps *= axis.kernel;
    }
    const bool isDepthwise = index % 5 == 0;
    options.shape.groups = between(isDepthwise ? 2 : 1, 3);
    options.shape.groupChannels = isDepthwise ? 1 : between(2, 6);
    options.shape.outChannels = options.shape.groups * (isDepthwise ? 1 : between(2, 9));
    return options;
}

Affine formatOf(std::span<const float> values, bool isSigned, bool symmetric) {
    const Extent extent = extentOf(values);
    return chooseAffine(extent.low, extent.high, CodeRange::ofBits(8, isSigned), {.symmetric = symmetric});
}

/// One convolution in float, and the same quantized as DNNLOWP would.
class Case {
public:
    Case(const ExactInputOptions& options, const ExactInputs& inputs)
        : m_inputFormat(formatOf(inputs.activations, false, options.sparseActivations)),
          m_inputCodes(inputs.activations.size()),
          m_weightCodes(inputs.weights.size()) {
        const FilterShape& shape = options.shape;
        quantize(inputs.activations, m_inputFormat, m_inputCodes.data());
        m_input = {
            {m_inputCodes}, static_cast<int32_t>(m_inputFormat.zeroPoint), options.batch, options.axes, options.layout};
        m_filters = {{m_weightCodes, true}, shape, {}};
        const int64_t sharing = options.groupWise ? shape.groupFilters() : shape.outChannels;
        for (int64_t filter = 0; filter < shape.outChannels; ++filter) {
            const std::span<const float> weights = inputs.weights;
            const Affine format =
                formatOf(weights.subspan(filter / sharing * sharing * shape.depth(), sharing * shape.depth()), true,
                         options.sparseWeights);
            quantize(weights.subspan(filter * shape.depth(), shape.depth()), format,
                     &m_weightCodes[filter * shape.depth()]);
            m_filters.zeroPoints.push_back(static_cast<int32_t>(format.zeroPoint));
            m_weightScales.push_back(format.scale);
            m_bias.push_back(
                static_cast<int32_t>(std::lrint(inputs.biases[filter] / (m_inputFormat.scale * format.scale))));
        }
        convolveInFloat(inputs);
    }

    /// The largest distance from float, as a share of the closeness bound. Any saturated pair is a failure.
    [[nodiscard]] double run(const Target& target, const Device& device) const {
        const Extent range = extentOf(m_expected);
        const Affine output = formatOf(m_expected, false, false);
        OutputStage stage{m_bias, Requantizer{target.rounding, {}, static_cast<int32_t>(output.zeroPoint)}};
        for (const float scale : m_weightScales)
            stage.requantizer->multipliers.push_back(
                chooseMultiplier(m_inputFormat.scale, scale, output.scale, target.rounding));
        std::vector<uint8_t> codes(m_expected.size());
        std::vector<uint64_t> saturated(m_bias.size());
        device.load(m_filters, target.pairing({m_filters.shape}))
            ->convolve(m_input, stage, {target.clamps, saturated}, codes.data());
        if (std::ranges::max(saturated) > 0) return HUGE_VAL;

        std::vector<float> found(codes.size());
        dequantize(codes, output, found.data());
        return errorSums(m_expected, found).largestError / closenessBound(range.low, range.high, false);
    }

private:
    void convolveInFloat(const ExactInputs& inputs) {
        const FilterShape& shape = m_filters.shape;
        const int64_t pixels = m_input.outputPixels();
        m_expected.resize(m_input.batch * shape.outChannels * pixels);
        for (int64_t i = 0; i < std::ssize(m_expected); ++i) {
            const bool first = m_input.layout == Layout::ChannelsFirst;
            const int64_t filter = first ? i / pixels % shape.outChannels : i % shape.outChannels;
            const int64_t pixel = first ? i % pixels : i / shape.outChannels % pixels;
            double sum = inputs.biases[filter];
            for (int64_t place = 0; place < shape.depth(); ++place) {
                const int32_t code = reference::inputAt(m_input, shape, i / pixels / shape.outChannels,
                                                        filter / shape.groupFilters(), pixel, place);
                sum += static_cast<double>(m_inputFormat.dequantize(code)) *
                       inputs.weights[filter * shape.depth() + place];
            }
            m_expected[i] = static_cast<float>(sum);
        }
    }

    Affine m_inputFormat;
    std::vector<uint8_t> m_inputCodes;
    std::vector<uint8_t> m_weightCodes;
    Activations m_input;
    Filters m_filters;
    std::vector<float> m_weightScales;
    std::vector<int32_t> m_bias;
    std::vector<float> m_expected;
};

} // namespace

bool onnxRuntimeSaturates() {
    const Model model = parseModel(R"(<ir_version: 7, opset_import: ["" : 13]>
        pair (uint8[1, 2] x) => (int32[1, 1] y) <int8[2, 1] w = {127, 127}> { y = MatMulInteger(x, w) })");
    const Tensor x = Tensor::of<uint8_t>(DataType::UInt8, {1, 2}, {255, 255});
    return Session(model, Optimisation::Stock).run({&x, 1})[0].values<const int32_t>()[0] == pairSumMax;
}

SelfTest runSelfTest(const Progress& progress) {
    constexpr int shapes = 120;
    SelfTest result{{}, onnxRuntimeSaturates()};
    const auto test = [&](const std::string& name, const Device& device) {
        SelfTest::InstructionSet& set = result.instructionSets.emplace_back(SelfTest::InstructionSet{name});
        std::mt19937 random(1);
        for (int index = 0; index < shapes; ++index) {
            progress.report("Testing " + name, index, shapes);
            const ExactInputOptions options = drawOptions(index, random);
            const Case convolution(options, generateExactInputs(options, random));
            for (const Target& target : allTargets()) {
                const double share = convolution.run(target, device);
                ++set.cases;
                set.failures += share <= 1 ? 0 : 1;
                set.worstSteps = std::max(set.worstSteps, share * closenessSteps);
            }
        }
    };
    forEachInstructionSet([&](const std::string& name) { test(name, cpuDevice()); });
    const std::vector<VulkanInfo> devices = vulkanDevices();
    for (size_t i = 0; i < devices.size(); ++i) test(fmt::format("vulkan:{}, {}", i, devices[i].name), VulkanDevice(i));
    return result;
}

bool SelfTest::passed() const {
    return std::ranges::all_of(instructionSets, [](const InstructionSet& set) { return set.failures == 0; });
}

std::string toText(const SelfTest& result) {
    std::vector<std::vector<std::string>> rows{
        {"Instruction set or device", "Result", "Cases", "Failed", "Worst steps"}};
    for (const auto& [name, cases, failures, worstSteps] : result.instructionSets) {
        rows.push_back({name, failures == 0 ? "PASS" : "FAIL", std::to_string(cases), std::to_string(failures),
                        fmt::format("{:.3f}", worstSteps)});
    }
    return alignedTable(rows, 2) +
           fmt::format("\nEach result must be within {} output steps of float.\n", closenessSteps) +
           (result.onnxRuntimeSaturates
                ? "ONNX Runtime on this machine saturates 16-bit pair sums: it computes as --target ort-avx2.\n"
                : "ONNX Runtime on this machine has exact sums and does not saturate: it computes as --target onnx.\n");
}

} // namespace quantscope
