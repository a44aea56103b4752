#pragma once

#include <cstdint>
#include <span>

#include "core/formats/affine.h"

namespace quantscope {

/// Affine::quantize for every value, to codes of at most 8 bits.
void quantize(std::span<const float> values, const Affine& format, uint8_t* codes);

/// Affine::dequantize for every 8-bit code.
void dequantize(std::span<const uint8_t> codes, const Affine& format, float* values);

/// How many values lie more than half a step outside the format's range.
uint64_t countClipped(std::span<const float> values, const Affine& format);

} // namespace quantscope
