#include "core/kernels/codes.h"

#include <algorithm>
#include <array>
#include <limits>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/kernels/codes.cpp"
#include <hwy/foreach_target.h>

#include "core/kernels/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace quantscope::HWY_NAMESPACE {

void quantizeValues(std::span<const float> values, const Affine& format, uint8_t* HWY_RESTRICT codes) {
    const int64_t toUnsigned = format.codes.isSigned() ? 128 : 0;
    const auto zero = static_cast<int32_t>(format.zeroPoint + toUnsigned);
    const Bytes lowest = hn::Set(bytes, static_cast<uint8_t>(format.codes.min + toUnsigned));
    const Bytes highest = hn::Set(bytes, static_cast<uint8_t>(format.codes.max + toUnsigned));
    const Bytes sign = signFlip(format.codes.isSigned());
    const Floats scale = hn::Set(floats, format.scale);
    std::array<float, tile> rest{};
    for (int64_t i = 0; i < std::ssize(values); i += tile) {
        const float* from = &values[i];
        if (HWY_UNLIKELY(i + tile > std::ssize(values))) {
            std::ranges::copy(values.subspan(i), rest.begin());
            from = rest.data();
        }
        const auto part = [&](int64_t index)
                              HWY_ATTR { return roundAndAdd(hn::LoadU(floats, from + index * lanes) / scale, zero); };
        const Bytes rounded = saturateToBytes(part(0), part(1), part(2), part(3));
        storeUpTo(hn::Clamp(rounded, lowest, highest) ^ sign, codes + i, std::ssize(values) - i);
    }
}

void dequantizeCodes(std::span<const uint8_t> codes, const Affine& format, float* HWY_RESTRICT values) {
    const hn::Rebind<uint8_t, decltype(hn::ScalableTag<int32_t>())> narrow;
    const int32_t flip = format.codes.isSigned() ? 128 : 0;
    const Ints zero = hn::Set(ints, static_cast<int32_t>(format.zeroPoint) + flip);
    const Floats scale = hn::Set(floats, format.scale);
    int64_t i = 0;
    for (; i + lanes <= std::ssize(codes); i += lanes) {
        const Ints wide = hn::PromoteTo(ints, hn::LoadU(narrow, &codes[i]) ^ hn::Set(narrow, flip));
        hn::StoreU(hn::ConvertTo(floats, wide - zero) * scale, floats, values + i);
    }
    for (; i < std::ssize(codes); ++i) values[i] = format.dequantize((codes[i] ^ flip) - flip);
}

uint64_t countOutside(std::span<const float> values, float low, float high) {
    uint64_t count = 0;
    int64_t i = 0;
    for (; i + lanes <= std::ssize(values); i += lanes) {
        const Floats value = hn::LoadU(floats, &values[i]);
        count += hn::CountTrue(floats, hn::Or(value<hn::Set(floats, low), value> hn::Set(floats, high)));
    }
    return count + std::ranges::count_if(values.subspan(i), [&](float value) { return value < low || value > high; });
}

} // namespace quantscope::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace quantscope {

HWY_EXPORT(quantizeValues);
HWY_EXPORT(dequantizeCodes);
HWY_EXPORT(countOutside);

void quantize(std::span<const float> values, const Affine& format, uint8_t* codes) {
    HWY_DYNAMIC_DISPATCH(quantizeValues)(values, format, codes);
}

void dequantize(std::span<const uint8_t> codes, const Affine& format, float* values) {
    HWY_DYNAMIC_DISPATCH(dequantizeCodes)(codes, format, values);
}

uint64_t countClipped(std::span<const float> values, const Affine& format) {
    const float halfStep = format.scale / 2;
    return HWY_DYNAMIC_DISPATCH(countOutside)(values, format.lowest() - halfStep, format.highest() + halfStep);
}

} // namespace quantscope
#endif
