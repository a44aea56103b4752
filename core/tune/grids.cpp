#include "core/tune/grids.h"

#include <algorithm>

#include "core/base/parallel.h"

namespace quantscope {

RoundColumn roundingInto(const IntegerWeights& weights, std::span<const WeightPair> pairs) {
    const int64_t depth = weights.codes.shape()[1];
    std::vector<std::vector<int32_t>> partners(depth);
    for (const auto& [first, second] : pairs) {
        partners[first].push_back(second);
        partners[second].push_back(first);
    }
    const bool isSigned = weights.codes.type() == DataType::Int8;
    return [&weights, depth, isSigned, partners](int64_t place, int64_t filter, std::span<float> values) {
        for (float& value : values) {
            const Affine& format = forChannel(weights.formats, filter);
            const std::span<uint8_t> row = weights.codes.values<uint8_t>().subspan(filter++ * depth, depth);
            int64_t code = format.quantize(value);
            for (const int32_t partner : partners[place]) {
                const int64_t opposite = (isSigned ? 0 : 256) - Codes{row, isSigned}[partner];
                code = std::clamp(code, opposite - largestSafePair, opposite + largestSafePair);
            }
            row[place] = static_cast<uint8_t>(code);
            value = format.dequantize(code);
        }
    };
}

RoundColumn roundingInto(const BlockTensor& blocks) {
    return [&blocks, table = blocks.element.values()](int64_t place, int64_t first, std::span<float> values) {
        const int64_t count = std::ssize(values);
        const auto gridOf = [&](int64_t i) {
            const int64_t block = (first + i) * blocks.scales.shape()[1] + place / blocks.blockSize;
            return std::pair(blocks.scales.values<const float>()[block],
                             blocks.zeroPoints ? table[blocks.zeroPoints.values<const uint8_t>()[block]] : 0);
        };
        for (int64_t i = 0; i < count; ++i) values[i] = values[i] / gridOf(i).first + gridOf(i).second;
        const Tensor codes = encode(Tensor(DataType::Float32, {count}, values.data()), blocks.element);
        for (int64_t i = 0; i < count; ++i) {
            const uint8_t code = codes.values<const uint8_t>()[i];
            blocks.codes.values<uint8_t>()[(first + i) * blocks.codes.shape()[1] + place] = code;
            values[i] = (table[code] - gridOf(i).second) * gridOf(i).first;
        }
    };
}

BlockTensor withBestClipping(const Tensor& rows, const BlockSpec& spec,
                             std::span<const std::span<const float>> importance) {
    BlockTensor best = quantizeBlocks(rows, spec);
    // Eight bits have room for outliers, and the rule for E8M0 scales is the user's choice.
    if (best.element.bits() > 4 || spec.oneScale || spec.format->scaling == Scaling::E8m0) return best;

    const int64_t depth = rows.shape()[1];
    const int64_t perRow = best.scales.shape()[1];
    std::vector<float> least(best.scales.size(), INFINITY);
    for (const float kept : {1.0F, 0.95F, 0.9F, 0.85F, 0.8F, 0.75F, 0.68F, 0.6F}) {
        const BlockTensor tried = quantizeBlocks(rows, spec, {}, kept);
        const Tensor decoded = dequantizeBlocks(tried);
        parallelFor(std::ssize(least), 1024, [&](int64_t begin, int64_t end) {
            for (int64_t block = begin; block < end; ++block) {
                const int64_t row = block / perRow;
                const int64_t start = block % perRow * best.blockSize;
                const int64_t count = std::min(best.blockSize, depth - start);
                const float* const costs = &importance[row * std::ssize(importance) / rows.shape()[0]][start];
                const float* const exact = &rows.values<const float>()[row * depth + start];
                const float* const found = &decoded.values<const float>()[row * depth + start];
                float cost = 0;
#pragma omp simd reduction(+ : cost)
                for (int64_t i = 0; i < count; ++i) cost += costs[i] * (exact[i] - found[i]) * (exact[i] - found[i]);
                if (!(cost < least[block])) continue;
                least[block] = cost;
                std::copy_n(&tried.codes.values<const uint8_t>()[row * depth + start], count,
                            &best.codes.values<uint8_t>()[row * depth + start]);
                best.scales.values<float>()[block] = tried.scales.values<const float>()[block];
                for (const auto bytes : {&BlockTensor::zeroPoints, &BlockTensor::scaleCodes}) {
                    if (best.*bytes) (best.*bytes).values<uint8_t>()[block] = (tried.*bytes).values<uint8_t>()[block];
                }
            }
        });
    }
    return best;
}

} // namespace quantscope
