#pragma once

// Reductions of tensors to small values that can be merged, on vector instructions.

#include <cstdint>
#include <limits>
#include <span>

namespace quantscope {

/// The range of the finite values.
struct Extent {
    float low = std::numeric_limits<float>::infinity();
    float high = -std::numeric_limits<float>::infinity();
    uint64_t nonFinite = 0;

    [[nodiscard]] bool isEmpty() const { return low > high; }
    void merge(const Extent& other);
};

Extent extentOf(std::span<const float> values);

/// How far a candidate is from its reference, over the places where the reference is finite.
struct ErrorSums {
    double referencePower = 0;
    double candidatePower = 0;
    double errorPower = 0; ///< infinite if the candidate is not finite at such a place
    double largestError = 0;
    uint64_t count = 0;

    void merge(const ErrorSums& other);

    /// 10 log10(referencePower / errorPower), within -300 and 300.
    [[nodiscard]] double sqnrDb() const;
    [[nodiscard]] double cosine() const;
};

ErrorSums errorSums(std::span<const float> reference, std::span<const float> candidate);

/// Adds each finite value to counts[floor(value * binsPerUnit) - firstBin], which must exist.
void countBins(std::span<const float> values, float binsPerUnit, int32_t firstBin, std::span<uint64_t> counts);

/// The largest magnitude in each column of a row-major [values.size() / columns][columns] matrix. NaN is passed over.
void columnAmax(std::span<const float> values, int64_t columns, float* amax);

/// The largest magnitude in each run of `length` values; the last run may be short. NaN is passed over.
void runAmax(std::span<const float> values, int64_t length, float* amax);

} // namespace quantscope
