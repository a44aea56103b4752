#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace quantscope {

/// How an int32 sum is scaled to an output code.
enum class Rounding : std::uint8_t {
    Float,      ///< a float32 product, ties to even
    FixedPoint, ///< a 31-bit multiplier and one shift, ties upward
    FixedTwice, ///< gemmlowp's: a rounding high multiply, then a shift with ties away from zero
};

/// A real multiplier in the form that one rounding needs.
struct Multiplier {
    float real = 1;
    int32_t fixed = 0;
    int firstShift = 0;  ///< rounds ties upward
    int secondShift = 0; ///< rounds ties away from zero
};

Multiplier chooseMultiplier(double real, Rounding rounding);

/// inputScale * weightScale / outputScale, in the precision that the runtimes with this rounding use.
Multiplier chooseMultiplier(float inputScale, float weightScale, float outputScale, Rounding rounding);

struct Requantizer {
    Rounding rounding = Rounding::Float;
    std::vector<Multiplier> multipliers; ///< one for all, or one for each output channel
    int32_t zeroPoint = 0;
    bool isSigned = false;

    /// Whether every multiplier is under 1, so that no product leaves 32 bits.
    [[nodiscard]] bool onlyShrinks() const;
};

/// Requantizes sums of one output channel to bytes, on vector instructions.
void requantize(std::span<const int32_t> sums, const Requantizer& requantizer, int64_t channel, uint8_t* codes);

} // namespace quantscope
