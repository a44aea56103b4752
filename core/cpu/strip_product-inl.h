// Finishes one strip of a dense convolution: products, listed pairs, zero points and requantization.

// Highway compiles this file once for each instruction set, so its guard must toggle.
#if defined(QUANTSCOPE_STRIP_PRODUCT_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef QUANTSCOPE_STRIP_PRODUCT_INL_H
#undef QUANTSCOPE_STRIP_PRODUCT_INL_H
#else
#define QUANTSCOPE_STRIP_PRODUCT_INL_H
#endif

#include <atomic>

#include "core/conv/device.h"
#include "core/cpu/listed_pairs-inl.h"
#include "core/cpu/lone_pixel-inl.h"
#include "core/cpu/multiply-inl.h"

HWY_BEFORE_NAMESPACE();
namespace quantscope::HWY_NAMESPACE {

/// What the tasks of one convolution share.
struct DenseCall {
    DenseCall(const PackedFilters& filters, const Activations& input, const OutputStage& stage, Saturation saturation,
              void* output)
        : scaling(stage.requantizer),
          starts(filters.startsFor(input, stage, true)),
          saturation(saturation),
          output(output),
          outputPixels(input.outputPixels()) {
        starts.resize(starts.size() + tile);
        if (!exactByteProducts || !scaling || !scaling->shrinksInFloat() || !filters.zeroPoints.empty()) return;
        factors.resize(starts.size());
        const Multiplier* const multipliers = &scaling->multiplierOf(0);
        for (int64_t i = 0, step = scaling->multiplierStep(); i < filters.shape.outChannels; ++i)
            factors[i] = multipliers[i * step].real;
    }

    std::optional<SumScaling> scaling;
    std::vector<int32_t> starts;
    std::vector<float> factors; ///< if a CodeWriter can finish the sums
    Saturation saturation;
    void* output;
    int64_t outputPixels;
};

/// One for each task.
class StripProduct {
public:
    StripProduct(const PackedFilters& filters, const DenseCall& call) // NOLINT(*-member-init)
        : m_filters(filters),
          m_call(call),
          m_loneStride(std::ssize(filters.sources) / 4 + PackedFilters::spareQuads),
          m_saturated(filters.pairing != Pairing::None ? filters.shape.outChannels : 0) {}

    /// For the rows `[first, end)` of a group. `outputAt` is where the image's first filter has the panel's first
    /// pixel.
    void multiply(const Panel& panel, int64_t group, int64_t first, int64_t end, int64_t outputAt) {
        setLonePixelsApart(panel, end - first);
        if (!m_filters.zeroPoints.empty()) {
            const BlockSums zeros{};
            sumAll(panel, {m_filters.ones(), 1, zeros.data()});
            std::copy_n(m_sums.begin(), longestStrip, m_inputSums.begin());
        }
        for (int64_t row = first; row < end; row += blockRows) {
            const int64_t filter = group * m_filters.shape.groupFilters() + row;
            multiplyBlock(panel, {m_filters.block(group, row), std::min(blockRows, end - row), &m_call.starts[filter]},
                          filter, outputAt + filter * m_call.outputPixels);
        }
    }

    void reportSaturation() const {
        for (size_t filter = 0; filter < std::min(m_saturated.size(), m_call.saturation.counts.size()); ++filter) {
            if (m_saturated[filter] > 0) std::atomic_ref(m_call.saturation.counts[filter]) += m_saturated[filter];
        }
    }

private:
    static constexpr int64_t blockRows = PackedFilters::blockRows;

    /// A strip's last few pixels may be quicker alone than as part of a vector.
    void setLonePixelsApart(const Panel& panel, int64_t rows) {
        const int64_t rest = panel.pixels % lanes;
        const int64_t places = std::ssize(m_filters.sources);
        const int64_t passes = divideUp(rest, pixelsTogether);
        // In places of one filter and vector. Sums are slow to spread over the rows, and inputs to gather.
        const int64_t blockCost =
            passes * places * (exactByteProducts ? 3 : 2) + rest * 80 + (exactByteProducts ? 160 : 400);
        const bool isQuicker =
            blockCost * divideUp(rows, blockRows) + rest * places * 4 <= (places + 32) * rows * 5 / 4;
        m_inVectors = isQuicker ? panel.pixels - rest : panel.pixels;
        m_loneQuads.resize(isQuicker ? passes * pixelsTogether * m_loneStride : 0);
        for (int64_t pixel = m_inVectors; pixel < panel.pixels; ++pixel)
            panel.gather(pixel, &m_loneQuads[(pixel - m_inVectors) * m_loneStride]);
    }

    /// Calls `use(pixel, count, sums)` for a few at a time. The sums lack their starts.
    template <class Use>
    HWY_INLINE void forLonePixels(const Panel& panel, const BlockRows& rows, const Use& use) const {
        for (int64_t pixel = m_inVectors; pixel < panel.pixels; pixel += pixelsTogether) {
            std::array<BlockSums, pixelsTogether> found; // NOLINT(*-member-init)
            const int64_t count = std::min(pixelsTogether, panel.pixels - pixel);
            sumPixels(&m_loneQuads[(pixel - m_inVectors) * m_loneStride], m_loneStride, count, rows.block,
                      found.data());
            use(pixel, count, found.data());
        }
    }

    void sumAll(const Panel& panel, const BlockRows& rows) {
        multiplyPanel(panel, m_inVectors, rows, SumWriter{m_sums.data()});
        forLonePixels(panel, rows, [&](int64_t pixel, int64_t count, const BlockSums* found) {
            for (int64_t i = 0; i < count; ++i) {
                unrolled<blockRows>([&](int64_t row) {
                    m_sums[row * longestStrip + pixel + i] =
                        static_cast<int32_t>(int64_t{found[i][row]} + rows.starts[row]);
                });
            }
        });
    }

    HWY_FLATTEN void writeCodes(const Panel& panel, const BlockRows& rows, const CodeWriter& writer) const {
        multiplyPanel(panel, m_inVectors, rows, writer);
        forLonePixels(panel, rows, [&](int64_t pixel, int64_t count, const BlockSums* found) HWY_ATTR {
            for (int64_t row = 0; row < rows.count; row += lanes) {
                const auto sums = [&](int64_t i) HWY_ATTR {
                    return hn::LoadU(ints, &found[std::min(i, count - 1)][row]) + hn::LoadU(ints, rows.starts + row);
                };
                writer.writePixels(row, std::min(lanes, rows.count - row), pixel, count,
                                   {sums(0), sums(1), sums(2), sums(3)});
            }
        });
    }

    void multiplyBlock(const Panel& panel, const BlockRows& rows, int64_t filter, int64_t at) {
        const PackedFilters::Listed& listed = rows.block.listed;
        if constexpr (exactByteProducts) {
            if (m_call.scaling && !m_call.factors.empty() && listed.counted.empty())
                return writeCodes(panel, rows,
                                  {m_call.scaling->unsignedZero(), m_call.scaling->sign(), &m_call.factors[filter],
                                   static_cast<uint8_t*>(m_call.output) + at, m_call.outputPixels, m_inVectors});
        }
        sumAll(panel, rows);
        if (!listed.exact.empty()) addListedPairs<PairSums::Exact>(panel, listed.exact, m_sums.data(), nullptr);
        if (!listed.counted.empty()) {
            (m_call.saturation.clamps ? addListedPairs<PairSums::ClampedAndCounted>
                                      : addListedPairs<PairSums::ExactAndCounted>)(panel, listed.counted, m_sums.data(),
                                                                                   &m_saturated[filter]);
        }
        for (int64_t row = 0; row < rows.count && !m_filters.zeroPoints.empty(); ++row) {
            const Ints zero = hn::Set(ints, m_filters.zeroPoints[filter + row]);
            int32_t* const sums = &m_sums[row * longestStrip];
            for (int64_t i = 0; i < panel.pixels; i += lanes)
                hn::Store(hn::Load(ints, sums + i) - hn::Load(ints, &m_inputSums[i]) * zero, ints, sums + i);
        }
        const int64_t stride = m_call.outputPixels;
        if (m_call.scaling)
            return m_call.scaling->storeRows(m_sums.data(), longestStrip, panel.pixels, filter, rows.count,
                                             static_cast<uint8_t*>(m_call.output) + at, stride);
        for (int64_t row = 0; row < rows.count; ++row)
            std::copy_n(&m_sums[row * longestStrip], panel.pixels,
                        static_cast<int32_t*>(m_call.output) + at + row * stride);
    }

    // Lanes past a strip's end hold junk, which is never stored or counted.
    HWY_ALIGN std::array<int32_t, blockRows * longestStrip> m_sums;
    HWY_ALIGN std::array<int32_t, longestStrip> m_inputSums;
    const PackedFilters& m_filters;
    const DenseCall& m_call;
    int64_t m_inVectors = 0; ///< the pixels before the lone ones
    int64_t m_loneStride;
    std::vector<uint32_t> m_loneQuads;
    std::vector<uint64_t> m_saturated;
};

} // namespace quantscope::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
