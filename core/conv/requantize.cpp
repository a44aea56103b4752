#include "core/conv/requantize.h"

#include <algorithm>
#include <array>
#include <cmath>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/conv/requantize.cpp"
#include <hwy/foreach_target.h>

#include "core/conv/requantize-inl.h"

HWY_BEFORE_NAMESPACE();
namespace quantscope::HWY_NAMESPACE {

void requantizeBatch(std::span<const int32_t> sums, const Requantizer& requantizer, int64_t channel, uint8_t* codes) {
    const int64_t whole = std::ssize(sums) / tile * tile;
    const SumScaling scaling(requantizer);
    scaling.storeRows(sums.data(), 0, whole, channel, 1, codes, 0);
    std::array<int32_t, tile> rest{};
    std::ranges::copy(sums.subspan(whole), rest.begin());
    scaling.storeRows(rest.data(), 0, std::ssize(sums) - whole, channel, 1, codes + whole, 0);
}

} // namespace quantscope::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace quantscope {

HWY_EXPORT(requantizeBatch);

void requantize(std::span<const int32_t> sums, const Requantizer& requantizer, int64_t channel, uint8_t* codes) {
    HWY_DYNAMIC_DISPATCH(requantizeBatch)(sums, requantizer, channel, codes);
}

bool Requantizer::onlyShrinks() const {
    int grows = 0;
#pragma omp simd reduction(| : grows)
    for (size_t i = 0; i < multipliers.size(); ++i) grows |= static_cast<int>(!(std::abs(multipliers[i].real) < 1));
    return grows == 0;
}

Multiplier chooseMultiplier(double real, Rounding rounding) {
    Multiplier multiplier{.real = static_cast<float>(real)};
    if (rounding == Rounding::Float) return multiplier;

    int exponent = 0;
    const double scaled = std::ldexp(std::frexp(real, &exponent), 31);
    int64_t fixed = rounding == Rounding::FixedPoint ? std::llrint(scaled) : std::llround(scaled);
    if (fixed == int64_t{1} << 31) {
        fixed /= 2;
        ++exponent;
    }
    multiplier.fixed = exponent < -31 ? 0 : static_cast<int32_t>(fixed);
    exponent = std::clamp(exponent, -31, 30); // beyond these, every result is zero or saturates
    multiplier.secondShift = rounding == Rounding::FixedTwice ? std::max(-exponent, 0) : 0;
    multiplier.firstShift = 31 - exponent - multiplier.secondShift;
    return multiplier;
}

Multiplier chooseMultiplier(float inputScale, float weightScale, float outputScale, Rounding rounding) {
    if (rounding == Rounding::FixedTwice) {
        return chooseMultiplier(static_cast<double>(inputScale) * weightScale / outputScale, rounding);
    }
    return chooseMultiplier(inputScale * weightScale / outputScale, rounding);
}

} // namespace quantscope
#endif
