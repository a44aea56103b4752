#include "core/cpu/cpu.h"

#include <algorithm>
#include <mutex>

#include "core/base/parallel.h"
#include "core/cpu/convolution.h"
#include "core/kernels/transpose.h"

namespace quantscope {
namespace {

class CpuFilters : public LoadedFilters {
public:
    CpuFilters(const Filters& filters, Pairing pairing) : m_packed(filters, pairing) {}

    void convolve(const Activations& input, const OutputStage& stage, Saturation saturation,
                  void* output) const override {
        const int64_t outChannels = m_packed.shape.outChannels;
        if (input.batch * outChannels * input.outputPixels() == 0) return;
        if (input.layout == Layout::ChannelsFirst)
            return convolutionFor(input.axes, stage)->run(input, stage, saturation, output);
        const auto isPointwise = [](const Axis& axis) { return axis == Axis{.input = axis.input}; };
        if (!std::ranges::all_of(input.axes, isPointwise)) return runTransposed(input, stage, saturation, output);

        // The rows of a matrix product go through in bands, each of which stays in one core's cache.
        const int64_t rows = input.batch * input.inputPixels();
        const int64_t bands = std::max(std::min<int64_t>(threadCount(), rows / 64), rows / 256);
        const int64_t bandRows = bands > 1 ? rows / bands / 16 * 16 : rows;
        const int64_t count = rows / bandRows;
        const int64_t channels = m_packed.shape.groups * m_packed.shape.groupChannels;
        parallelFor(
            count, (1 << 20) / (bandRows * outChannels * m_packed.shape.depth() + 1), [&](int64_t begin, int64_t end) {
                for (int64_t band = begin; band < end; ++band) {
                    const int64_t first = band * bandRows;
                    const int64_t own = band + 1 < count ? bandRows : rows - first;
                    const Codes codes{input.codes.bytes.subspan(first * channels, own * channels),
                                      input.codes.isSigned};
                    runTransposed({codes, input.zeroPoint, 1, {{.input = own}}}, stage, saturation,
                                  static_cast<uint8_t*>(output) + first * outChannels * (stage.requantizer ? 1 : 4));
                }
            });
    }

    [[nodiscard]] uint64_t riskyPairs() const override { return m_packed.riskyPairs(); }

private:
    struct Prepared {
        std::vector<Axis> axes;
        bool isDepthwise = false;
        std::shared_ptr<const Convolution> convolution;
    };

    void runTransposed(Activations input, const OutputStage& stage, Saturation saturation, void* output) const {
        const int64_t channels = m_packed.shape.groups * m_packed.shape.groupChannels;
        const int64_t outChannels = m_packed.shape.outChannels;
        const Tensor codes =
            transposed(Tensor(DataType::UInt8, {input.batch, input.inputPixels(), channels}, input.codes.bytes.data()));
        input.codes.bytes = codes.values<const uint8_t>();
        const DataType type = stage.requantizer ? DataType::UInt8 : DataType::Int32;
        const Tensor result(type, {input.batch, outChannels, input.outputPixels()});
        convolutionFor(input.axes, stage)->run(input, stage, saturation, result.values<uint8_t>().data());
        transpose(result, Tensor(type, {input.batch, input.outputPixels(), outChannels}, output));
    }

    /// Most layers meet one size of input, or two of bands, so the last two layouts are kept.
    std::shared_ptr<const Convolution> convolutionFor(const std::vector<Axis>& axes, const OutputStage& stage) const {
        // The depthwise kernel writes out its padding, so a window must not be far larger than the input.
        const bool isCompact =
            std::ranges::all_of(axes, [](const Axis& axis) { return axis.reach() <= axis.input + 256; });
        const bool isDepthwise =
            !m_packed.depthwiseWeights.empty() && axes.back().stride <= 2 && stage.requantizer && isCompact;
        const std::scoped_lock lock(m_mutex);
        const auto suits = [&](const Prepared& last) { return last.axes == axes && last.isDepthwise == isDepthwise; };
        if (!suits(m_last[0])) std::swap(m_last[0], m_last[1]);
        if (!suits(m_last[0]))
            m_last[0] = {axes, isDepthwise, (isDepthwise ? depthwiseConvolution : denseConvolution)(m_packed, axes)};
        return m_last[0].convolution;
    }

    PackedFilters m_packed;
    mutable std::mutex m_mutex;
    mutable std::array<Prepared, 2> m_last;
};

class Cpu : public Device {
public:
    [[nodiscard]] std::shared_ptr<const LoadedFilters> load(const Filters& filters, Pairing pairing) const override {
        return std::make_shared<CpuFilters>(filters, pairing);
    }
};

} // namespace

const Device& cpuDevice() {
    static const Cpu cpu;
    return cpu;
}

} // namespace quantscope
