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
#include "core/cpu/row_copies-inl.h"

HWY_BEFORE_NAMESPACE();
namespace quantscope::HWY_NAMESPACE {
namespace {

/// A lane reads four bytes, so a vector makes every fourth output, or with stride 2 every other. Vector `i` of a tile
/// starts at this byte.
constexpr int64_t firstByteOf(int64_t i, int64_t stride) {
    return i * stride % 4 + i * stride / 4 * tile;
}

template <int64_t Stride>
HWY_INLINE Bytes inOutputOrder(Bytes codes) {
    if constexpr (Stride == 1) {
        return inOwnLanes(codes);
    } else {
        const hn::ScalableTag<uint64_t> halves;
        const auto both = hn::BitCast(
            halves, hn::TableLookupBytes(
                        codes, hn::Dup128VecFromValues(bytes, 0, 4, 1, 5, 2, 6, 3, 7, 8, 12, 9, 13, 10, 14, 11, 15)));
        return hn::BitCast(bytes, gatherFromBlocks(both));
    }
}

/// A term of three weights can move them on by a byte, which saves loading its inputs again.
constexpr bool hasShortTerms(int64_t stride) {
    return exactByteProducts && stride == 1;
}

/// A term whose weights are broadcast.
struct LoadedTerm {
    explicit LoadedTerm(const DepthwiseLayout::Term& term)
        : offset(term.offset), weights(broadcastWord(term.weights.data())) {}

    template <int64_t Stride>
    HWY_INLINE void addTo(TileSums& totals, const uint8_t* plane) const {
        Bytes inputs = hn::Zero(bytes);
        unrolled<4>([&](int64_t i) HWY_ATTR {
            const bool moves = hasShortTerms(Stride) && i % 2 == 1;
            if (!moves) inputs = inOneRegister(hn::LoadU(bytes, plane + offset + firstByteOf(i, Stride)));
            totals[i] =
                addQuads(inputs, hn::BitCast(signedBytes, moves ? hn::ShiftLeft<8>(weights) : weights), totals[i]);
        });
    }

    int64_t offset;
    Ints weights;
};

/// Puts a tile's narrowed codes in order, and leaves out the junk.
struct TileOutputs {
    std::array<uint8_t, tile> sources;
    int64_t count;
};

std::vector<TileOutputs> outputsByTile(const DepthwiseLayout& layout, int64_t stride) {
    std::array<uint8_t, tile> order{};
    hn::StoreU((stride == 1 ? inOutputOrder<1> : inOutputOrder<2>)(hn::Iota(bytes, 0)), bytes, order.data());
    std::vector<TileOutputs> tiles(divideUp(layout.outputs, tile));
    layout.outOfPlane.forEachByte([&](int64_t from, int64_t /*to*/) {
        TileOutputs& outputs = tiles[from / tile];
        outputs.sources[outputs.count++] = order[from % tile];
    });
    return tiles;
}

class Depthwise : public Convolution {
public:
    Depthwise(const PackedFilters& filters, std::span<const Axis> axes)
        : m_filters(filters),
          m_layout(axes, filters.depthwiseWeights, {hasShortTerms(axes.back().stride) ? 3 : 4, !exactByteProducts}) {
        if (BytePicker::suits(m_layout.intoPlane.length))
            m_layout.intoPlane.forEachByte([&](int64_t from, int64_t to) { m_picker.add(from, to); });
        if (picksBytes) m_tiles = outputsByTile(m_layout, axes.back().stride);
    }

    void run(const Activations& input, const OutputStage& stage, Saturation /*none can*/, void* output) const override {
        const SumScaling scaling(stage.requantizer.value()); // NOLINT(*-optional-access)
        const std::vector<int32_t> starts = m_filters.startsFor(input, stage, false);
        const int64_t grain = taskProducts / (m_layout.outputs * m_filters.shape.taps);
        parallelFor(input.batch * m_filters.shape.groups, grain, [&](int64_t begin, int64_t end) HWY_ATTR {
            runChannels(input, scaling, starts, begin, end, static_cast<uint8_t*>(output));
        });
    }

private:
    static constexpr int64_t taskProducts = 1 << 19; // less work than this is not worth waking a thread
    static constexpr int64_t cachedBytes = (picksBytes ? 16 : 8) << 10;

    /// Some channels that go through each step together, since a load that follows its store closely has to wait.
    struct Batch {
        const uint8_t* planes;
        int64_t firstFilter;
        std::span<const int32_t> starts;
        std::span<uint8_t> codes;
        const uint8_t* nextInput;
    };

    void runChannels(const Activations& input, const SumScaling& scaling, std::span<const int32_t> starts,
                     int64_t begin, int64_t end, uint8_t* output) const {
        const int64_t together = std::clamp<int64_t>(cachedBytes / m_layout.planeBytes, 1, end - begin);
        const int64_t codeBytes = divideUp(m_layout.outputs, tile) * tile;
        const int64_t inputPixels = input.inputPixels();
        const int64_t outputPixels = input.outputPixels();
        const uint8_t zero = input.unsignedZeroPoint();
        // The first term may start a byte early, and the last tile reads on.
        const Tensor planeStorage(DataType::UInt8, {together * m_layout.planeBytes + 4 * tile});
        const std::span<uint8_t> planes = planeStorage.values<uint8_t>().subspan(tile);
        std::memset(planes.data() - tile, zero, planeStorage.size());
        const Tensor codeStorage(DataType::UInt8, {picksBytes ? 0 : together * codeBytes + tile});
        const auto convolve = input.axes.back().stride == 1 ? &Depthwise::convolve<1> : &Depthwise::convolve<2>;

        for (int64_t first = begin, count = 0; first < end; first += count) {
            const int64_t filter = first % m_filters.shape.groups;
            count = std::min({together, end - first, m_filters.shape.groups - filter});
            const std::span<const uint8_t> unread = input.codes.bytes.subspan(first * inputPixels);
            const std::span unwritten(output + first * outputPixels, output + end * outputPixels);
            const std::span<uint8_t> codes = picksBytes ? unwritten : codeStorage.values<uint8_t>();
            if (BytePicker::suits(m_layout.intoPlane.length))
                m_picker.copy(count, {unread, inputPixels}, {planes, m_layout.planeBytes}, input.codes.isSigned);
            else
                copyRows(m_layout.intoPlane, count, {unread, inputPixels}, {planes, m_layout.planeBytes},
                         input.codes.isSigned, zero);
            (this->*convolve)(
                {planes.data(), filter, starts.subspan(filter, count), codes, unread.data() + count * inputPixels},
                scaling);
            if (!picksBytes)
                copyRows(m_layout.outOfPlane, count, {codes, codeBytes}, {unwritten, outputPixels}, scaling.isSigned(),
                         0);
        }
    }

    /// Where bytes can be picked, the codes are final. Otherwise they are unsigned, and have the planes' junk.
    template <int64_t Stride>
    HWY_FLATTEN void convolve(const Batch& batch, const SumScaling& scaling) const {
        const int64_t outputs = m_layout.outputs;
        const int64_t planeBytes = m_layout.planeBytes;
        const TileOutputs* const tiles = m_tiles.data();
        const DepthwiseLayout::Term* terms = m_layout.terms.data() + m_layout.firstTerms[batch.firstFilter];
        const size_t* firstTerm = &m_layout.firstTerms[batch.firstFilter];
        const Multiplier* own = &scaling.multiplierOf(batch.firstFilter);
        const int64_t multiplierStep = scaling.multiplierStep();
        const Bytes sign = scaling.sign();
        const uint8_t* plane = batch.planes;
        const uint8_t* nextInput = batch.nextInput;
        uint8_t* codes = batch.codes.data();
        const uint8_t* const end = std::to_address(batch.codes.end());
        scaling.with([&](const auto& toCodes) HWY_ATTR __attribute__((always_inline)) {
            for (const int32_t& start : batch.starts) {
                const Ints first = broadcastWord(&start);
                const Multiplier multiplier = *own;
                const size_t termCount = firstTerm[1] - firstTerm[0];
                const auto forTiles = [&](const auto& addTerms) HWY_ATTR __attribute__((always_inline)) {
                    const TileOutputs* kept = tiles;
                    const uint8_t* at = plane;
                    do {
                        TileSums sums{first, first, first, first};
                        addTerms(sums, at);
                        unrolled<4>([&](int64_t i) HWY_ATTR { sums[i] = inOneRegister(sums[i]); });
                        const Bytes found = toCodes(sums, multiplier);
                        if constexpr (picksBytes) {
                            const auto sources = hn::IndicesFromVec(bytes, hn::LoadU(bytes, kept->sources.data()));
                            storeUpTo(hn::TableLookupLanes(found, sources) ^ sign, codes, end - codes);
                            codes += kept++->count;
                        } else {
                            hn::Store(inOutputOrder<Stride>(found), bytes, std::exchange(codes, codes + tile));
                        }
                        unrolled<Stride * Stride>([&](int64_t i) { __builtin_prefetch(nextInput + i * tile, 0, 2); });
                        nextInput += Stride * Stride * tile;
                    } while ((at += Stride * tile) < plane + Stride * outputs);
                };
                if (termCount == 3) { // a 3x3 window, whose weights can stay in registers
                    forTiles([loaded = std::array{LoadedTerm(terms[0]), LoadedTerm(terms[1]), LoadedTerm(terms[2])}](
                                 TileSums& sums, const uint8_t* at) HWY_ATTR {
                        unrolled<3>([&](int64_t i) HWY_ATTR { loaded[i].template addTo<Stride>(sums, at); });
                    });
                } else {
                    forTiles([&](TileSums& sums, const uint8_t* at) HWY_ATTR {
                        for (const auto& term : std::span(terms, termCount)) LoadedTerm(term).addTo<Stride>(sums, at);
                    });
                }
                terms += termCount;
                ++firstTerm;
                plane += planeBytes;
                own += multiplierStep;
            }
        });
    }

    const PackedFilters& m_filters;
    DepthwiseLayout m_layout;
    BytePicker m_picker;
    std::vector<TileOutputs> m_tiles;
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
