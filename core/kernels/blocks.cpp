#include "core/kernels/blocks.h"

#include <algorithm>
#include <mutex>
#include <stdexcept>

#include "core/base/parallel.h"
#include "core/kernels/statistics.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/kernels/blocks.cpp"
#include <hwy/foreach_target.h>

#include "core/kernels/elements-inl.h"

HWY_BEFORE_NAMESPACE();
namespace quantscope::HWY_NAMESPACE {

/// Encodes values / scale, block by block. `zeroPoints` may be null.
HWY_FLATTEN void encodeBlocks(std::span<const float> values, int64_t blockSize, const float* scales,
                              const uint8_t* zeroPoints, const BlockFormat& format, uint8_t* HWY_RESTRICT codes) {
    // A power of two has an exact reciprocal, and NF4 is defined by one. The rest must divide, as ONNX does.
    const bool multiplies = format.scaling == Scaling::E8m0 || format.element == elements::nf4;
    constexpr int64_t piece = 1024;
    withEncoder(format.element, [&](const auto& toCodes) HWY_ATTR {
        std::array<int32_t, piece + tile> wide{};
        int64_t block = 0;
        int64_t blockEnd = blockSize;
        for (int64_t start = 0; start < std::ssize(values); start += piece) {
            const int64_t end = std::min(start + piece, std::ssize(values));
            for (int64_t at = start; at < end;) {
                const Floats factor = hn::Set(floats, multiplies ? 1 / scales[block] : scales[block]);
                const int32_t zero = zeroPoints != nullptr ? zeroPoints[block] : 0;
                const int64_t stop = std::min(blockEnd, end);
                for (; at < stop; at += lanes) { // lanes past the block's end are written again by the next one
                    const Floats value = loadOr(values, at, 0);
                    hn::StoreU(toCodes(multiplies ? value * factor : value / factor, zero), ints, &wide[at - start]);
                }
                at = stop;
                if (stop == blockEnd) ++block, blockEnd += blockSize;
            }
            for (int64_t at = start; at < end; at += tile) {
                const auto part = [&](int64_t index)
                                      HWY_ATTR { return hn::LoadU(ints, &wide[at - start + index * lanes]); };
                storeUpTo(saturateToBytes(part(0), part(1), part(2), part(3)), codes + at, end - at);
            }
        }
    });
}

/// Each block's range, widened to hold zero. A value that is not finite makes `high` so too.
void blockRanges(std::span<const float> values, int64_t blockSize, bool needsLow, float* HWY_RESTRICT low,
                 float* HWY_RESTRICT high) {
    for (int64_t start = 0; start < std::ssize(values); start += blockSize) {
        const std::span<const float> block = values.subspan(start, std::min(blockSize, std::ssize(values) - start));
        // As integers, magnitudes keep their order, and NaN is above them all.
        Ints largest = hn::Zero(ints);
        for (int64_t i = 0; i < std::ssize(block); i += lanes)
            largest = hn::Max(largest, hn::BitCast(ints, hn::Abs(loadOr(block, i, 0))));
        *high = std::bit_cast<float>(hn::ReduceMax(ints, largest));
        if (needsLow && std::isfinite(*high)) {
            Floats least = hn::Zero(floats);
            Floats most = least;
            for (int64_t i = 0; i < std::ssize(block); i += lanes) {
                least = hn::Min(least, loadOr(block, i, 0));
                most = hn::Max(most, loadOr(block, i, 0));
            }
            *low = hn::ReduceMin(floats, least);
            *high = hn::ReduceMax(floats, most);
        }
        ++low, ++high;
    }
}

template <class Narrow>
void widen(std::span<const Narrow> from, float* to) {
    const hn::Rebind<Narrow, hn::ScalableTag<float>> narrow;
    int64_t i = 0;
    for (; i + lanes <= std::ssize(from); i += lanes)
        hn::StoreU(hn::PromoteTo(floats, hn::LoadU(narrow, &from[i])), floats, to + i);
    for (; i < std::ssize(from); ++i) to[i] = hwy::ConvertScalarTo<float>(from[i]);
}

void widenHalves(const Tensor& from, int64_t begin, int64_t count, float* to) {
    if (from.type() == DataType::BFloat16) return widen(from.values<const hwy::bfloat16_t>().subspan(begin, count), to);
    // Without F16C, Highway's vector conversion mistakes infinity and NaN for large numbers.
    const auto halves = from.values<const hwy::float16_t>().subspan(begin, count);
    if constexpr (!HWY_ARCH_X86 || HWY_TARGET <= HWY_AVX2) return widen(halves, to);
    std::ranges::transform(halves, to, hwy::F32FromF16);
}

} // namespace quantscope::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace quantscope {

HWY_EXPORT(encodeBlocks);
HWY_EXPORT(blockRanges);
HWY_EXPORT(widenHalves);

namespace {

constexpr int64_t taskValues = 1 << 16;
constexpr float tinyScale = 1e-30F; // for a block of zeros; its reciprocal is finite

Extent wholeExtent(std::span<const float> values) {
    Extent all{0, 0};
    std::mutex mutex;
    parallelFor(std::ssize(values), taskValues, [&](int64_t begin, int64_t end) {
        const Extent part = extentOf(values.subspan(begin, end - begin));
        const std::scoped_lock lock(mutex);
        all.merge(part);
    });
    return all;
}

/// Turns one row's ranges into its scales. `high` holds the amax unless the scaling is asymmetric.
void chooseScales(const BlockSpec& spec, std::span<const float> low, std::span<float> high, int64_t first,
                  const BlockTensor& result) {
    const float largest = result.element.largest;
    float* const scales = &result.scales.values<float>()[first];
    const int64_t count = std::ssize(high);
    switch (spec.format->scaling) {
    case Scaling::Symmetric:
#pragma omp simd
        for (int64_t i = 0; i < count; ++i) scales[i] = high[i] / largest < tinyScale ? tinyScale : high[i] / largest;
        break;
    case Scaling::Asymmetric:
        for (int64_t i = 0; i < count; ++i) {
            scales[i] = std::max(std::min(high[i] - low[i], std::numeric_limits<float>::max()) / largest, tinyScale);
            high[i] = -low[i] / scales[i];
        }
        HWY_DYNAMIC_DISPATCH(encodeBlocks)(high, count, std::array{1.0F}.data(), nullptr, *spec.format,
                                           &result.zeroPoints.values<uint8_t>()[first]);
        break;
    case Scaling::E8m0: {
        uint8_t* const codes = &result.scaleCodes.values<uint8_t>()[first];
        for (int64_t i = 0; i < count; ++i) scales[i] = e8m0Value(codes[i] = e8m0Code(high[i], largest, spec.rule));
        break;
    }
    case Scaling::TwoLevel: {
        static const std::vector<float> values = elements::e4m3.values();
        uint8_t* const codes = &result.scaleCodes.values<uint8_t>()[first];
        for (float& amax : high) amax = amax == 0 ? 1 : std::max(amax / largest / result.tensorScale, values[1]);
        HWY_DYNAMIC_DISPATCH(encodeBlocks)(high, count, std::array{1.0F}.data(), nullptr, {"", elements::e4m3}, codes);
        for (int64_t i = 0; i < count; ++i) scales[i] = values[codes[i]] * result.tensorScale;
    }
    }
}

} // namespace

double BlockTensor::bitsPerWeight() const {
    const int bitsPerBlock = (scaleCodes ? 8 : 32) + (zeroPoints ? element.bits() : 0);
    return element.bits() + static_cast<double>(bitsPerBlock * scales.size()) / static_cast<double>(codes.size());
}

BlockTensor quantizeBlocks(const Tensor& rows, const BlockSpec& spec, std::optional<float> tensorAmax, float kept) {
    const Scaling scaling = spec.format->scaling;
    const int64_t length = rows.shape()[1];
    const int64_t blockSize = spec.blockSize > 0 && !spec.oneScale ? spec.blockSize : length;
    const int64_t blocks = (length + blockSize - 1) / blockSize;
    const auto perBlock = [&](DataType type, bool isNeeded) {
        return isNeeded ? Tensor(type, {rows.shape()[0], blocks}) : Tensor();
    };
    BlockTensor result{spec.format->element,
                       blockSize,
                       Tensor(DataType::UInt8, rows.shape()),
                       perBlock(DataType::Float32, true),
                       perBlock(DataType::UInt8, scaling == Scaling::Asymmetric),
                       perBlock(DataType::UInt8, scaling == Scaling::E8m0 || scaling == Scaling::TwoLevel)};

    const Extent whole = spec.oneScale || (scaling == Scaling::TwoLevel && !tensorAmax)
                             ? wholeExtent(rows.values<const float>())
                             : Extent{0, 0};
    const float amax = tensorAmax.value_or(std::max(-whole.low, whole.high));
    if (scaling == Scaling::TwoLevel && amax > 0)
        result.tensorScale = std::max(amax / result.element.largest / elements::e4m3.largest, tinyScale);

    parallelFor(rows.shape()[0], taskValues / length, [&](int64_t begin, int64_t end) {
        std::vector<float> low(blocks);
        std::vector<float> high(blocks);
        for (int64_t row = begin; row < end; ++row) {
            const std::span<const float> values = rows.values<const float>().subspan(row * length, length);
            HWY_DYNAMIC_DISPATCH(blockRanges)(values, blockSize, scaling == Scaling::Asymmetric, low.data(),
                                              high.data());
            if (extentOf(high).nonFinite > 0) throw std::runtime_error("it holds NaN or infinite values");
            if (spec.oneScale)
                std::tie(low[0], high[0]) = std::pair(whole.low, scaling == Scaling::Asymmetric ? whole.high : amax);
            for (int64_t i = 0; kept < 1 && i < blocks; ++i) low[i] *= kept, high[i] *= kept;
            chooseScales(spec, low, high, row * blocks, result);
            const uint8_t* zeroPoints =
                result.zeroPoints ? &result.zeroPoints.values<const uint8_t>()[row * blocks] : nullptr;
            HWY_DYNAMIC_DISPATCH(encodeBlocks)(values, blockSize, &result.scales.values<const float>()[row * blocks],
                                               zeroPoints, *spec.format, &result.codes.values<uint8_t>()[row * length]);
        }
    });
    return result;
}

Tensor dequantizeBlocks(const BlockTensor& blocks) {
    const std::vector<float> table = blocks.element.values();
    const int64_t length = blocks.codes.shape()[1];
    const int64_t perRow = blocks.scales.shape()[1];
    Tensor result(DataType::Float32, blocks.codes.shape());
    parallelFor(blocks.codes.shape()[0], taskValues / length, [&](int64_t begin, int64_t end) {
        const uint8_t* const codes = blocks.codes.values<const uint8_t>().data();
        float* const values = result.values<float>().data();
        for (int64_t block = begin * perRow, row = begin, column = 0; row < end; ++block) {
            const float scale = blocks.scales.values<const float>()[block];
            const float zero = blocks.zeroPoints ? table[blocks.zeroPoints.values<const uint8_t>()[block]] : 0;
            const int64_t stop = std::min(column + blocks.blockSize, length);
            for (int64_t i = row * length + column; i < row * length + stop; ++i)
                values[i] = (table[codes[i]] - zero) * scale;
            column = stop == length ? (++row, 0) : stop;
        }
    });
    return result;
}

Tensor encode(const Tensor& values, const Element& element) {
    const Tensor wide = toFloat32(values);
    Tensor codes(DataType::UInt8, values.shape());
    parallelFor(static_cast<int64_t>(values.size()), taskValues, [&](int64_t begin, int64_t end) {
        const float one = 1;
        HWY_DYNAMIC_DISPATCH(encodeBlocks)(wide.values<const float>().subspan(begin, end - begin), end - begin, &one,
                                           nullptr, {"", element}, &codes.values<uint8_t>()[begin]);
    });
    return codes;
}

Tensor toFloat32(const Tensor& values) {
    if (values.type() != DataType::Float16 && values.type() != DataType::BFloat16)
        return values.convertedTo(DataType::Float32);
    Tensor wide(DataType::Float32, values.shape());
    parallelFor(static_cast<int64_t>(values.size()), taskValues, [&](int64_t begin, int64_t end) {
        HWY_DYNAMIC_DISPATCH(widenHalves)(values, begin, end - begin, &wide.values<float>()[begin]);
    });
    return wide;
}

} // namespace quantscope
#endif
