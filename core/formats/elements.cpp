#include "core/formats/elements.h"

#include <algorithm>
#include <cmath>

namespace quantscope {
namespace {

float miniFloatValue(const Element& element, int code) {
    const int signBit = 1 << (element.bits() - 1);
    const int exponent = (code & (signBit - 1)) >> element.mantissaBits;
    const int mantissa = code & ((1 << element.mantissaBits) - 1);
    const int significand = mantissa + (exponent > 0 ? 1 << element.mantissaBits : 0);
    float value = std::ldexp(static_cast<float>(significand),
                             std::max(exponent, 1) - element.exponentBias - element.mantissaBits);
    if (value > element.largest) value = mantissa == 0 ? HUGE_VALF : NAN;
    return (code & signBit) != 0 ? -value : value;
}

} // namespace

float Element::lowest() const {
    if (kind != Kind::Integer) return -largest;
    return type == DataType::Int8 || type == DataType::Int4 ? -largest - 1 : 0;
}

std::vector<float> Element::values() const {
    if (kind == Kind::Nf4) return {nf4Codebook.begin(), nf4Codebook.end()};
    std::vector<float> values(1 << bits());
    for (int code = 0; code < std::ssize(values); ++code) {
        const auto integer = static_cast<float>(code);
        values[code] = kind == Kind::MiniFloat ? miniFloatValue(*this, code)
                       : integer > largest     ? integer - static_cast<float>(values.size())
                                               : integer;
    }
    return values;
}

const Element* elements::ofType(DataType type) {
    for (const Element* element : {&int8, &uint8, &int4, &uint4, &e4m3, &e5m2, &e2m1}) {
        if (element->type == type) return element;
    }
    return nullptr;
}

} // namespace quantscope
