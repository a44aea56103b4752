#include "core/formats/affine.h"

#include <limits>

namespace quantscope {

float roundUpToPowerOfTwo(float value) {
    int exponent = 0;
    return std::frexp(value, &exponent) == 0.5F ? value : std::ldexp(1.0F, exponent);
}

Affine chooseAffine(float low, float high, CodeRange codes, const RangeRules& rules) {
    const auto steps = static_cast<double>(codes.max - codes.min);
    const double stepsBelowMiddle = std::ceil(steps / 2);
    const bool centred = rules.symmetric && low < 0 && high > 0;
    double from = std::min(low, 0.0F);
    double to = std::max(high, 0.0F);
    if (centred) {
        const double step = std::max(-from / stepsBelowMiddle, to / std::max(steps - stepsBelowMiddle, 1.0));
        from = -step * stepsBelowMiddle;
        to = step * (steps - stepsBelowMiddle);
    }

    double scale = (to - from) / steps;
    if (scale < std::numeric_limits<float>::min()) scale = 0.1; // all zero, or as good as
    if (rules.powerOfTwo) scale = roundUpToPowerOfTwo(static_cast<float>(scale));
    if (scale < rules.smallestScale) {
        from *= rules.smallestScale / scale;
        to *= rules.smallestScale / scale;
        scale = rules.smallestScale;
    }

    // Of the two ends, the one with the smaller terms gives the more accurate zero point.
    const auto lowest = static_cast<double>(codes.min);
    const auto highest = static_cast<double>(codes.max);
    const bool fromLowEnd = std::abs(lowest) - from / scale < std::abs(highest) + to / scale;
    double zero = fromLowEnd ? lowest - from / scale : highest - to / scale;
    if (centred) zero = lowest + stepsBelowMiddle;
    return {static_cast<float>(scale), std::llrint(std::clamp(zero, lowest, highest)), codes};
}

double closenessBound(double low, double high, bool symmetric) {
    low = std::min(low, 0.0);
    high = std::max(high, 0.0);
    return closenessSteps * (symmetric ? 2 * std::max(-low, high) : high - low) / 255;
}

} // namespace quantscope
