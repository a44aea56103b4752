#include <algorithm>
#include <array>

#include "core/base/parallel.h"
#include "core/base/tensor.h"
#include "core/cpu/convolution.h"
#include "core/cpu/depthwise_layout.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/cpu/depthwise.cpp"
#include <hwy/foreach_target.h>

#include "core/conv/requantize-inl.h"
#include "core/cpu/products-inl.h"

HWY_BEFORE_NAMESPACE();
namespace quantscope::HWY_NAMESPACE {
namespace {

/// Channels of one buffer, and how far it may be touched.
template <class Byte>
struct Channels {
    Byte* start;
    int64_t stride;
    const uint8_t* end;
};

/// Rows move in whole vectors, so up to a vector after each is overwritten with `fill`, until the next row is written.
template <int64_t Width, bool IsOneVector>
void copyRowsIn(const RowCopies& copies, int64_t channels, Channels<const uint8_t> input, Channels<uint8_t> output,
                bool flipSign, uint8_t fill) {
    const hn::CappedTag<uint8_t, Width> tag;
    const int64_t length = copies.length;
    const int64_t last = IsOneVector ? 0 : (length - 1) / Width * Width;
    const auto sign = hn::ResizeBitCast(tag, signFlip(flipSign));
    const auto inRow = hn::VecFromMask(tag, hn::FirstN(tag, copies.length - last));
    const auto signOrFill = hn::IfVecThenElse(inRow, sign, hn::Set(tag, fill));
    for (; channels > 0; --channels, input.start += input.stride, output.start += output.stride) {
        const auto forRows = [&](const auto& copy) HWY_ATTR __attribute__((always_inline)) {
            for (RowCopies::Run run : copies.runs) {
                const uint8_t* from = input.start + run.from;
                uint8_t* to = output.start + run.to;
                for (; run.count > 0; --run.count, from += run.fromStep, to += run.toStep) copy(from, to);
            }
        };
        if (input.end - input.start < input.stride + Width || output.end - output.start < output.stride + Width) {
            forRows([&](const uint8_t* from, uint8_t* to) HWY_ATTR {
                for (int64_t i = 0; i < length; i += Width)
                    hn::StoreN(hn::LoadN(tag, from + i, length - i) ^ sign, tag, to + i, length - i);
            });
        } else {
            forRows([&](const uint8_t* from, uint8_t* to) HWY_ATTR {
                for (int64_t i = 0; i < last; i += Width) hn::StoreU(hn::LoadU(tag, from + i) ^ sign, tag, to + i);
                hn::StoreU((hn::LoadU(tag, from + last) & inRow) ^ signOrFill, tag, to + last);
            });
        }
    }
}

void copyRows(const RowCopies& copies, int64_t channels, Channels<const uint8_t> input, Channels<uint8_t> output,
              bool flipSign, uint8_t fill) {
    if (copies.length == 0) return;
    const auto copy = copies.length <= 16     ? copyRowsIn<16, true>
                      : copies.length <= tile ? copyRowsIn<tile, true>
                                              : copyRowsIn<tile, false>;
    copy(copies, channels, input, output, flipSign, fill);
}

/// A lane reads four bytes, so a vector makes every fourth output, or with stride 2 every other. Vector `i` of a tile
/// starts at this byte.
constexpr int64_t firstByteOf(int64_t i, int64_t stride) {
    return i * stride % 4 + i * stride / 4 * tile;
}

template <int64_t Stride>
HWY_INLINE Bytes inOutputOrder(Bytes codes) {
    if constexpr (Stride == 1) {
        return hn::TableLookupBytes(
            codes, hn::Dup128VecFromValues(bytes, 0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15));
    } else {
        const hn::ScalableTag<uint64_t> halves;
        const auto both = hn::BitCast(
            halves, hn::TableLookupBytes(
                        codes, hn::Dup128VecFromValues(bytes, 0, 4, 1, 5, 2, 6, 3, 7, 8, 12, 9, 13, 10, 14, 11, 15)));
        return hn::BitCast(bytes, gatherFromBlocks(both));
    }
}

using Terms = std::span<const DepthwiseLayout::Term>;

template <int64_t Stride>
HWY_INLINE TileSums sumsOfTile(const uint8_t* plane, Terms terms, Ints start) {
    TileSums totals{start, start, start, start};
    for (const DepthwiseLayout::Term& term : terms) {
        const auto weights = hn::BitCast(signedBytes, broadcastWord(term.weights.data()));
        HWY_UNROLL(4)
        for (int64_t i = 0; i < 4; ++i)
            totals[i] =
                addQuads(ints, hn::LoadU(bytes, plane + term.offset + firstByteOf(i, Stride)), weights, totals[i]);
    }
    return totals;
}

class Depthwise : public Convolution {
public:
    Depthwise(const PackedFilters& filters, std::span<const Axis> axes)
        : m_filters(filters), m_layout(axes, filters.depthwiseWeights, !exactByteProducts) {}

    void run(const Activations& input, const OutputStage& stage, Saturation /*none can*/, void* output) const override {
        const int64_t grain = taskProducts / (m_layout.outputs * m_filters.shape.taps);
        parallelFor(input.batch * m_filters.shape.groups, grain, [&](int64_t begin, int64_t end) HWY_ATTR {
            runChannels(input, stage, begin, end, static_cast<uint8_t*>(output));
        });
    }

private:
    static constexpr int64_t taskProducts = 1 << 19; // less work than this is not worth waking a thread
    static constexpr int64_t cachedBytes = 8 << 10;

    /// Small planes go through each step together, since a load that follows its store closely has to wait.
    void runChannels(const Activations& input, const OutputStage& stage, int64_t begin, int64_t end,
                     uint8_t* output) const {
        const Requantizer& requantizer = stage.requantizer.value(); // NOLINT(*-optional-access)
        const SumScaling scaling(requantizer);
        const int64_t together = std::clamp<int64_t>(cachedBytes / m_layout.planeBytes, 1, end - begin);
        const int64_t codeBytes = (m_layout.outputs + tile - 1) / tile * tile;
        const int64_t inputPixels = input.inputPixels();
        const int64_t outputPixels = input.outputPixels();
        const uint8_t zero = input.unsignedZeroPoint();
        // The first term may start a byte early, and the last tile reads on.
        std::vector<uint8_t> storage(1 + together * m_layout.planeBytes + 3 * tile, zero);
        uint8_t* const planes = storage.data() + 1;
        const Tensor codeStorage(DataType::UInt8, {together * codeBytes + tile});
        uint8_t* const codes = codeStorage.values<uint8_t>().data();
        const auto convolve =
            input.axes.back().stride == 1 ? &Depthwise::convolvePlanes<1> : &Depthwise::convolvePlanes<2>;

        for (int64_t first = begin, count = 0; first < end; first += count) {
            const int64_t filter = first % m_filters.shape.groups;
            count = std::min({together, end - first, m_filters.shape.groups - filter});
            copyRows(
                m_layout.intoPlane, count,
                {input.codes.bytes.data() + first * inputPixels, inputPixels, std::to_address(input.codes.bytes.end())},
                {planes, m_layout.planeBytes, std::to_address(storage.end())}, input.codes.isSigned, zero);
            (this->*convolve)(planes, zero, stage, scaling, filter, filter + count, codes);
            copyRows(m_layout.outOfPlane, count, {codes, codeBytes, codes + codeStorage.size()},
                     {output + first * outputPixels, outputPixels, output + end * outputPixels}, requantizer.isSigned,
                     0);
        }
    }

    /// Rounding is a long chain of steps, so each tile's overlaps the products of the next.
    template <int64_t Stride>
    HWY_FLATTEN void convolvePlanes(const uint8_t* plane, int64_t zero, const OutputStage& stage,
                                    const SumScaling& scaling, int64_t first, int64_t end,
                                    uint8_t* HWY_RESTRICT codes) const {
        const int64_t outputs = m_layout.outputs;
        scaling.with([&](const auto& toCodes) HWY_ATTR __attribute__((always_inline)) {
            TileSums waiting{};
            const Multiplier* multiplier = nullptr;
            const auto finish = [&]() HWY_ATTR __attribute__((always_inline)) {
                hn::Store(inOutputOrder<Stride>(toCodes(waiting, *multiplier)), bytes, codes);
                codes += tile;
            };
            for (int64_t filter = first; filter < end; ++filter, plane += m_layout.planeBytes) {
                const Terms terms = m_layout.termsOf(filter);
                const Ints start =
                    hn::Set(ints, static_cast<int32_t>(stage.biasOf(filter) - zero * m_filters.sums[filter]));
                const Multiplier* const own = &scaling.multiplierOf(filter);
                for (int64_t at = 0; at < outputs; at += tile) {
                    const TileSums sums = sumsOfTile<Stride>(plane + at * Stride, terms, start);
                    if (multiplier != nullptr) finish();
                    waiting = sums;
                    multiplier = own;
                }
            }
            finish();
        });
    }

    const PackedFilters& m_filters;
    DepthwiseLayout m_layout;
};

} // namespace

std::shared_ptr<const Convolution> makeDepthwise(const PackedFilters& filters, std::span<const Axis> axes) {
    return std::make_shared<Depthwise>(filters, axes);
}

} // namespace quantscope::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace quantscope {

HWY_EXPORT(makeDepthwise);

std::shared_ptr<const Convolution> depthwiseConvolution(const PackedFilters& filters, std::span<const Axis> axes) {
    return HWY_DYNAMIC_DISPATCH(makeDepthwise)(filters, axes);
}

} // namespace quantscope
#endif
