#pragma once

#include <array>
#include <string_view>

#include "core/formats/e8m0.h"
#include "core/formats/elements.h"

namespace quantscope {

/// How a block's scale is chosen and stored.
enum class Scaling : std::uint8_t {
    Symmetric,  ///< float32: amax over the largest element
    Asymmetric, ///< float32 with a zero point, over the block's range widened to hold zero
    E8m0,       ///< a power of two, in one byte
    TwoLevel,   ///< an E4M3 value in one byte, times one float32 for the tensor
};

/// An element type with a way to scale it.
struct BlockFormat {
    std::string_view name;
    Element element;
    Scaling scaling;
    int64_t usualBlockSize; ///< 0 for one block in each row
};

inline constexpr std::array blockFormats{
    BlockFormat{"int8", elements::int8, Scaling::Symmetric, 0},
    BlockFormat{"uint8", elements::uint8, Scaling::Asymmetric, 0},
    BlockFormat{"int4", elements::int4, Scaling::Symmetric, 32},
    BlockFormat{"uint4", elements::uint4, Scaling::Asymmetric, 32},
    BlockFormat{"nf4", elements::nf4, Scaling::Symmetric, 64},
    BlockFormat{"fp8-e4m3", elements::e4m3, Scaling::Symmetric, 0},
    BlockFormat{"fp8-e5m2", elements::e5m2, Scaling::Symmetric, 0},
    BlockFormat{"mxfp8", elements::e4m3, Scaling::E8m0, 32},
    BlockFormat{"mxfp4", elements::e2m1, Scaling::E8m0, 32},
    BlockFormat{"nvfp4", elements::e2m1, Scaling::TwoLevel, 16},
};

/// Null for any other name.
constexpr const BlockFormat* blockFormatNamed(std::string_view name) {
    const auto* const found = std::ranges::find(blockFormats, name, &BlockFormat::name);
    return found != blockFormats.end() ? found : nullptr;
}

/// A format as one tensor uses it.
struct BlockSpec {
    const BlockFormat* format = blockFormats.data();
    int64_t blockSize = format->usualBlockSize; ///< along each row, whose last block may be short; 0 for the whole row
    E8m0Rule rule = E8m0Rule::Ceiling;
    bool oneScale = false; ///< for the whole tensor

    bool operator==(const BlockSpec&) const = default;
};

} // namespace quantscope
