#pragma once

// Two 4-bit codes to a byte.

#include <span>

#include "core/base/tensor.h"

namespace quantscope {

enum class NibbleOrder : std::uint8_t {
    LowFirst,  ///< ONNX, MatMulNBits and OpenVINO
    HighFirst, ///< bitsandbytes and MatMulBnb4
};

/// Packs the low four bits of each code into (count + 1) / 2 bytes. An odd count is followed by `padding`.
void packNibbles(std::span<const uint8_t> codes, NibbleOrder order, uint8_t padding, uint8_t* packed);
void unpackNibbles(const uint8_t* packed, NibbleOrder order, std::span<uint8_t> codes);

/// Codes, one to a byte, as a tensor of an ONNX type of 4 or 8 bits; and back.
Tensor packedAs(const Tensor& codes, DataType type);
Tensor unpacked(const Tensor& packed);

/// Any numbers, clamped and rounded to nearest even, as an Int4 or UInt4 tensor of the same shape.
Tensor toFourBits(const Tensor& values, bool isSigned);

/// ModelOpt's layout: the same signed bytes, labelled with the first dimension halved. Throws where that is odd.
Tensor packHalvingRows(const Tensor& values);

} // namespace quantscope
