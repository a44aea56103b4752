// The vector types and small steps that every kernel shares.

// Highway compiles this file once for each instruction set, so its guard must toggle.
#if defined(QUANTSCOPE_VECTORS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef QUANTSCOPE_VECTORS_INL_H
#undef QUANTSCOPE_VECTORS_INL_H
#else
#define QUANTSCOPE_VECTORS_INL_H
#endif

#include <hwy/highway.h>

#include <array>
#include <bit>
#include <span>
#include <utility>

HWY_BEFORE_NAMESPACE();
namespace quantscope::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

inline constexpr hn::ScalableTag<uint8_t> bytes;
inline constexpr hn::ScalableTag<int8_t> signedBytes;
inline constexpr hn::ScalableTag<int16_t> shorts;
inline constexpr hn::ScalableTag<int32_t> ints;
inline constexpr hn::ScalableTag<float> floats;
using Bytes = hn::Vec<hn::ScalableTag<uint8_t>>;
using Shorts = hn::Vec<hn::ScalableTag<int16_t>>;
using Ints = hn::Vec<hn::ScalableTag<int32_t>>;
using Floats = hn::Vec<hn::ScalableTag<float>>;

/// A tile is one vector of bytes, or four vectors of 32-bit values.
inline constexpr int64_t lanes = hn::MaxLanes(ints);
inline constexpr int64_t tile = hn::MaxLanes(bytes);

constexpr int64_t divideUp(int64_t count, int64_t size) {
    return (count + size - 1) / size;
}

/// For a running sum. GCC otherwise keeps it twice, under two element types, which fills a loop with moves.
template <class Vector>
HWY_INLINE Vector inOneRegister(Vector sum) {
#if HWY_ARCH_X86 && HWY_COMPILER_GCC_ACTUAL
    asm("" : "+v"(sum.raw));
#endif
    return sum;
}

/// Calls `step` with each index as a constant. GCC unrolls a plain loop too late to keep a large array in registers.
template <int64_t Count, class Step>
HWY_INLINE void unrolled(const Step& step) {
    [&]<int64_t... Index>(std::integer_sequence<int64_t, Index...>) HWY_ATTR __attribute__((always_inline)) {
        (step(std::integral_constant<int64_t, Index>()), ...);
    }(std::make_integer_sequence<int64_t, Count>());
}

/// Signed codes are handled as unsigned ones, 128 higher. XOR with this converts either way.
HWY_INLINE Bytes signFlip(bool isSigned) {
    return hn::Set(bytes, isSigned ? 0x80 : 0);
}

/// Rounds to nearest even and adds `zero`. Results far outside a byte's range are right only in their direction.
HWY_INLINE Ints roundAndAdd(Floats value, int32_t zero) {
    constexpr float wholeNumbers = 0x1.8p23F; // floats of this size have no fraction
    const Floats shifted = hn::Max(value, hn::Set(floats, -1024)) + hn::Set(floats, wholeNumbers);
    return hn::BitCast(ints, shifted) - hn::Set(ints, std::bit_cast<int32_t>(wholeNumbers) - zero);
}

/// The first lane of every 128-bit block, then the second of every block, and so on.
template <class Vector>
HWY_INLINE Vector gatherFromBlocks(Vector values) {
    using Lane = hn::TFromV<Vector>;
    constexpr size_t blocks = tile / 16;
    static constexpr auto order = [] {
        std::array<std::make_signed_t<Lane>, tile / sizeof(Lane)> order{};
        for (size_t i = 0; i < order.size(); ++i) order[i] = i % blocks * (16 / sizeof(Lane)) + i / blocks;
        return order;
    }();
    if constexpr (blocks == 1) return values;
    return hn::TableLookupLanes(values, hn::SetTableIndices(hn::DFromV<Vector>(), order.data()));
}

/// Narrowing four vectors works within 128-bit blocks, so each block gets four lanes of each in turn. This undoes that.
HWY_INLINE Bytes inLaneOrder(Bytes narrowed) {
    return hn::BitCast(bytes, gatherFromBlocks(hn::BitCast(ints, narrowed)));
}

HWY_INLINE Bytes saturateToBytes(Ints first, Ints second, Ints third, Ints fourth) {
    return inLaneOrder(hn::ReorderDemote2To(bytes, hn::ReorderDemote2To(shorts, first, second),
                                            hn::ReorderDemote2To(shorts, third, fourth)));
}

/// The values from `at`, followed by `fill` where they end.
HWY_INLINE Floats loadOr(std::span<const float> values, int64_t at, float fill) {
    if (HWY_LIKELY(at + lanes <= std::ssize(values))) return hn::LoadU(floats, &values[at]);
    return hn::LoadNOr(hn::Set(floats, fill), floats, &values[at], values.size() - at);
}

HWY_INLINE void storeUpTo(Bytes values, uint8_t* to, int64_t room) {
    if (HWY_LIKELY(room >= tile)) return hn::StoreU(values, bytes, to);
    hn::StoreN(values, bytes, to, room);
}

} // namespace quantscope::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
