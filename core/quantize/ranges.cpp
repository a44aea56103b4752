#include "core/quantize/ranges.h"

#include <array>
#include <cmath>
#include <numeric>

namespace quantscope {
namespace {

Affine formatFor(float low, float high, const Scheme& scheme) {
    return chooseAffine(low, high,
                        CodeRange::ofBits(scheme.activations == ActivationFormat::Int16 ? 16 : 8,
                                          scheme.activations != ActivationFormat::UInt8),
                        {scheme.symmetric, scheme.powerOfTwo});
}

/// Running sums over a histogram's bins, which give the cost of any range in constant time.
class Moments {
public:
    explicit Moments(const Histogram& histogram)
        : m_first(histogram.edge(0)), m_width(histogram.edge(1) - m_first), m_sums(1) {
        for (int64_t bin = 0; bin < std::ssize(histogram.counts()); ++bin) {
            // Zero is always held exactly, and after a Relu the bin that starts there is mostly zeros.
            const double count = histogram.edge(bin) == 0 ? 0 : static_cast<double>(histogram.counts()[bin]);
            const double centre = histogram.edge(bin) + m_width / 2;
            const Sums& before = m_sums.back();
            m_sums.push_back({before[0] + count, before[1] + count * centre, before[2] + count * centre * centre});
        }
    }

    /// Clipping error, plus rounding error taken as uniform within a step.
    [[nodiscard]] double squaredError(const Affine& format) const {
        const Sums& below = before(format.lowest());
        const Sums& inside = before(format.highest());
        const Sums above{m_sums.back()[0] - inside[0], m_sums.back()[1] - inside[1], m_sums.back()[2] - inside[2]};
        const auto clipping = [](const Sums& tail, double limit) {
            return tail[2] - 2 * limit * tail[1] + limit * limit * tail[0];
        };
        const double step = format.scale;
        return clipping(below, format.lowest()) + clipping(above, format.highest()) +
               (inside[0] - below[0]) * step * step / 12;
    }

private:
    using Sums = std::array<double, 3>; // of 1, x and x squared

    [[nodiscard]] const Sums& before(double value) const {
        const double bin =
            std::clamp(std::round((value - m_first) / m_width), 0.0, static_cast<double>(m_sums.size() - 1));
        return m_sums[static_cast<size_t>(bin)];
    }

    double m_first;
    double m_width;
    std::vector<Sums> m_sums;
};

/// The KL divergence from the clipped histogram to one with a single level of density for each code.
double divergence(const Histogram& histogram, const Affine& format) {
    const std::vector<uint64_t>& counts = histogram.counts();
    const double width = histogram.edge(1) - histogram.edge(0);
    const auto binAt = [&](double value) {
        return std::clamp<int64_t>(std::llround((value - histogram.edge(0)) / width), 0, std::ssize(counts));
    };
    const int64_t zero = binAt(0); // a spike of exact zeros costs nothing, so it is left out
    const auto countAt = [&](int64_t bin) { return bin == zero ? 0 : static_cast<double>(counts[bin]); };
    const auto sumOver = [&](int64_t from, int64_t to) {
        double sum = 0;
        for (int64_t bin = from; bin < to; ++bin) sum += countAt(bin);
        return sum;
    };

    double cost = 0;
    const auto cellStart = [&](int64_t code) { return binAt(format.dequantize(code) - format.scale / 2.0); };
    for (int64_t code = format.codes.min; code <= format.codes.max; ++code) {
        const int64_t from = cellStart(code);
        const int64_t to = cellStart(code + 1);
        double used = 0;
        for (int64_t bin = from; bin < to; ++bin) used += countAt(bin) > 0 ? 1 : 0;
        constexpr double floor = 1e-3; // keeps the cost of outliers finite where their cell is otherwise empty
        const double level = std::max(sumOver(from, to) / std::max(used, 1.0), floor);
        const auto term = [&](double count) { return count > 0 ? count * std::log(count / level) : 0; };
        for (int64_t bin = from; bin < to; ++bin) cost += term(countAt(bin));
        const auto addOutliers = [&](double outliers, int64_t edge) {
            const double own = from < to ? countAt(edge) : 0;
            cost += term(own + outliers) - term(own);
        };
        if (code == format.codes.min) addOutliers(sumOver(0, from), from);
        if (code == format.codes.max) addOutliers(sumOver(to, std::ssize(counts)), to - 1);
    }
    return cost;
}

/// Draws in each end of the range in turn, to where the cost is least.
template <class Cost>
Affine search(const Extent& extent, const Scheme& scheme, int stepsPerOctave, const Cost& cost) {
    constexpr int octaves = 6;
    std::array ends{std::min(extent.low, 0.0F), std::max(extent.high, 0.0F)};
    const std::array full = ends;
    double least = cost(formatFor(ends[0], ends[1], scheme));
    // First both ends together: under a symmetric rule, or with an outlier on each side, neither gains alone.
    for (const auto& [low, high] : {std::pair{true, true}, {false, true}, {true, false}}) {
        if (!(low && high) && full[0] * full[1] == 0) break;
        for (int step = 0; step <= octaves * stepsPerOctave; ++step) {
            const float share = std::exp2(-static_cast<float>(step) / static_cast<float>(stepsPerOctave));
            const std::array tried{low ? full[0] * share : ends[0], high ? full[1] * share : ends[1]};
            const double found = cost(formatFor(tried[0], tried[1], scheme));
            if (found < least) std::tie(least, ends) = std::pair(found, tried);
        }
    }
    return formatFor(ends[0], ends[1], scheme);
}

/// After few values, new ones will often lie further out than any that was seen. Taking each tail as exponential, this
/// moves its end out to where less clipping no longer pays for coarser steps.
Extent withMargins(const Histogram& histogram, Extent range) {
    const auto count = static_cast<double>(std::reduce(histogram.counts().begin(), histogram.counts().end()));
    const double tail = std::min(16.0, count / 4);
    const Extent inner = histogram.withoutTails(tail / count);
    const double width = std::max(range.high, 0.0F) - std::min(range.low, 0.0F);
    const auto margin = [&](double tailLength) {
        const double decay = tailLength / std::log(tail + 2);
        const double worth = 12 * 255 * 255 * decay / (count * width);
        return static_cast<float>(worth > 1 ? std::min(decay * std::log(worth), width / 2) : 0);
    };
    if (range.low < 0) range.low -= margin(inner.low - range.low);
    if (range.high > 0) range.high += margin(range.high - inner.high);
    return range;
}

} // namespace

Affine chooseFormat(const Histogram& histogram, const Scheme& scheme, const Extent& useful) {
    // Sixteen bits have room for any outlier, and more codes than the histogram has bins.
    const float room = scheme.calibration == CalibrationMethod::Auto ? 4 : 1;
    if (scheme.activations == ActivationFormat::Int16)
        return formatFor(room * histogram.extent().low, room * histogram.extent().high, scheme);
    if (scheme.calibration == CalibrationMethod::Mse) {
        const Moments moments(histogram);
        return search(histogram.extent(), scheme, 32,
                      [&](const Affine& format) { return moments.squaredError(format); });
    }
    if (scheme.calibration == CalibrationMethod::Entropy) {
        return search(histogram.extent(), scheme, 8,
                      [&](const Affine& format) { return divergence(histogram, format); });
    }
    const Extent range = scheme.calibration == CalibrationMethod::MinMax
                             ? histogram.extent()
                             : histogram.withoutTails((100 - scheme.percentile) / 200);
    if (scheme.calibration != CalibrationMethod::Auto) return formatFor(range.low, range.high, scheme);
    const Extent wide = withMargins(histogram, range);
    return formatFor(std::min(std::max(wide.low, useful.low), 0.0F), std::max(std::min(wide.high, useful.high), 0.0F),
                     scheme);
}

Affine withShares(const Affine& format, const Scheme& scheme) {
    if (scheme.lowShare == 1 && scheme.highShare == 1) return format;
    return formatFor(static_cast<float>(format.lowest() * scheme.lowShare),
                     static_cast<float>(format.highest() * scheme.highShare), scheme);
}

std::vector<Affine> chooseFormats(const ChannelSummary& seen, const Scheme& scheme) {
    std::vector<Affine> formats;
    for (const Extent& extent : seen.extents)
        formats.push_back(extent.isEmpty() ? formatFor(0, 0, scheme) : formatFor(extent.low, extent.high, scheme));
    return formats;
}

} // namespace quantscope
