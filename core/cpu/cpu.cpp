#include "core/cpu/cpu.h"

#include <algorithm>
#include <mutex>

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
        const std::shared_ptr<const Convolution> convolution = convolutionFor(input.axes, stage);
        if (input.layout == Layout::ChannelsFirst) return convolution->run(input, stage, saturation, output);

        const int64_t channels = m_packed.shape.groups * m_packed.shape.groupChannels;
        const Tensor codes =
            transposed(Tensor(DataType::UInt8, {input.batch, input.inputPixels(), channels}, input.codes.bytes.data()));
        Activations channelsFirst = input;
        channelsFirst.codes.bytes = codes.values<const uint8_t>();
        const DataType type = stage.requantizer ? DataType::UInt8 : DataType::Int32;
        const Tensor result(type, {input.batch, outChannels, input.outputPixels()});
        convolution->run(channelsFirst, stage, saturation, result.values<uint8_t>().data());
        transpose(result, Tensor(type, {input.batch, input.outputPixels(), outChannels}, output));
    }

    [[nodiscard]] uint64_t riskyPairs() const override { return m_packed.riskyPairs(); }

private:
    /// Most layers meet one size of input, so the last layout is kept.
    std::shared_ptr<const Convolution> convolutionFor(const std::vector<Axis>& axes, const OutputStage& stage) const {
        // The depthwise kernel writes out its padding, so a window must not be far larger than the input.
        const bool isCompact =
            std::ranges::all_of(axes, [](const Axis& axis) { return axis.reach() <= axis.input + 256; });
        const bool isDepthwise =
            !m_packed.depthwiseWeights.empty() && axes.back().stride <= 2 && stage.requantizer && isCompact;
        const std::scoped_lock lock(m_mutex);
        if (m_last.axes != axes || m_last.isDepthwise != isDepthwise)
            m_last = {axes, isDepthwise, (isDepthwise ? depthwiseConvolution : denseConvolution)(m_packed, axes)};
        return m_last.convolution;
    }

    PackedFilters m_packed;
    mutable std::mutex m_mutex;
    mutable struct {
        std::vector<Axis> axes;
        bool isDepthwise = false;
        std::shared_ptr<const Convolution> convolution;
    } m_last;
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
