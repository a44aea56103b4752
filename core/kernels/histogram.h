#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <vector>

#include "core/base/tensor.h"
#include "core/formats/e8m0.h"
#include "core/kernels/statistics.h"

namespace quantscope {

/// A histogram that needs no range in advance. Bin i covers [i, i + 1) times a power of two, so when the range grows,
/// neighbouring bins join exactly. The result does not depend on the order in which values arrive.
class Histogram {
public:
    Histogram() = default;

    /// The largest magnitude falls between bin 2^(resolutionBits - 1) and bin 2^resolutionBits.
    explicit Histogram(int resolutionBits) : m_resolutionBits(resolutionBits) {}

    /// Rebuilds one from what extent() and counts() gave. Throws if those do not belong together.
    Histogram(int resolutionBits, const Extent& extent, std::vector<uint64_t> counts);

    void add(std::span<const float> values);
    void merge(Histogram other);

    [[nodiscard]] int resolutionBits() const { return m_resolutionBits; }
    [[nodiscard]] const Extent& extent() const { return m_extent; }
    [[nodiscard]] const std::vector<uint64_t>& counts() const { return m_counts; }

    /// The lower edge of counts()[index].
    [[nodiscard]] double edge(int64_t index) const;

    /// Bin edges with at most `share` of the values below the one, and at most that share above the other.
    [[nodiscard]] Extent withoutTails(double share) const;

private:
    void widenTo(const Extent& extent);

    int m_resolutionBits = 6;
    Extent m_extent;
    int m_widthExponent = 0;
    int32_t m_firstBin = 0;
    std::vector<uint64_t> m_counts;
};

/// The largest magnitude in each block of `blockSize` along an axis, whose last block may be short.
Tensor blockAmax(const Tensor& values, size_t axis, int64_t blockSize);

struct BlockCounts {
    std::map<int, uint64_t> codes;
    uint64_t zeros = 0;
    int32_t firstBin = 0;
    std::vector<uint64_t> counts;
};

/// Counts of block maxima: in bins of a quarter octave, and by the E8M0 scale that each block would get.
class BlockHistogram {
public:
    BlockHistogram() = default;
    explicit BlockHistogram(BlockCounts counted) : m_seen(std::move(counted)) {}
    [[nodiscard]] const BlockCounts& counted() const { return m_seen; }

    /// Adds the blocks along one axis of a float32 tensor. Those whose maximum is infinite are left out.
    void add(const Tensor& values, size_t axis, const BlockRule& rule);
    void merge(const BlockHistogram& other);

    /// Bin i covers (edges[i], edges[i + 1]]. If some blocks are all zero, the first bin starts at 0 and holds them.
    [[nodiscard]] std::vector<double> amaxEdges() const;
    [[nodiscard]] std::vector<uint64_t> amaxCounts() const;

    /// For the codes in use.
    [[nodiscard]] const std::map<int, uint64_t>& e8m0Counts() const { return m_seen.codes; }

private:
    BlockCounts m_seen;
};

} // namespace quantscope
