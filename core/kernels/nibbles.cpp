#include "core/kernels/nibbles.h"

#include <hwy/highway.h>

#include <algorithm>
#include <cmath>
#include <stdexcept>

#include "core/base/parallel.h"
#include "core/kernels/blocks.h"

// Memory, not arithmetic, limits this, so the baseline's vectors are enough and there is no dispatch.
namespace hn = hwy::HWY_NAMESPACE;

namespace quantscope {

void packNibbles(std::span<const uint8_t> codes, NibbleOrder order, uint8_t padding, uint8_t* packed) {
    const bool lowFirst = order == NibbleOrder::LowFirst;
    const auto packOne = [=](int first, int second) {
        return static_cast<uint8_t>(lowFirst ? (first & 15) | second << 4 : (second & 15) | first << 4);
    };
    parallelFor(std::ssize(codes) / 2, 1 << 18, [=](int64_t at, int64_t end) {
        const hn::Full128<uint8_t> bytes;
        for (; at + 16 <= end; at += 16) {
            const auto front = hn::LoadU(bytes, &codes[2 * at]);
            const auto back = hn::LoadU(bytes, &codes[2 * at + 16]);
            const auto first = hn::ConcatEven(bytes, back, front);
            const auto second = hn::ConcatOdd(bytes, back, front);
            hn::StoreU(((lowFirst ? first : second) & hn::Set(bytes, 15)) | hn::ShiftLeft<4>(lowFirst ? second : first),
                       bytes, packed + at);
        }
        for (; at < end; ++at) packed[at] = packOne(codes[2 * at], codes[2 * at + 1]);
    });
    if (codes.size() % 2 == 1) packed[codes.size() / 2] = packOne(codes.back(), padding);
}

void unpackNibbles(const uint8_t* packed, NibbleOrder order, std::span<uint8_t> codes) {
    const int first = order == NibbleOrder::LowFirst ? 0 : 4;
    uint8_t* const to = codes.data();
#pragma omp simd
    for (size_t i = 0; i < codes.size() / 2; ++i) {
        to[2 * i] = (packed[i] >> first) & 15;
        to[2 * i + 1] = (packed[i] >> (4 - first)) & 15;
    }
    if (codes.size() % 2 == 1) codes.back() = (packed[codes.size() / 2] >> first) & 15;
}

Tensor packedAs(const Tensor& codes, DataType type) {
    if (bitsOf(type) == 8) return codes.part(0, type, codes.shape());
    Tensor packed(type, codes.shape());
    packNibbles(codes.values<const uint8_t>(), NibbleOrder::LowFirst, 0, packed.values<uint8_t>().data());
    return packed;
}

Tensor unpacked(const Tensor& packed) {
    if (bitsOf(packed.type()) == 8) return packed.part(0, DataType::UInt8, packed.shape());
    Tensor codes(DataType::UInt8, packed.shape());
    unpackNibbles(packed.values<const uint8_t>().data(), NibbleOrder::LowFirst, codes.values<uint8_t>());
    return codes;
}

Tensor toFourBits(const Tensor& values, bool isSigned) {
    Tensor rounded = values;
    if (values.type() == DataType::Float64) { // narrowing first could make a tie of what is not one
        rounded = values.copy();
        for (double& value : rounded.values<double>()) value = std::nearbyint(std::clamp(value, -16.0, 16.0));
    }
    const Element& element = isSigned ? elements::int4 : elements::uint4;
    return packedAs(encode(rounded, element), element.type);
}

Tensor packHalvingRows(const Tensor& values) {
    Shape shape = values.shape();
    if (shape.empty() || shape[0] % 2 != 0)
        throw std::runtime_error("expected a first dimension divisible by 2, found " + describe(shape));
    shape[0] /= 2;
    return toFourBits(values, true).part(0, DataType::UInt8, shape);
}

} // namespace quantscope
