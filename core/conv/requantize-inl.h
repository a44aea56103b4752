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

using TileSums = std::array<Ints, 4>;

HWY_INLINE Floats scaledInFloat(Ints sums, Floats factors) {
    return hn::ConvertTo(floats, sums) * factors;
}

/// For factors under 1. On x86, rounding takes two more instructions if it must allow for overflow.
HWY_INLINE Ints shrunkInFloat(Ints sums, Floats factors) {
    return hn::NearestIntInRange(ints, scaledInFloat(sums, factors));
}

HWY_INLINE Ints scaledInFixedPoint(Ints sums, const Multiplier& multiplier) {
    const hn::ScalableTag<int64_t> wide;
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
    return hn::InterleaveEven(ints, shift(hn::MulEven(sums, factor)), shift(hn::MulOdd(sums, factor)));
}

/// Scales a tile's sums to unsigned codes, in the order that narrowing within 128-bit blocks leaves.
template <class Factor, class Scale>
HWY_INLINE Bytes narrowed(const TileSums& sums, const Factor& factor, Shorts zero, const Scale& scale) {
    const auto half = [&](size_t i) HWY_ATTR __attribute__((always_inline)) {
        return hn::SaturatedAdd(hn::ReorderDemote2To(shorts, scale(sums[i], factor), scale(sums[i + 1], factor)), zero);
    };
    return hn::ReorderDemote2To(bytes, half(0), half(2));
}

/// Reorders `narrowed` codes so that each 32-bit lane has its own code from each of the four vectors.
HWY_INLINE Bytes inOwnLanes(Bytes codes) {
    return hn::TableLookupBytes(codes,
                                hn::Dup128VecFromValues(bytes, 0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15));
}

/// Chooses the instructions for a requantizer once, outside the loops that use them.
class SumScaling {
public:
    explicit SumScaling(const Requantizer& requantizer)
        : m_requantizer(requantizer),
          m_shrinksInFloat(requantizer.rounding == Rounding::Float && requantizer.onlyShrinks()) {}

    [[nodiscard]] const Multiplier& multiplierOf(int64_t channel) const {
        return forChannel(m_requantizer.multipliers, channel);
    }
    [[nodiscard]] int64_t multiplierStep() const { return m_requantizer.multipliers.size() > 1 ? 1 : 0; }
    [[nodiscard]] bool isSigned() const { return m_requantizer.isSigned; }
    [[nodiscard]] bool shrinksInFloat() const { return m_shrinksInFloat; }
    [[nodiscard]] Bytes sign() const { return signFlip(m_requantizer.isSigned); }
    [[nodiscard]] Shorts unsignedZero() const {
        return hn::Set(shorts, m_requantizer.zeroPoint + (m_requantizer.isSigned ? 128 : 0));
    }

    /// Calls `use` with a function from a tile's sums and their multiplier to `narrowed` codes.
    template <class Use>
    HWY_INLINE void with(const Use& use) const {
        const Shorts zero = unsignedZero();
        const auto useEach = [&](const auto& scale) HWY_ATTR __attribute__((always_inline)) {
            use([zero, scale](const TileSums& sums, const Multiplier& by) HWY_ATTR
                __attribute__((always_inline)) { return narrowed(sums, by, zero, scale); });
        };
        if (m_shrinksInFloat)
            return useEach([](Ints sums, const Multiplier& by)
                               HWY_ATTR { return shrunkInFloat(sums, hn::Set(floats, by.real)); });
        if (m_requantizer.rounding != Rounding::Float)
            return useEach([](Ints sums, const Multiplier& by) HWY_ATTR { return scaledInFixedPoint(sums, by); });
        useEach([](Ints sums, const Multiplier& by)
                    HWY_ATTR { return hn::NearestInt(scaledInFloat(sums, hn::Set(floats, by.real))); });
    }

    /// Rows of consecutive channels. Each row of sums must be readable up to a whole number of tiles.
    HWY_NOINLINE HWY_FLATTEN void storeRows(const int32_t* HWY_RESTRICT sums, int64_t sumsStride, int64_t length,
                                            int64_t firstChannel, int64_t rows, uint8_t* HWY_RESTRICT codes,
                                            int64_t codesStride) const {
        const Bytes flip = sign();
        with([&](const auto& toCodes) HWY_ATTR __attribute__((always_inline)) {
            for (int64_t row = 0; row < rows; ++row, sums += sumsStride, codes += codesStride) {
                const Multiplier multiplier = multiplierOf(firstChannel + row);
                // With no gap between rows, one may spill into the next, which is written afterwards.
                const int64_t room = length == codesStride ? (rows - row) * length : length;
                for (int64_t i = 0; i < length; i += tile) {
                    const auto part = [&](int64_t index) HWY_ATTR { return hn::LoadU(ints, sums + i + index * lanes); };
                    storeUpTo(inLaneOrder(toCodes({part(0), part(1), part(2), part(3)}, multiplier)) ^ flip, codes + i,
                              room - i);
                }
            }
        });
    }

private:
    const Requantizer& m_requantizer;
    bool m_shrinksInFloat;
};

} // namespace quantscope::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
