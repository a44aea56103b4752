// Each rounding in 32-bit integers. Vulkan leaves it to the device which way a float product rounds, and 64-bit
// integers are optional.

const int SUMS = 0;
const int FLOAT = 1;
const int FIXED = 2;

// Results beyond this saturate whatever the zero point.
const int FAR = 1024;

// For a shift from 0 to 31.
uint shiftTiesToEven(uint value, int shift) {
    if (shift == 0) return value;
    const uint whole = value >> shift;
    const uint rest = value - (whole << shift);
    return whole + uint(rest + (whole & 1) > 1u << shift - 1);
}

// nearbyint(float(sum) * multiplier), where the multiplier is given by its bits.
int timesFloat(int sum, int multiplier) {
    const int exponent = multiplier >> 23 & 0xFF;
    if (sum == 0 || exponent == 0) return 0;
    const uint magnitude = uint(abs(sum));
    const int excess = findMSB(magnitude) - 23;
    const uint first = excess > 0 ? shiftTiesToEven(magnitude, excess) : magnitude << -excess;
    uint high, low;
    umulExtended(first, uint(multiplier & 0x7FFFFF | 0x800000), high, low);
    const uint product = high << 16 | low >> 16 | uint((low & 0xFFFF) != 0); // the last bit stands for all below it
    const int dropped = findMSB(product) - 23;
    const int shift = 150 - exponent - excess - 16 - dropped;
    const uint rounded = shift < 0 ? FAR : shiftTiesToEven(shiftTiesToEven(product, dropped), min(shift, 31));
    return int(min(rounded, FAR)) * ((sum ^ multiplier) < 0 ? -1 : 1);
}

// The first shift, from 1 to 62, rounds ties upward, and the second away from zero.
int timesFixed(int sum, int multiplier, int firstShift, int secondShift) {
    int high, signedLow;
    imulExtended(sum, multiplier, high, signedLow);
    int scaled;
    if (firstShift > 32) {
        scaled = high + (1 << firstShift - 33) >> firstShift - 32;
    } else {
        uint carry;
        const uint low = uaddCarry(uint(signedLow), 1u << firstShift - 1, carry);
        high += int(carry);
        scaled = firstShift == 32 ? high : high << 32 - firstShift | int(low >> firstShift);
        if (high >> firstShift - 1 != high >> 31) return high < 0 ? -FAR : FAR;
    }
    const uint rounded = uint(abs(scaled)) + (1u << secondShift >> 1) >> secondShift;
    return int(min(rounded, FAR)) * sign(scaled);
}
