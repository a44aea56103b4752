#include "core/kernels/histogram.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <numeric>
#include <stdexcept>
#include <utility>

namespace quantscope {
namespace {

/// Extends `counts`, which starts at bin `first`, to hold bins `low` to `high`.
void cover(std::vector<uint64_t>& counts, int32_t& first, int32_t low, int32_t high) {
    if (counts.empty()) first = low;
    if (low < first) counts.insert(counts.begin(), std::exchange(first, low) - low, 0);
    counts.resize(std::max<int64_t>(std::ssize(counts), high - first + 1));
}

// A quarter-octave bin is named by the exponent and first two mantissa bits of the floats just below its upper edge.
constexpr int quarterOctaveShift = 21;

int32_t amaxBin(float amax) {
    return (std::bit_cast<int32_t>(amax) - 1) >> quarterOctaveShift;
}

float lowerEdge(int64_t bin) {
    return std::min(std::bit_cast<float>(static_cast<int32_t>(bin) << quarterOctaveShift),
                    std::numeric_limits<float>::max());
}

} // namespace

Histogram::Histogram(int resolutionBits, const Extent& extent, std::vector<uint64_t> counts)
    : m_resolutionBits(resolutionBits) {
    if (!extent.isEmpty() && !(std::isfinite(extent.low) && std::isfinite(extent.high)))
        throw std::runtime_error("a range is not finite");
    widenTo(extent);
    if (counts.size() != m_counts.size()) throw std::runtime_error("a histogram does not fit its range");
    m_counts = std::move(counts);
}

void Histogram::widenTo(const Extent& extent) {
    m_extent.merge(extent);
    if (m_extent.isEmpty()) return;
    constexpr float tiny = 1e-30F; // keeps 1 / width a finite float
    const int exponent = std::ilogb(std::max({-m_extent.low, m_extent.high, tiny})) + 1 - m_resolutionBits;
    if (!m_counts.empty() && exponent != m_widthExponent) {
        const int shift = std::min(exponent - m_widthExponent, 31);
        std::vector<uint64_t> joined(m_counts.size());
        for (int32_t i = 0; i < std::ssize(m_counts); ++i) {
            joined[((m_firstBin + i) >> shift) - (m_firstBin >> shift)] += m_counts[i];
        }
        while (joined.size() > 1 && joined.back() == 0) joined.pop_back();
        m_counts = std::move(joined);
        m_firstBin >>= shift;
    }
    m_widthExponent = exponent;
    const auto binOf = [&](double value) { return static_cast<int32_t>(std::floor(std::ldexp(value, -exponent))); };
    // Bin 0 is always there: a tiny negative value times a tiny factor can underflow into it.
    cover(m_counts, m_firstBin, std::min(binOf(m_extent.low), 0), std::max(binOf(m_extent.high), 0));
}

void Histogram::add(std::span<const float> values) {
    widenTo(extentOf(values));
    if (!m_counts.empty()) countBins(values, std::ldexp(1.0F, -m_widthExponent), m_firstBin, m_counts);
}

void Histogram::merge(Histogram other) {
    widenTo(other.m_extent);
    other.widenTo(m_extent);
    for (size_t i = 0; i < other.m_counts.size(); ++i) m_counts[i] += other.m_counts[i];
}

double Histogram::edge(int64_t index) const {
    return std::ldexp(static_cast<double>(m_firstBin + index), m_widthExponent);
}

Extent Histogram::withoutTails(double share) const {
    if (m_counts.empty()) return m_extent;
    const auto allowed =
        static_cast<uint64_t>(share * static_cast<double>(std::reduce(m_counts.begin(), m_counts.end())));
    int64_t first = 0;
    int64_t last = std::ssize(m_counts) - 1;
    for (uint64_t cut = 0; first < last && (cut += m_counts[first]) <= allowed;) ++first;
    for (uint64_t cut = 0; last > first && (cut += m_counts[last]) <= allowed;) --last;
    return {static_cast<float>(std::max<double>(m_extent.low, edge(first))),
            static_cast<float>(std::min<double>(m_extent.high, edge(last + 1))), m_extent.nonFinite};
}

Tensor blockAmax(const Tensor& values, size_t axis, int64_t blockSize) {
    Shape shape = values.shape();
    const int64_t length = shape[axis];
    const int64_t blocks = shape[axis] = (length + blockSize - 1) / blockSize;
    const int64_t inner = elementCount(std::span(shape).subspan(axis + 1));
    Tensor maxima(DataType::Float32, shape);
    for (int64_t i = 0; std::cmp_less(i * length * inner, values.size()); ++i) {
        const std::span<const float> slab = values.values<const float>().subspan(i * length * inner, length * inner);
        float* const amax = &maxima.values<float>()[i * blocks * inner];
        if (inner == 1) runAmax(slab, blockSize, amax);
        for (int64_t block = 0; inner > 1 && block < blocks; ++block) {
            const int64_t rows = std::min(blockSize, length - block * blockSize);
            columnAmax(slab.subspan(block * blockSize * inner, rows * inner), inner, amax + block * inner);
        }
    }
    return maxima;
}

void BlockHistogram::add(const Tensor& values, size_t axis, const BlockRule& rule) {
    const Tensor maxima = blockAmax(values, axis, rule.size);
    std::array<uint64_t, 256> codes{};
    for (const float amax : maxima.values<const float>()) {
        if (std::isinf(amax)) continue;
        ++codes[e8m0Code(amax, rule.largestElement, rule.rule)];
        if (amax == 0) {
            ++m_seen.zeros;
            continue;
        }
        const int32_t bin = amaxBin(amax);
        if (bin < m_seen.firstBin || bin - m_seen.firstBin >= std::ssize(m_seen.counts))
            cover(m_seen.counts, m_seen.firstBin, bin, bin);
        ++m_seen.counts[bin - m_seen.firstBin];
    }
    for (int code = 0; code < std::ssize(codes); ++code) {
        if (codes[code] > 0) m_seen.codes[code] += codes[code];
    }
}

void BlockHistogram::merge(const BlockHistogram& other) {
    m_seen.zeros += other.m_seen.zeros;
    for (const auto& [code, count] : other.m_seen.codes) m_seen.codes[code] += count;
    if (other.m_seen.counts.empty()) return;
    cover(m_seen.counts, m_seen.firstBin, other.m_seen.firstBin,
          other.m_seen.firstBin + static_cast<int32_t>(other.m_seen.counts.size()) - 1);
    for (size_t i = 0; i < other.m_seen.counts.size(); ++i)
        m_seen.counts[other.m_seen.firstBin - m_seen.firstBin + i] += other.m_seen.counts[i];
}

std::vector<double> BlockHistogram::amaxEdges() const {
    if (m_seen.zeros == 0 && m_seen.counts.empty()) return {};
    std::vector<double> edges(m_seen.zeros > 0 ? 1 : 0, 0.0);
    for (int64_t i = 0; i <= std::ssize(m_seen.counts); ++i) edges.push_back(lowerEdge(m_seen.firstBin + i));
    return edges;
}

std::vector<uint64_t> BlockHistogram::amaxCounts() const {
    std::vector<uint64_t> counts(m_seen.zeros > 0 ? 1 : 0, m_seen.zeros);
    counts.insert(counts.end(), m_seen.counts.begin(), m_seen.counts.end());
    return counts;
}

} // namespace quantscope
