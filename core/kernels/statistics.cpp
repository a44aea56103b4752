#include "core/kernels/statistics.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>
#include <vector>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/kernels/statistics.cpp"
#include <hwy/foreach_target.h>

#include "core/kernels/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace quantscope::HWY_NAMESPACE {
namespace {

/// Few enough values that float sums of them keep six digits.
constexpr int64_t chunk = 2048;

/// The larger of `largest` and a magnitude that may be NaN.
HWY_INLINE Floats raise(Floats largest, Floats magnitude) {
    if constexpr (HWY_ARCH_X86) return hn::Max(magnitude, largest); // MAXPS returns its second operand for NaN
    return hn::IfThenElse(magnitude > largest, magnitude, largest);
}

ErrorSums errorSumsInDouble(std::span<const float> reference, std::span<const float> candidate) {
    ErrorSums sums;
    for (size_t i = 0; i < reference.size(); ++i) {
        if (!std::isfinite(reference[i])) continue;
        const double expected = reference[i];
        const double found = std::isfinite(candidate[i]) ? candidate[i] : HUGE_VAL;
        sums.merge({expected * expected, found * found, (found - expected) * (found - expected),
                    std::abs(found - expected), 1});
    }
    return sums;
}

ErrorSums errorSumsOfChunk(std::span<const float> reference, std::span<const float> candidate) {
    Floats referencePower = hn::Zero(floats);
    Floats candidatePower = referencePower;
    Floats errorPower = referencePower;
    Floats largest = referencePower;
    for (int64_t i = 0; i < std::ssize(reference); i += lanes) {
        const Floats expected = loadOr(reference, i, 0);
        const Floats found = loadOr(candidate, i, 0);
        referencePower = hn::MulAdd(expected, expected, referencePower);
        candidatePower = hn::MulAdd(found, found, candidatePower);
        errorPower = hn::MulAdd(found - expected, found - expected, errorPower);
        largest = hn::Max(largest, hn::AbsDiff(found, expected));
    }
    const ErrorSums sums{hn::ReduceSum(floats, referencePower), hn::ReduceSum(floats, candidatePower),
                         hn::ReduceSum(floats, errorPower), hn::ReduceMax(floats, largest), reference.size()};
    const bool overflowed = !std::isfinite(sums.referencePower + sums.candidatePower + sums.errorPower);
    const bool underflowed = sums.largestError > 0 && sums.largestError < 1e-15;
    return overflowed || underflowed ? errorSumsInDouble(reference, candidate) : sums;
}

} // namespace

Extent extentOfValues(std::span<const float> values) {
    Extent extent;
    for (size_t start = 0; start < values.size(); start += chunk) {
        const std::span<const float> part = values.subspan(start, std::min<size_t>(chunk, values.size() - start));
        Floats low = hn::Set(floats, part[0]);
        Floats high = low;
        Floats poison = hn::Zero(floats); // x - x is NaN only where x is not finite
        for (int64_t i = 0; i < std::ssize(part); i += lanes) {
            const Floats value = loadOr(part, i, part[0]);
            low = hn::Min(low, value);
            high = hn::Max(high, value);
            poison = hn::Or(poison, hn::Sub(value, value));
        }
        if (hn::AllFalse(floats, hn::IsNaN(poison))) {
            extent.merge({hn::ReduceMin(floats, low), hn::ReduceMax(floats, high), 0});
            continue;
        }
        for (const float value : part)
            extent.merge(std::isfinite(value) ? Extent{value, value, 0} : Extent{.nonFinite = 1});
    }
    return extent;
}

ErrorSums errorSumsOfValues(std::span<const float> reference, std::span<const float> candidate) {
    ErrorSums sums;
    for (size_t start = 0; start < reference.size(); start += chunk) {
        const size_t length = std::min<size_t>(chunk, reference.size() - start);
        sums.merge(errorSumsOfChunk(reference.subspan(start, length), candidate.subspan(start, length)));
    }
    return sums;
}

void countValues(std::span<const float> values, float binsPerUnit, int32_t firstBin, std::span<uint64_t> counts) {
    // After a Relu most values are zero, and increments of one counter would wait for each other. So zeros are
    // counted in a register, and sent with the non-finite values to spare counters, one for each lane.
    std::vector<uint32_t> local(counts.size() + tile);
    const Ints spare = hn::Iota(ints, static_cast<int32_t>(counts.size()));
    HWY_ALIGN std::array<int32_t, chunk> bins{};
    uint64_t zeros = 0;
    const auto flush = [&] {
        for (size_t bin = 0; bin < counts.size(); ++bin) counts[bin] += std::exchange(local[bin], 0);
    };
    for (int64_t start = 0; start < std::ssize(values); start += chunk) {
        const int64_t length = std::min(chunk, std::ssize(values) - start);
        for (int64_t i = 0; i < length; i += lanes) {
            const Floats value = loadOr(values, start + i, NAN);
            const auto isZero = value == hn::Zero(floats);
            zeros += hn::CountTrue(floats, isZero);
            const Ints bin = hn::ConvertInRangeTo(ints, hn::Floor(value * hn::Set(floats, binsPerUnit)));
            const auto counted = hn::RebindMask(ints, hn::AndNot(isZero, hn::IsFinite(value)));
            hn::Store(hn::IfThenElse(counted, bin - hn::Set(ints, firstBin), spare), ints, &bins[i]);
        }
        HWY_UNROLL(4)
        for (int64_t i = 0; i < length; ++i) ++local[bins[i]];
        if ((start + chunk) % (int64_t{1} << 31) == 0) flush();
    }
    flush();
    if (zeros > 0) counts[-firstBin] += zeros;
}

void amaxOfColumns(std::span<const float> values, int64_t columns, float* HWY_RESTRICT amax) {
    std::fill_n(amax, columns, 0.0F);
    for (int64_t row = 0; row < std::ssize(values); row += columns) {
        int64_t i = 0;
        for (; i + lanes <= columns; i += lanes) {
            hn::StoreU(raise(hn::LoadU(floats, amax + i), hn::Abs(hn::LoadU(floats, &values[row + i]))), floats,
                       amax + i);
        }
        for (; i < columns; ++i) amax[i] = std::max(amax[i], std::abs(values[row + i]));
    }
}

void amaxOfRuns(std::span<const float> values, int64_t length, float* HWY_RESTRICT amax) {
    for (int64_t start = 0; start < std::ssize(values); start += length) {
        const std::span<const float> run = values.subspan(start, std::min(length, std::ssize(values) - start));
        Floats largest = hn::Zero(floats);
        for (int64_t i = 0; i < std::ssize(run); i += lanes) largest = raise(largest, hn::Abs(loadOr(run, i, 0)));
        *amax++ = hn::ReduceMax(floats, largest);
    }
}

} // namespace quantscope::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace quantscope {

HWY_EXPORT(extentOfValues);
HWY_EXPORT(errorSumsOfValues);
HWY_EXPORT(countValues);
HWY_EXPORT(amaxOfColumns);
HWY_EXPORT(amaxOfRuns);

Extent extentOf(std::span<const float> values) {
    return HWY_DYNAMIC_DISPATCH(extentOfValues)(values);
}

ErrorSums errorSums(std::span<const float> reference, std::span<const float> candidate) {
    return HWY_DYNAMIC_DISPATCH(errorSumsOfValues)(reference, candidate);
}

void countBins(std::span<const float> values, float binsPerUnit, int32_t firstBin, std::span<uint64_t> counts) {
    HWY_DYNAMIC_DISPATCH(countValues)(values, binsPerUnit, firstBin, counts);
}

void columnAmax(std::span<const float> values, int64_t columns, float* amax) {
    HWY_DYNAMIC_DISPATCH(amaxOfColumns)(values, columns, amax);
}

void runAmax(std::span<const float> values, int64_t length, float* amax) {
    HWY_DYNAMIC_DISPATCH(amaxOfRuns)(values, length, amax);
}

void Extent::merge(const Extent& other) {
    low = std::min(low, other.low);
    high = std::max(high, other.high);
    nonFinite += other.nonFinite;
}

void ErrorSums::merge(const ErrorSums& other) {
    referencePower += other.referencePower;
    candidatePower += other.candidatePower;
    errorPower += other.errorPower;
    largestError = std::max(largestError, other.largestError);
    count += other.count;
}

double ErrorSums::sqnrDb() const {
    constexpr double cap = 300;
    return errorPower == 0 ? cap : std::clamp(10 * std::log10(referencePower / errorPower), -cap, cap);
}

double ErrorSums::cosine() const {
    if (errorPower == 0) return 1;
    const double lengths = std::sqrt(referencePower) * std::sqrt(candidatePower);
    if (lengths == 0 || !std::isfinite(errorPower)) return 0;
    return std::clamp((referencePower + candidatePower - errorPower) / (2 * lengths), -1.0, 1.0);
}

} // namespace quantscope
#endif
