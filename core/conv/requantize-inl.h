// Vector requantization, shared by the batch function and the convolution kernels.

// Highway compiles this file once for each instruction set, so its guard must toggle.
#if defined(QUANTSCOPE_REQUANTIZE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef QUANTSCOPE_REQUANTIZE_INL_H
#undef QUANTSCOPE_REQUANTIZE_INL_H
#else
#define QUANTSCOPE_REQUANTIZE_INL_H
#endif

#include "core/conv/operands.h"
#include "core/kernels/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace quantscope::HWY_NAMESPACE {

/// Calls `use` with a function from a vector of sums to unclamped, unsigned codes.
template <class Use>
HWY_INLINE void withScaling(const Requantizer& requantizer, int64_t channel, const Use& use) {
    const Multiplier& multiplier = forChannel(requantizer.multipliers, channel);
    const int32_t zero = requantizer.zeroPoint + (requantizer.isSigned ? 128 : 0);
    if (requantizer.rounding == Rounding::Float) {
        const Floats factor = hn::Set(floats, multiplier.real);
        return use([factor, zero](Ints sums)
                       HWY_ATTR { return roundAndAdd(hn::ConvertTo(floats, sums) * factor, zero); });
    }
    use([multiplier, zero](Ints sums) HWY_ATTR {
        const hn::RepartitionToWide<decltype(hn::ScalableTag<int32_t>())> wide;
        const auto shift = [&](auto product) HWY_ATTR {
            product = hn::ShiftRightSame(product + hn::Set(wide, int64_t{1} << (multiplier.firstShift - 1)),
                                         multiplier.firstShift);
            if (multiplier.secondShift > 0) {
                const auto half = hn::Set(wide, int64_t{1} << (multiplier.secondShift - 1));
                product = hn::ShiftRightSame(product + half + hn::BroadcastSignBit(product), multiplier.secondShift);
            }
            return hn::BitCast(ints, hn::Clamp(product, hn::Set(wide, -256), hn::Set(wide, 256)));
        };
        const Ints factor = hn::Set(ints, multiplier.fixed);
        return hn::InterleaveEven(ints, shift(hn::MulEven(sums, factor)), shift(hn::MulOdd(sums, factor))) +
               hn::Set(ints, zero);
    });
}

/// `sums` must be readable up to a whole number of tiles.
HWY_FLATTEN inline void requantizeTiles(const int32_t* HWY_RESTRICT sums, int64_t count, const Requantizer& requantizer,
                                        int64_t channel, uint8_t* HWY_RESTRICT codes) {
    const Bytes sign = signFlip(requantizer.isSigned);
    withScaling(requantizer, channel, [&](const auto& scale) HWY_ATTR __attribute__((always_inline)) {
        for (int64_t i = 0; i < count; i += tile) {
            const auto part = [&](int64_t index) HWY_ATTR { return scale(hn::LoadU(ints, sums + i + index * lanes)); };
            storeUpTo(saturateToBytes(part(0), part(1), part(2), part(3)) ^ sign, codes + i, count - i);
        }
    });
}

} // namespace quantscope::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
