#pragma once

// One quantizer for every block format, on vector instructions and worker threads.

#include <optional>

#include "core/formats/block_format.h"

namespace quantscope {

/// Rows of weights in a block format. Element (r, k) stands for (values[code] - zeroPoint) * scale, of block k /
/// blockSize.
struct BlockTensor {
    Element element;
    int64_t blockSize = 0;
    Tensor codes;          ///< UInt8 [rows][length], one to a byte
    Tensor scales;         ///< Float32 [rows][blocks]
    Tensor zeroPoints;     ///< UInt8 [rows][blocks], or empty
    Tensor scaleCodes;     ///< UInt8 [rows][blocks]: the scales as stored, where that is E8M0 or E4M3
    float tensorScale = 1; ///< the second level of two, already a factor of `scales`

    [[nodiscard]] double bitsPerWeight() const;
};

/// `rows` is float32 [rows][length]. Throws if a value is not finite. For a part of a tensor, `tensorAmax` gives
/// the whole one's largest magnitude, which two-level scales need. Scales cover the share `kept` of a block's range.
BlockTensor quantizeBlocks(const Tensor& rows, const BlockSpec& spec, std::optional<float> tensorAmax = {},
                           float kept = 1);

Tensor dequantizeBlocks(const BlockTensor& blocks);

/// Each value's nearest code, one to a byte, with no scale. It saturates, ties go to the even code, and FP8 keeps NaN.
Tensor encode(const Tensor& values, const Element& element);

/// A float32, float16 or bfloat16 tensor as float32, or any other as Tensor::convertedTo would give it.
Tensor toFloat32(const Tensor& values);

} // namespace quantscope
