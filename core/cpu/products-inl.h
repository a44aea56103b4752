// Products of unsigned inputs and signed weights, four to a 32-bit lane.

// Highway compiles this file once for each instruction set, so its guard must toggle.
#if defined(QUANTSCOPE_PRODUCTS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef QUANTSCOPE_PRODUCTS_INL_H
#undef QUANTSCOPE_PRODUCTS_INL_H
#else
#define QUANTSCOPE_PRODUCTS_INL_H
#endif

#include <cstring>

#include "core/kernels/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace quantscope::HWY_NAMESPACE {

inline constexpr bool exactByteProducts = !HWY_ARCH_X86 || HWY_TARGET <= HWY_AVX3_DL;

/// Four bytes in every 32-bit lane.
HWY_INLINE Ints broadcastWord(const void* word) {
    int32_t value = 0;
    std::memcpy(&value, word, sizeof value);
    return hn::Set(ints, value);
}

/// Adds each lane's two 16-bit values.
template <class Tag, class Pairs>
HWY_INLINE hn::Vec<Tag> widened(Tag tag, Pairs pairs) {
    return hn::WidenMulPairwiseAdd(tag, pairs, hn::Set(hn::DFromV<Pairs>(), 1));
}

/// Without exact byte products, no pair of the weights may be risky.
template <class Tag, class Inputs, class Weights>
HWY_INLINE hn::Vec<Tag> addQuads(Tag tag, Inputs inputs, Weights weights, hn::Vec<Tag> sums) {
    if constexpr (exactByteProducts) {
        return inOneRegister(hn::SumOfMulQuadAccumulate(tag, inputs, weights, sums));
    } else {
        return inOneRegister(sums +
                             widened(tag, hn::SatWidenMulPairwiseAdd(hn::RepartitionToNarrow<Tag>(), inputs, weights)));
    }
}

} // namespace quantscope::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
