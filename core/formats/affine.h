#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>

namespace quantscope {

/// The codes of an integer format of up to 32 bits.
struct CodeRange {
    int64_t min = 0;
    int64_t max = 255;

    static constexpr CodeRange ofBits(int bits, bool isSigned) {
        const int64_t count = int64_t{1} << bits;
        return isSigned ? CodeRange{-count / 2, count / 2 - 1} : CodeRange{0, count - 1};
    }
    [[nodiscard]] bool isSigned() const { return min < 0; }
    bool operator==(const CodeRange&) const = default;
};

/// An integer format in which `code` stands for (code - zeroPoint) * scale.
struct Affine {
    float scale = 1;
    int64_t zeroPoint = 0;
    CodeRange codes;

    /// As ONNX's QuantizeLinear: a float32 division, ties to even, then saturation. NaN takes the lowest code.
    [[nodiscard]] int64_t quantize(float value) const {
        const double code = static_cast<double>(std::nearbyint(value / scale)) + static_cast<double>(zeroPoint);
        if (!(code > static_cast<double>(codes.min))) return codes.min;
        return static_cast<int64_t>(std::min(code, static_cast<double>(codes.max)));
    }
    [[nodiscard]] float dequantize(int64_t code) const { return static_cast<float>(code - zeroPoint) * scale; }
    [[nodiscard]] float lowest() const { return dequantize(codes.min); }
    [[nodiscard]] float highest() const { return dequantize(codes.max); }
    bool operator==(const Affine&) const = default;
};

struct RangeRules {
    bool symmetric = false;  ///< Where the range has both signs, zero takes the middle code ("preserve sparsity").
    bool powerOfTwo = false; ///< The scale is rounded up to a power of two.
    float smallestScale = 0; ///< FBGEMM uses 6.1e-5, the smallest normal float16.
};

/// DNNLOWP's choice of scale and zero point for values in [low, high]. Zero is always held exactly.
Affine chooseAffine(float low, float high, CodeRange codes, const RangeRules& rules = {});

float roundUpToPowerOfTwo(float value);

/// DNNLOWP's closeness check: an 8-bit layer's result lies within this many steps of float arithmetic.
inline constexpr double closenessSteps = 0.53;

/// That bound as a distance, for a float result in [low, high].
double closenessBound(double low, double high, bool symmetric);

} // namespace quantscope
