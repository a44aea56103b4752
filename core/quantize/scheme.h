#pragma once

#include <cstdint>
#include <optional>

#include "core/formats/block_format.h"

namespace quantscope {

/// In the order of blockFormats.
enum class WeightFormat : std::uint8_t { Int8, UInt8, Int4, UInt4, Nf4, Fp8E4m3, Fp8E5m2, Mxfp8, Mxfp4, Nvfp4, Float };
enum class ActivationFormat : std::uint8_t {
    UInt8,
    Int8,
    Int16,
    Dynamic,
    Fp8E4m3,
    Fp8E5m2,
    Mxfp8,
    Mxfp4,
    Nvfp4,
    Float
};
enum class Granularity : std::uint8_t { Tensor, Channel, Group, Block };

/// How formats other than 8-bit integers are written.
enum class Form : std::uint8_t {
    Runtime,  ///< so that stock ONNX Runtime runs them
    Standard, ///< with ONNX's own types and blocked DequantizeLinear
    TensorRt,
};

/// Whether a Conv rounds a result that only a float activation, such as SiLU, or the model's tail will read.
/// ONNX Runtime runs it in integers only if it does. Auto is Codes, unless tuning finds that too costly.
enum class ConvResults : std::uint8_t { Auto, Codes, Float };

enum class Tuning : std::uint8_t { None, Standard };

/// Auto is Percentile, unless tuning finds MinMax better.
enum class CalibrationMethod : std::uint8_t { Auto, MinMax, Percentile, Entropy, Mse };

/// How weights are kept from clamping in 16-bit pair sums.
enum class PairRepair : std::uint8_t {
    Always, ///< for every possible input
    Data,   ///< for the inputs seen, as DNNLOWP does
    None,
};

inline constexpr double leastRangeShare = 0.001;
inline constexpr double largestRangeShare = 10;

/// How one layer is quantized.
struct Scheme {
    WeightFormat weights = WeightFormat::Int8;
    ActivationFormat activations = ActivationFormat::UInt8;
    Granularity granularity = Granularity::Channel;
    int64_t blockSize = 32;
    E8m0Rule e8m0 = E8m0Rule::Ceiling;
    Form form = Form::Runtime;
    int weightBits = 8;
    bool symmetric = false;
    bool powerOfTwo = false;
    CalibrationMethod calibration = CalibrationMethod::Auto;
    double percentile = 99.999;
    double lowShare = 1; ///< of the calibrated range of the layer's result, at each end
    double highShare = 1;
    PairRepair pairRepair = PairRepair::Always;
    ConvResults convResults = ConvResults::Auto;
    bool rowRanges = true;            ///< whether tuning may give each row of a matrix product's input its own range
    Tuning tuning = Tuning::Standard; ///< read only for the whole model

    /// Whether weights are 8-bit integers as integer kernels take them, and not blocks.
    [[nodiscard]] bool hasIntegerWeights() const;

    /// Whether the layer reads and writes 8-bit codes with fixed ranges. If not, only its operands are rounded.
    [[nodiscard]] bool runsOnCodes() const;

    /// Whether activations have ranges that data must give.
    [[nodiscard]] bool needsRanges() const;

    /// Whether ONNX Runtime's MatMulNBits and GatherBlockQuantized can keep the weights packed. With 8 bits they are
    /// fast only if they may round activations.
    [[nodiscard]] bool hasPackedIntegers() const;

    /// With those of block scales.
    [[nodiscard]] double bitsPerWeight() const;

    /// Not for float weights.
    [[nodiscard]] BlockSpec weightBlocks() const;

    /// For the small float formats.
    [[nodiscard]] std::optional<BlockSpec> activationBlocks() const;

    /// The blocks that the layer's amax and E8M0 histograms describe.
    [[nodiscard]] BlockRule histogramBlocks() const;

    [[nodiscard]] int64_t lowestOpset() const;

    /// Throws if the form cannot hold these formats, or its runtime could not run them.
    void checkExportable() const;

    bool operator==(const Scheme&) const = default;
};

} // namespace quantscope
