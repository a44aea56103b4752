#include "core/conv/conv.h"

#include <atomic>

#include "core/kernels/transpose.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/conv/conv.cpp"
#include <hwy/foreach_target.h>

#include "core/conv/depthwise-inl.h"

HWY_BEFORE_NAMESPACE();
namespace quantscope::HWY_NAMESPACE {
namespace {

int64_t divideUp(int64_t count, int64_t size) {
    return (count + size - 1) / size;
}

/// One channels-first convolution, cut into tasks. A task takes some groups of one image, some strips of output
/// pixels, and some of each group's filters.
class Convolution {
public:
    Convolution(const Activations& input, const PackedFilters& filters, const OutputStage& stage, Saturation saturation,
                void* output)
        : m_filters(filters),
          m_shape(filters.shape),
          m_stage(stage),
          m_saturation(saturation),
          m_output(output),
          m_batch(input.batch),
          m_zero(static_cast<uint8_t>(input.zeroPoint + (input.codes.isSigned ? 128 : 0))),
          m_window(input.axes),
          m_resampler(m_window, input.codes, input.inputPixels(), m_zero),
          m_places(std::ssize(filters.sources)),
          m_stripLength(std::clamp(panelBytes / m_places / tile * tile, tile, longestStrip)),
          m_starts(m_shape.outChannels) {
        for (int64_t filter = 0; filter < m_shape.outChannels; ++filter) {
            const int64_t bias = stage.bias.empty() ? 0 : stage.bias[filter];
            const int64_t midpoint = isDirect() ? 0 : filters.midpoints[filter];
            m_starts[filter] = static_cast<int32_t>(bias + midpoint - int64_t{m_zero} * filters.sums[filter]);
        }
    }

    void run() const {
        const int64_t groupBytes = m_shape.groupChannels * m_window.planes() * m_window.pixels();
        const int64_t groupsPerTask = std::clamp<int64_t>(planeBytes / groupBytes, 1, m_shape.groups);
        const int64_t tasksPerImage = divideUp(m_shape.groups, groupsPerTask);
        parallelFor(m_batch * tasksPerImage, 1, [&](int64_t begin, int64_t end) HWY_ATTR {
            for (int64_t task = begin; task < end; ++task) {
                const int64_t first = task % tasksPerImage * groupsPerTask;
                runGroups(task / tasksPerImage, first, std::min(groupsPerTask, m_shape.groups - first));
            }
        });
    }

private:
    static constexpr int64_t panelBytes = 16 << 10;  // half of a first-level cache
    static constexpr int64_t planeBytes = 192 << 10; // of the groups that share a task's masks
    static constexpr int64_t taskProducts = 1 << 20; // less work than this is not worth waking a thread
    static constexpr int64_t blockRows = PackedFilters::blockRows;

    /// The memory of one task.
    struct Workspace {
        Tensor panel;
        Tensor masks;
        std::vector<uint64_t> saturated;
    };

    void runGroups(int64_t image, int64_t firstGroup, int64_t groups) const {
        const Planes planes = m_resampler.planes((image * m_shape.groups + firstGroup) * m_shape.groupChannels,
                                                 groups * m_shape.groupChannels);
        std::vector<int64_t> offsets;
        offsets.reserve(m_places);
        for (const auto [channel, tap] : m_filters.sources) {
            offsets.push_back(channel * planes.channelStride + m_window.offsets()[tap]);
        }

        // With too few strips to keep the threads even, filters are shared out too, and each share packs its own panel.
        const int64_t strips = divideUp(m_window.pixels(), m_stripLength);
        const int64_t shares = threadCount() > 1 && strips < 4 * threadCount() && m_batch == 1
                                   ? std::clamp<int64_t>(m_shape.groupFilters() / 64, 1, threadCount())
                                   : 1;
        const int64_t shareRows = divideUp(m_filters.groupBlocks, shares) * blockRows;
        const int64_t grain =
            taskProducts / (groups * std::min(shareRows, m_shape.groupFilters()) * m_places * m_stripLength);
        parallelFor(shares * strips, grain, [&](int64_t begin, int64_t end) HWY_ATTR {
            Workspace space = allocate();
            for (int64_t task = begin; task < end; ++task) {
                const int64_t pixel = task % strips * m_stripLength;
                const int64_t firstRow = task / strips * shareRows;
                Strip strip = stripAt(planes, pixel, space);
                const auto outputAt = [&](int64_t group) {
                    return (image * m_shape.outChannels + group * m_shape.groupFilters()) * m_window.pixels() + pixel;
                };
                if (isDirect()) {
                    depthwise(strip, firstGroup, groups, planes.channelStride, outputAt(firstGroup));
                    continue;
                }
                for (int64_t group = firstGroup; group < firstGroup + groups; ++group) {
                    dense(strip, offsets, group, firstRow, firstRow + shareRows, outputAt(group), space);
                    strip.start += m_shape.groupChannels * planes.channelStride;
                }
            }
            for (size_t filter = 0; filter < space.saturated.size(); ++filter) {
                if (space.saturated[filter] > 0)
                    std::atomic_ref(m_saturation.counts[filter]) += space.saturated[filter];
            }
        });
    }

    [[nodiscard]] bool isDirect() const { return !m_filters.wideWeights.empty() && m_stage.requantizer; }

    [[nodiscard]] Workspace allocate() const {
        const bool counts = m_filters.pairing != Pairing::None && !m_saturation.counts.empty();
        return {Tensor(DataType::UInt8, {isDirect() ? 0 : m_places, m_stripLength}),
                Tensor(DataType::UInt8, {m_shape.taps, m_stripLength}),
                std::vector<uint64_t>(counts ? m_shape.outChannels : 0)};
    }

    Strip stripAt(const Planes& planes, int64_t pixel, Workspace& space) const {
        const int64_t pixels = std::min(m_stripLength, m_window.pixels() - pixel);
        const int64_t length = divideUp(pixels, tile) * tile;
        uint8_t* masks = m_window.needsMasks() ? space.masks.values<uint8_t>().data() : nullptr;
        if (masks != nullptr) m_window.writeMasks(pixel, length, masks);
        return {planes.memory, planes.start + pixel, pixels, length, masks, m_zero};
    }

    void depthwise(const Strip& strip, int64_t first, int64_t count, int64_t inputStride, int64_t outputAt) const {
        const auto kernel = forMasking(strip, convolveDepthwise<Masking::None>, convolveDepthwise<Masking::Zeros>,
                                       convolveDepthwise<Masking::Padding>);
        const Requantizer& requantizer = *m_stage.requantizer; // NOLINT(*-optional-access): isDirect says so
        kernel(strip, m_window.offsets(),
               {first, count, inputStride, m_window.pixels(),
                &m_filters.wideWeights[first * divideUp(m_shape.taps, 2) * 2], &m_starts[first],
                static_cast<uint8_t*>(m_output) + outputAt},
               requantizer);
    }

    void dense(const Strip& strip, const std::vector<int64_t>& offsets, int64_t group, int64_t firstRow, int64_t endRow,
               int64_t outputAt, Workspace& space) const {
        uint8_t* const panel = space.panel.values<uint8_t>().data();
        const auto pack =
            forMasking(strip, packPanel<Masking::None>, packPanel<Masking::Zeros>, packPanel<Masking::Padding>);
        pack(strip, m_filters, offsets.data(), panel);

        // Lanes past the strip's end hold junk, which is never stored or counted.
        HWY_ALIGN std::array<int32_t, blockRows * longestStrip> sums; // NOLINT(*-member-init)
        HWY_ALIGN std::array<int32_t, longestStrip> inputSums;        // NOLINT(*-member-init)
        if (!m_filters.zeroPoints.empty()) {
            const int32_t start = 0;
            multiplyPanel(panel, strip.pixels, m_filters.ones(), 1, &start, inputSums.data());
        }
        const int64_t groupFilters = m_shape.groupFilters();
        for (int64_t block = firstRow; block < std::min(endRow, groupFilters); block += blockRows) {
            const int64_t rows = std::min(blockRows, groupFilters - block);
            const int64_t firstFilter = group * groupFilters + block;
            multiplyPanel(panel, strip.pixels, m_filters.block(group, block), rows, &m_starts[firstFilter],
                          sums.data());
            for (int64_t row = 0; row < rows; ++row) {
                int32_t* const rowSums = &sums[row * longestStrip];
                correct(strip, firstFilter + row, inputSums.data(), rowSums, space);
                store(rowSums, strip.pixels, firstFilter + row, outputAt + (block + row) * m_window.pixels());
            }
        }
    }

    HWY_INLINE void correct(const Strip& strip, int64_t filter, const int32_t* inputSums, int32_t* sums,
                            Workspace& space) const {
        if (!m_filters.listed[filter].empty()) {
            // Pairs that could clamp are listed first, so the first one tells whether there is anything to count.
            const auto [first, second] = m_filters.listed[filter][0].weights;
            auto add = m_saturation.clamps ? addListedPairs<PairSums::ClampedAndCounted>
                                           : addListedPairs<PairSums::ExactAndCounted>;
            if (m_filters.pairing == Pairing::None || !isRisky(first, second)) add = addListedPairs<PairSums::Exact>;
            const uint64_t saturated =
                add(space.panel.values<uint8_t>().data(), strip.pixels, m_places, m_filters.listed[filter], sums);
            if (!space.saturated.empty()) space.saturated[filter] += saturated;
        }
        if (!m_filters.zeroPoints.empty())
            subtractMultiple(inputSums, m_filters.zeroPoints[filter], strip.length, sums);
    }

    HWY_INLINE void store(const int32_t* sums, int64_t count, int64_t filter, int64_t at) const {
        if (m_stage.requantizer) {
            requantizeTiles(sums, count, *m_stage.requantizer, filter, static_cast<uint8_t*>(m_output) + at);
        } else {
            std::copy_n(sums, count, static_cast<int32_t*>(m_output) + at);
        }
    }

    const PackedFilters& m_filters;
    FilterShape m_shape;
    const OutputStage& m_stage;
    Saturation m_saturation;
    void* m_output;
    int64_t m_batch;
    uint8_t m_zero; ///< the input's zero point, as an unsigned code
    Window m_window;
    Resampler m_resampler;
    int64_t m_places;
    int64_t m_stripLength;
    std::vector<int32_t> m_starts; ///< for each filter: its bias, less the input zero point's share of the sum
};

} // namespace

void convolveChannelsFirst(const Activations& input, const PackedFilters& filters, const OutputStage& stage,
                           Saturation saturation, void* output) {
    Convolution(input, filters, stage, saturation, output).run();
}

bool byteProductsAreExact() {
    return exactByteProducts;
}

} // namespace quantscope::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace quantscope {

HWY_EXPORT(convolveChannelsFirst);
HWY_EXPORT(byteProductsAreExact);

bool hasExactByteProducts() {
    return HWY_DYNAMIC_DISPATCH(byteProductsAreExact)();
}

void convolve(const Activations& input, const PackedFilters& filters, const OutputStage& stage, Saturation saturation,
              void* output) {
    const int64_t outChannels = filters.shape.outChannels;
    if (input.batch * outChannels * input.outputPixels() == 0) return;
    if (input.layout == Layout::ChannelsFirst) {
        return HWY_DYNAMIC_DISPATCH(convolveChannelsFirst)(input, filters, stage, saturation, output);
    }

    const int64_t channels = filters.shape.groups * filters.shape.groupChannels;
    const Tensor codes(DataType::UInt8, {input.batch, channels, input.inputPixels()});
    transpose(Tensor(DataType::UInt8, {input.batch, input.inputPixels(), channels}, input.codes.bytes.data()), codes);
    Activations channelsFirst = input;
    channelsFirst.codes.bytes = codes.values<const uint8_t>();

    const DataType type = stage.requantizer ? DataType::UInt8 : DataType::Int32;
    const Tensor result(type, {input.batch, outChannels, input.outputPixels()});
    HWY_DYNAMIC_DISPATCH(convolveChannelsFirst)(channelsFirst, filters, stage, saturation,
                                                result.values<uint8_t>().data());
    transpose(result, Tensor(type, {input.batch, input.outputPixels(), outChannels}, output));
}

} // namespace quantscope
#endif
