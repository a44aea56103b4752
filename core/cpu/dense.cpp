#include "core/cpu/convolution.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/cpu/dense.cpp"
#include <hwy/foreach_target.h>

#include "core/cpu/strip_product-inl.h"

HWY_BEFORE_NAMESPACE();
namespace quantscope::HWY_NAMESPACE {
namespace {

/// A task takes some groups of one image, some strips of output pixels, and some of each group's filters.
class Dense : public Convolution {
public:
    Dense(const PackedFilters& filters, std::span<const Axis> axes)
        : m_filters(filters),
          m_shape(filters.shape),
          m_window(axes),
          m_resampler(m_window),
          m_places(std::ssize(filters.sources)),
          m_isPacked(filters.sections == 1),
          m_sectionQuads(m_places / 4 / filters.sections),
          m_planeLength(divideUp(m_window.planes() * m_window.pixels(), tile) * tile),
          m_quadStride(4 * (m_isPacked ? tile : m_planeLength | tile)), // odd, to spread over a cache's sets
          m_stripLength(std::clamp(panelBytes / (4 * m_sectionQuads) / tile * tile, tile, longestStrip - tile)) {
        if (m_isPacked) {
            for (const auto [channel, tap] : filters.sources)
                m_offsets.push_back(channel * m_resampler.channelStride() + m_window.offsets()[tap]);
        } else { // a tap that reads further off than this is masked whole
            for (const int64_t offset : m_window.offsets())
                m_offsets.push_back(4 * std::clamp(offset, -m_planeLength, m_planeLength));
        }
    }

    void run(const Activations& input, const OutputStage& stage, Saturation saturation, void* output) const override {
        const DenseCall call(m_filters, input, stage, saturation, output);
        const int64_t groupBytes = m_shape.groupChannels * m_resampler.channelStride();
        const int64_t groupsPerTask = std::clamp<int64_t>(planeBytes / groupBytes, 1, m_shape.groups);
        const int64_t tasksPerImage = divideUp(m_shape.groups, groupsPerTask);
        parallelFor(input.batch * tasksPerImage, 1, [&](int64_t begin, int64_t end) HWY_ATTR {
            for (int64_t task = begin; task < end; ++task) {
                const int64_t first = task % tasksPerImage * groupsPerTask;
                runGroups(call, input, task / tasksPerImage, first, std::min(groupsPerTask, m_shape.groups - first));
            }
        });
    }

private:
    static constexpr int64_t panelBytes = (exactByteProducts ? 32 : 16) << 10; // most of a first-level cache
    static constexpr int64_t planeBytes = 192 << 10; // of the groups that share a task's masks
    static constexpr int64_t taskProducts = 1 << 20; // less work than this is not worth waking a thread
    static constexpr int64_t blockRows = PackedFilters::blockRows;

    /// Of the one section of a packed panel.
    static constexpr std::array<int64_t, 1> noOffset{};

    /// The quads of some groups, between margins for the taps that slide off.
    [[nodiscard]] Tensor interleaved(const Activations& input, int64_t firstChannel, int64_t groups) const {
        const Tensor quads(DataType::UInt8, {groups * m_sectionQuads + 2, m_quadStride});
        const int64_t stride = m_resampler.channelStride();
        const int64_t cachedQuads = divideUp(16 << 10, m_quadStride);
        parallelFor(groups * m_sectionQuads, (1 << 16) / m_quadStride, [&](int64_t quad, int64_t end) HWY_ATTR {
            while (quad < end) {
                const int64_t channel = quad % m_sectionQuads * 4;
                const int64_t count = std::min(4 * std::min(cachedQuads, end - quad), m_shape.groupChannels - channel);
                const Planes planes =
                    m_resampler.planes(input.codes, input.unsignedZeroPoint(),
                                       firstChannel + quad / m_sectionQuads * m_shape.groupChannels + channel, count);
                for (int64_t i = 0; i < count; i += 4)
                    interleaveChannels(planes.memory, planes.start + i * stride, stride, count - i, m_planeLength,
                                       &quads.values<uint8_t>()[++quad * m_quadStride]);
            }
        });
        return quads;
    }

    void runGroups(const DenseCall& call, const Activations& input, int64_t image, int64_t firstGroup,
                   int64_t groups) const {
        const uint8_t padding = input.unsignedZeroPoint();
        const int64_t firstChannel = (image * m_shape.groups + firstGroup) * m_shape.groupChannels;
        const Planes planes =
            m_isPacked ? m_resampler.planes(input.codes, padding, firstChannel, groups * m_shape.groupChannels)
                       : Planes();
        const Tensor shared = m_isPacked ? Tensor() : interleaved(input, firstChannel, groups);

        // The last strip also takes a few pixels that would be too little work alone.
        const int64_t strips = std::max<int64_t>(divideUp(m_window.pixels() - lanes, m_stripLength), 1);
        // With too few strips to keep the threads even, filters are shared out too, and each share packs its own panel.
        const int64_t threads = threadCount();
        const int64_t groupFilters = m_shape.groupFilters();
        const int64_t shares =
            strips < 4 * threads && input.batch == 1 ? std::clamp<int64_t>(groupFilters / 64, 1, threads) : 1;
        const int64_t shareRows = divideUp(m_filters.groupBlocks, shares) * blockRows;
        const int64_t grain = taskProducts / (groups * std::min(shareRows, groupFilters) * m_places * m_stripLength);
        const int64_t maskBytes = m_isPacked ? 1 : 4;
        parallelFor(shares * strips, grain, [&](int64_t begin, int64_t end) HWY_ATTR {
            const int64_t packedPlaces = m_isPacked ? m_places : 0;
            const Tensor memory(DataType::UInt8, {packedPlaces + m_shape.taps * maskBytes, m_stripLength + tile});
            uint8_t* const packed = memory.values<uint8_t>().data();
            uint8_t* const masks =
                m_window.needsMasks() || !m_isPacked ? packed + packedPlaces * (m_stripLength + tile) : nullptr;
            StripProduct product(m_filters, call);
            for (int64_t task = begin; task < end; ++task) {
                const int64_t pixel = task % strips * m_stripLength;
                const int64_t pixels = task % strips == strips - 1 ? m_window.pixels() - pixel : m_stripLength;
                Strip strip{planes.memory, planes.start + pixel, pixels, divideUp(pixels, tile) * tile, masks, padding};
                if (masks != nullptr) m_window.writeMasks(pixel, strip.length, maskBytes, masks);
                const int64_t firstRow = task / strips * shareRows;
                for (int64_t group = 0; group < groups; ++group) {
                    const int64_t sharedAt = (group * m_sectionQuads + 1) * m_quadStride + 4 * pixel;
                    product.multiply(m_isPacked ? packedPanel(strip, packed)
                                                : sharedPanel(strip, &shared.values<uint8_t>()[sharedAt]),
                                     firstGroup + group, firstRow, std::min(firstRow + shareRows, groupFilters),
                                     image * m_shape.outChannels * m_window.pixels() + pixel);
                    strip.start += m_shape.groupChannels * m_resampler.channelStride();
                }
            }
            product.reportSaturation();
        });
    }

    Panel packedPanel(const Strip& strip, uint8_t* memory) const {
        packPanel(strip, m_filters, m_offsets.data(), memory);
        return {memory, strip.pixels, m_sectionQuads, m_quadStride, m_places * tile, noOffset};
    }

    Panel sharedPanel(const Strip& strip, const uint8_t* quads) const {
        return {quads,     strip.pixels, m_sectionQuads,   m_quadStride, 4 * tile,
                m_offsets, strip.masks,  4 * strip.length, strip.padding};
    }

    const PackedFilters& m_filters;
    FilterShape m_shape;
    Window m_window;
    Resampler m_resampler;
    int64_t m_places;
    bool m_isPacked;
    int64_t m_sectionQuads;
    int64_t m_planeLength; ///< of all the planes of a channel, in whole tiles
    int64_t m_quadStride;
    int64_t m_stripLength;
    std::vector<int64_t>
        m_offsets; ///< where each place of a packed panel reads, or else each tap, from a strip's start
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
