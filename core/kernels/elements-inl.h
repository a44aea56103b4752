// Rounds scaled floats to the codes of each kind of element.

// Highway compiles this file once for each instruction set, so its guard must toggle.
#if defined(QUANTSCOPE_ELEMENTS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef QUANTSCOPE_ELEMENTS_INL_H
#undef QUANTSCOPE_ELEMENTS_INL_H
#else
#define QUANTSCOPE_ELEMENTS_INL_H
#endif

#include "core/formats/elements.h"
#include "core/kernels/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace quantscope::HWY_NAMESPACE {

/// The threshold that a binary search tries next, picked from those of its level by the answers so far.
template <size_t First, size_t Step, class... Answers>
HWY_INLINE Floats nf4Threshold(Answers... answers) {
    if constexpr (sizeof...(answers) == 0) {
        return hn::Set(floats, nf4Thresholds[First]);
    } else {
        return [](auto isAbove, auto... later) HWY_ATTR {
            return hn::IfThenElse(isAbove, nf4Threshold<First + Step, Step / 2>(later...),
                                  nf4Threshold<First, Step / 2>(later...));
        }(answers...);
    }
}

HWY_INLINE Ints nf4Codes(Floats value) {
    const auto eights = value > nf4Threshold<7, 8>();
    const auto fours = value > nf4Threshold<3, 8>(eights);
    const auto twos = value > nf4Threshold<1, 8>(eights, fours);
    const auto ones = value > nf4Threshold<0, 8>(eights, fours, twos);
    const auto bit = [](auto isSet, int32_t weight)
                         HWY_ATTR { return hn::IfThenElseZero(hn::RebindMask(ints, isSet), hn::Set(ints, weight)); };
    return bit(eights, 8) | bit(fours, 4) | bit(twos, 2) | bit(ones, 1);
}

/// Calls `use` with a function from scaled values and a zero point to codes.
template <class Use>
HWY_INLINE void withEncoder(const Element& element, const Use& use) {
    if (element.kind == Element::Kind::Nf4) return use([](Floats value, int32_t) HWY_ATTR { return nf4Codes(value); });

    const Floats largest = hn::Set(floats, element.largest);
    if (element.kind == Element::Kind::Integer) {
        const Ints lowest = hn::Set(ints, static_cast<int32_t>(element.lowest()));
        const Ints highest = hn::Set(ints, static_cast<int32_t>(element.largest));
        const Ints mask = hn::Set(ints, (1 << element.bits()) - 1);
        return use([=](Floats value, int32_t zero)
                       HWY_ATTR { return hn::Clamp(roundAndAdd(value, zero), lowest, highest) & mask; });
    }

    // Adding a float whose last bit is one step of the element rounds to that step, and counts the steps.
    const int dropped = 23 - element.mantissaBits;
    const Ints leastNormal = hn::Set(ints, (128 - element.exponentBias) << 23);
    const Ints exponentMask = hn::Set(ints, 0xFF << 23);
    const Ints toAdder = hn::Set(ints, dropped << 23);
    const Ints signBit = hn::Set(ints, 1 << (element.bits() - 1));
    const Ints notANumber = hn::Set(ints, element.bits() == 8 ? 0x7F : 0);
    use([=](Floats value, int32_t) HWY_ATTR {
        const Floats magnitude = hn::Min(hn::Abs(value), largest);
        const Ints binade = hn::Max(hn::BitCast(ints, magnitude) & exponentMask, leastNormal);
        const Ints adder = binade + toAdder;
        const Ints steps = hn::BitCast(ints, magnitude + hn::BitCast(floats, adder)) - adder;
        const Ints code = hn::ShiftRightSame(binade - leastNormal, dropped) + steps;
        const Ints sign = hn::BroadcastSignBit(hn::BitCast(ints, value)) & signBit;
        return hn::IfThenElse(hn::RebindMask(ints, hn::IsNaN(value)), notANumber, code) | sign;
    });
}

} // namespace quantscope::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
