// Products of unsigned inputs and signed weights, four to a 32-bit lane.

// Highway compiles this file once for each instruction set, so its guard must toggle.
#if defined(QUANTSCOPE_PRODUCTS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef QUANTSCOPE_PRODUCTS_INL_H
#undef QUANTSCOPE_PRODUCTS_INL_H
#else
#define QUANTSCOPE_PRODUCTS_INL_H
#endif

#include <cstring>

#include "core/cpu/packed_filters.h"
#include "core/kernels/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace quantscope::HWY_NAMESPACE {

inline constexpr bool exactByteProducts = !HWY_ARCH_X86 || HWY_TARGET <= HWY_AVX3_DL;

/// Four bytes in every 32-bit lane, or eight in every two.
template <class Word = int32_t>
HWY_INLINE Ints broadcastWord(const void* word) {
    Word value = 0;
    std::memcpy(&value, word, sizeof value);
    return hn::BitCast(ints, hn::Set(hn::ScalableTag<Word>(), value));
}

/// Calls `use` with the quads in a block's runs as a constant, since a run of known length is unrolled.
template <size_t Kind = 0, class Use>
HWY_INLINE auto withRunQuads(const PackedFilters::Block& block, const Use& use) {
    if constexpr (!exactByteProducts && Kind + 1 < PackedFilters::runLengths.size()) {
        if (block.runKind != Kind) return withRunQuads<Kind + 1>(block, use);
    }
    return use(std::integral_constant<int64_t, PackedFilters::runLengths[Kind] / 4>());
}

/// Adds each lane's two 16-bit values.
template <class Tag, class Pairs>
HWY_INLINE hn::Vec<Tag> widened(Tag tag, Pairs pairs) {
    return hn::WidenMulPairwiseAdd(tag, pairs, hn::Set(hn::DFromV<Pairs>(), 1));
}

/// Without exact byte products, no pair of the weights may be risky.
template <class Weights>
HWY_INLINE Ints addQuads(Bytes inputs, Weights weights, Ints sums) {
    if constexpr (exactByteProducts) return inOneRegister(hn::SumOfMulQuadAccumulate(ints, inputs, weights, sums));
    return inOneRegister(sums + widened(ints, hn::SatWidenMulPairwiseAdd(shorts, inputs, weights)));
}

} // namespace quantscope::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
