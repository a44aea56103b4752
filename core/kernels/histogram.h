#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "core/kernels/statistics.h"

namespace quantscope {

/// A histogram that needs no range in advance. Bin i covers [i, i + 1) times a power of two, so when the range grows,
/// neighbouring bins join exactly. The result does not depend on the order in which values arrive.
class Histogram {
public:
    Histogram() = default;

    /// The largest magnitude falls between bin 2^(resolutionBits - 1) and bin 2^resolutionBits.
    explicit Histogram(int resolutionBits) : m_resolutionBits(resolutionBits) {}

    void add(std::span<const float> values);
    void merge(Histogram other);

    [[nodiscard]] const Extent& extent() const { return m_extent; }
    [[nodiscard]] const std::vector<uint64_t>& counts() const { return m_counts; }

    /// The lower edge of counts()[index].
    [[nodiscard]] double edge(int64_t index) const;

    /// Bin edges with at most `share` of the values below the one, and at most that share above the other.
    [[nodiscard]] Extent withoutTails(double share) const;

private:
    void widenTo(const Extent& extent);

    int m_resolutionBits = 7;
    Extent m_extent;
    int m_widthExponent = 0;
    int32_t m_firstBin = 0;
    std::vector<uint64_t> m_counts;
};

/// Counts of block maxima: in bins of a quarter octave, and by the E8M0 scale that MXFP8 would give each block.
class BlockHistogram {
public:
    /// Adds the blocks of `blockSize` values that run along the middle axis of an [outer][length][inner] tensor.
    /// Blocks whose maximum is infinite are left out.
    void add(std::span<const float> values, int64_t length, int64_t inner, int64_t blockSize);
    void merge(const BlockHistogram& other);

    /// Bin i covers (edges[i], edges[i + 1]]. If some blocks are all zero, the first bin starts at 0 and holds them.
    [[nodiscard]] std::vector<double> amaxEdges() const;
    [[nodiscard]] std::vector<uint64_t> amaxCounts() const;

    /// Pairs of code and count, for the codes in use.
    [[nodiscard]] std::vector<std::pair<int, uint64_t>> e8m0Counts() const;

private:
    void count(std::span<const float> maxima);

    uint64_t m_zeros = 0;
    int32_t m_firstBin = 0;
    std::vector<uint64_t> m_counts;
};

} // namespace quantscope
