#pragma once

// The small number types that weights are stored in, before any scale.

#include <array>
#include <vector>

#include "core/base/tensor.h"

namespace quantscope {

struct Element {
    enum class Kind : std::uint8_t { Integer, MiniFloat, Nf4 };

    Kind kind = Kind::Integer;
    DataType type = DataType::UInt8; ///< ONNX's; NF4 has none, and is stored as UInt4
    float largest = 255;
    int mantissaBits = 0;
    int exponentBias = 0;

    [[nodiscard]] int bits() const { return static_cast<int>(bitsOf(type)); }
    [[nodiscard]] float lowest() const;

    /// What each code stands for. The codes of signed integers are in two's complement.
    [[nodiscard]] std::vector<float> values() const;
    bool operator==(const Element&) const = default;
};

namespace elements {

inline constexpr Element int8{Element::Kind::Integer, DataType::Int8, 127};
inline constexpr Element uint8{Element::Kind::Integer, DataType::UInt8, 255};
inline constexpr Element int4{Element::Kind::Integer, DataType::Int4, 7};
inline constexpr Element uint4{Element::Kind::Integer, DataType::UInt4, 15};
inline constexpr Element nf4{Element::Kind::Nf4, DataType::UInt4, 1};
inline constexpr Element e4m3{Element::Kind::MiniFloat, DataType::Float8E4M3, 448, 3, 7};
inline constexpr Element e5m2{Element::Kind::MiniFloat, DataType::Float8E5M2, 57344, 2, 15};
inline constexpr Element e2m1{Element::Kind::MiniFloat, DataType::Float4E2M1, 6, 1, 1};

/// The element of an ONNX type of 8 bits or fewer, or null.
const Element* ofType(DataType type);

} // namespace elements

inline constexpr std::array<float, 16> nf4Codebook{
    -1.0F,         -0.696192801F, -0.525073051F, -0.394917488F, -0.284441382F, -0.18477343F, -0.0910500363F, 0.0F,
    0.0795802996F, 0.160930201F,  0.246112302F,  0.337915242F,  0.440709829F,  0.562617004F, 0.722956836F,   1.0F};

/// A value's code is the number of these strictly below it. Midpoints computed in float32 differ in the last bit.
inline constexpr std::array<float, 15> nf4Thresholds{-0.84809643F,  -0.610632896F, -0.45999527F,   -0.33967942F,
                                                     -0.234607399F, -0.137911737F, -0.0455250181F, 0.0397901498F,
                                                     0.120255254F,  0.203521252F,  0.292013764F,   0.389312536F,
                                                     0.501663387F,  0.64278692F,   0.861478388F};

} // namespace quantscope
