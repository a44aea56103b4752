#include <atomic>

#include "core/cpu/convolution.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/cpu/dense.cpp"
#include <hwy/foreach_target.h>

#include "core/conv/requantize-inl.h"
#include "core/cpu/multiply-inl.h"

HWY_BEFORE_NAMESPACE();
namespace quantscope::HWY_NAMESPACE {
namespace {

int64_t divideUp(int64_t count, int64_t size) {
    return (count + size - 1) / size;
}

/// A task takes some groups of one image, some strips of output pixels, and some of each group's filters.
class Dense : public Convolution {
public:
    Dense(const PackedFilters& filters, std::span<const Axis> axes)
        : m_filters(filters),
          m_shape(filters.shape),
          m_window(axes),
          m_resampler(m_window),
          m_places(std::ssize(filters.sources)),
          m_stripLength(std::clamp(panelBytes / m_places / tile * tile, tile, longestStrip)) {
        for (const auto [channel, tap] : filters.sources)
            m_offsets.push_back(channel * m_resampler.channelStride() + m_window.offsets()[tap]);
    }

    void run(const Activations& input, const OutputStage& stage, Saturation saturation, void* output) const override {
        Call call{input, std::optional<SumScaling>(stage.requantizer), saturation, output,
                  std::vector<int32_t>(m_shape.outChannels)};
        for (int64_t filter = 0; filter < m_shape.outChannels; ++filter) {
            call.starts[filter] = static_cast<int32_t>(stage.biasOf(filter) + m_filters.midpoints[filter] -
                                                       int64_t{input.unsignedZeroPoint()} * m_filters.sums[filter]);
        }
        const int64_t groupBytes = m_shape.groupChannels * m_resampler.channelStride();
        const int64_t groupsPerTask = std::clamp<int64_t>(planeBytes / groupBytes, 1, m_shape.groups);
        const int64_t tasksPerImage = divideUp(m_shape.groups, groupsPerTask);
        parallelFor(input.batch * tasksPerImage, 1, [&](int64_t begin, int64_t end) HWY_ATTR {
            for (int64_t task = begin; task < end; ++task) {
                const int64_t first = task % tasksPerImage * groupsPerTask;
                runGroups(call, task / tasksPerImage, first, std::min(groupsPerTask, m_shape.groups - first));
            }
        });
    }

private:
    static constexpr int64_t panelBytes = 16 << 10;  // half of a first-level cache
    static constexpr int64_t planeBytes = 192 << 10; // of the groups that share a task's masks
    static constexpr int64_t taskProducts = 1 << 20; // less work than this is not worth waking a thread
    static constexpr int64_t blockRows = PackedFilters::blockRows;

    struct Call {
        const Activations& input;
        std::optional<SumScaling> scaling;
        Saturation saturation;
        void* output;
        std::vector<int32_t> starts; ///< for each filter: its bias, less the input zero point's share of the sum
    };

    /// The memory of one task.
    struct Workspace {
        uint8_t* panel;
        uint8_t* masks;
        std::vector<uint64_t> saturated;
    };

    /// Some filters of one group.
    struct Rows {
        int64_t group;
        int64_t first;
        int64_t end;
    };

    void runGroups(const Call& call, int64_t image, int64_t firstGroup, int64_t groups) const {
        const uint8_t padding = call.input.unsignedZeroPoint();
        const Planes planes =
            m_resampler.planes(call.input.codes, padding, (image * m_shape.groups + firstGroup) * m_shape.groupChannels,
                               groups * m_shape.groupChannels);

        // With too few strips to keep the threads even, filters are shared out too, and each share packs its own panel.
        const int64_t strips = divideUp(m_window.pixels(), m_stripLength);
        const int64_t threads = threadCount();
        const int64_t groupFilters = m_shape.groupFilters();
        const int64_t shares =
            strips < 4 * threads && call.input.batch == 1 ? std::clamp<int64_t>(groupFilters / 64, 1, threads) : 1;
        const int64_t shareRows = divideUp(m_filters.groupBlocks, shares) * blockRows;
        const int64_t grain = taskProducts / (groups * std::min(shareRows, groupFilters) * m_places * m_stripLength);
        parallelFor(shares * strips, grain, [&](int64_t begin, int64_t end) HWY_ATTR {
            const Tensor memory(DataType::UInt8, {m_places + m_shape.taps, m_stripLength});
            uint8_t* const panel = memory.values<uint8_t>().data();
            Workspace space{panel, m_window.needsMasks() ? panel + m_places * m_stripLength : nullptr,
                            std::vector<uint64_t>(m_filters.pairing != Pairing::None ? m_shape.outChannels : 0)};
            for (int64_t task = begin; task < end; ++task) {
                const int64_t pixel = task % strips * m_stripLength;
                const int64_t pixels = std::min(m_stripLength, m_window.pixels() - pixel);
                Strip strip{planes.memory, planes.start + pixel, pixels, divideUp(pixels, tile) * tile, space.masks,
                            padding};
                if (space.masks != nullptr) m_window.writeMasks(pixel, strip.length, space.masks);
                const int64_t firstRow = task / strips * shareRows;
                for (int64_t group = firstGroup; group < firstGroup + groups; ++group) {
                    packPanel(strip, m_filters, m_offsets.data(), panel);
                    multiply(call, pixels, {group, firstRow, std::min(firstRow + shareRows, groupFilters)},
                             image * m_shape.outChannels * m_window.pixels() + pixel, space);
                    strip.start += m_shape.groupChannels * m_resampler.channelStride();
                }
            }
            for (size_t filter = 0; filter < space.saturated.size() && !call.saturation.counts.empty(); ++filter) {
                if (space.saturated[filter] > 0)
                    std::atomic_ref(call.saturation.counts[filter]) += space.saturated[filter];
            }
        });
    }

    /// `outputAt` is where the image's first filter has the panel's first pixel.
    void multiply(const Call& call, int64_t pixels, Rows rows, int64_t outputAt, Workspace& space) const {
        // Lanes past the strip's end hold junk, which is never stored or counted.
        HWY_ALIGN std::array<int32_t, blockRows * longestStrip> sums; // NOLINT(*-member-init)
        HWY_ALIGN std::array<int32_t, longestStrip> inputSums;        // NOLINT(*-member-init)
        if (!m_filters.zeroPoints.empty()) {
            const int32_t start = 0;
            multiplyPanel(space.panel, pixels, m_filters.ones(), 1, &start, inputSums.data());
        }
        const int64_t firstOfGroup = rows.group * m_shape.groupFilters();
        const auto addCounted = call.saturation.clamps ? addListedPairs<PairSums::ClampedAndCounted>
                                                       : addListedPairs<PairSums::ExactAndCounted>;
        for (int64_t first = rows.first; first < rows.end; first += blockRows) {
            const int64_t count = std::min(blockRows, rows.end - first);
            const int64_t filter = firstOfGroup + first;
            const PackedFilters::Block block = m_filters.block(rows.group, first);
            multiplyPanel(space.panel, pixels, block, count, &call.starts[filter], sums.data());
            if (!block.listed.exact.empty())
                addListedPairs<PairSums::Exact>(space.panel, pixels, m_places, block.listed.exact, sums.data(),
                                                nullptr);
            if (!block.listed.counted.empty())
                addCounted(space.panel, pixels, m_places, block.listed.counted, sums.data(), &space.saturated[filter]);
            for (int64_t row = 0; row < count && !m_filters.zeroPoints.empty(); ++row)
                subtractMultiple(inputSums.data(), m_filters.zeroPoints[filter + row], pixels,
                                 &sums[row * longestStrip]);
            store(call, sums.data(), pixels, filter, count, outputAt + filter * m_window.pixels());
        }
    }

    HWY_INLINE void store(const Call& call, const int32_t* sums, int64_t pixels, int64_t filter, int64_t rows,
                          int64_t at) const {
        const int64_t stride = m_window.pixels();
        if (call.scaling)
            return call.scaling->storeRows(sums, longestStrip, pixels, filter, rows,
                                           static_cast<uint8_t*>(call.output) + at, stride);
        for (int64_t row = 0; row < rows; ++row)
            std::copy_n(sums + row * longestStrip, pixels, static_cast<int32_t*>(call.output) + at + row * stride);
    }

    const PackedFilters& m_filters;
    FilterShape m_shape;
    Window m_window;
    Resampler m_resampler;
    int64_t m_places;
    int64_t m_stripLength;
    std::vector<int64_t> m_offsets; ///< for each place in the summation order, where it reads from a strip's start
};

} // namespace

std::shared_ptr<const Convolution> makeDense(const PackedFilters& filters, std::span<const Axis> axes) {
    return std::make_shared<Dense>(filters, axes);
}

bool byteProductsAreExact() {
    return exactByteProducts;
}

} // namespace quantscope::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace quantscope {

HWY_EXPORT(makeDense);
HWY_EXPORT(byteProductsAreExact);

bool hasExactByteProducts() {
    return HWY_DYNAMIC_DISPATCH(byteProductsAreExact)();
}

std::shared_ptr<const Convolution> denseConvolution(const PackedFilters& filters, std::span<const Axis> axes) {
    return HWY_DYNAMIC_DISPATCH(makeDense)(filters, axes);
}

} // namespace quantscope
#endif
