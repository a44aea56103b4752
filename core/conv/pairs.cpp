#include "core/conv/pairs.h"

#include <algorithm>

namespace quantscope {

std::vector<int32_t> summationOrder(const FilterShape& shape, Pairing pairing, size_t tapMultiple) {
    std::vector<int32_t> order;
    for (int64_t tap = 0; tap < shape.taps; ++tap) {
        for (int64_t channel = 0; channel < shape.groupChannels; ++channel) {
            order.push_back(static_cast<int32_t>(channel * shape.taps + tap));
        }
        while (order.size() % tapMultiple != 0 || (pairing == Pairing::WithinTaps && order.size() % 2 == 1))
            order.push_back(noWeight);
    }
    order.resize((order.size() + 3) / 4 * 4, noWeight);
    return order;
}

int32_t shrinkToFit(int32_t firstInput, int32_t firstWeight, int32_t secondInput, int32_t secondWeight) {
    const int32_t sum = firstInput * firstWeight + secondInput * secondWeight;
    const int32_t clamped = std::clamp(sum, pairSumMin, pairSumMax);
    return sum == clamped ? secondWeight : (clamped - firstInput * firstWeight) / secondInput;
}

} // namespace quantscope
