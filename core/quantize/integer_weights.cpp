#include "core/quantize/integer_weights.h"

#include <fmt/format.h>

#include <algorithm>
#include <atomic>
#include <utility>

#include "core/base/parallel.h"
#include "core/kernels/codes.h"
#include "core/kernels/statistics.h"
#include "core/model/operators.h"

namespace quantscope {
namespace {

/// Unsigned weights reach the clamping instruction 128 lower.
int32_t signedOffset(const Affine& format) {
    return format.codes.isSigned() ? 0 : -128;
}

float leastErrorScale(std::span<const float> rows, int64_t depth, float scale, std::span<const WeightPair> pairs,
                      bool exactAtScale) {
    std::vector<float> sums;
    for (size_t row = 0; row < rows.size(); row += depth) {
        for (const auto& [first, second] : pairs) {
            const float sum = std::abs(rows[row + first] + rows[row + second]);
            if (sum > (largestSafePair + 0.5F) * scale) sums.push_back(sum);
        }
    }
    if (sums.empty()) return scale;

    constexpr int tries = 16;
    const float safe = std::ranges::max(sums) / largestSafePair;
    std::pair best{HUGE_VAL, scale};
    for (int i = 0; i <= tries; ++i) {
        const double tried = scale + (safe - scale) * static_cast<float>(i) / tries;
        double error = i == 0 && exactAtScale ? 0 : static_cast<double>(rows.size()) * tried * tried / 12;
        for (const float sum : sums) error += std::pow(std::max(sum - largestSafePair * tried, 0.0), 2) / 2;
        best = std::min(best, {error, static_cast<float>(tried)});
    }
    return best.second;
}

/// Moves each risky pair to the nearest safe one. Codes only shrink, so a pair that shares a weight stays safe.
void pullInPairs(const float* values, const Affine& format, std::span<const WeightPair> pairs, uint8_t* codes) {
    const auto flip = static_cast<uint8_t>(-signedOffset(format));
    const auto codeAt = [&](int32_t place) -> int32_t { return static_cast<int8_t>(codes[place] ^ flip); };
    const auto zero = static_cast<float>(format.zeroPoint + signedOffset(format));
    for (const auto& [first, second] : pairs) {
        while (isRisky(codeAt(first), codeAt(second))) {
            const int32_t sign = codeAt(first) > 0 ? 1 : -1;
            const auto overshoot = [&](int32_t place) {
                return static_cast<float>(sign) *
                       (static_cast<float>(codeAt(place)) - zero - values[place] / format.scale);
            };
            codes[overshoot(first) > overshoot(second) ? first : second] -= sign;
        }
    }
}

Affine formatOf(const Extent& extent, const Scheme& scheme, float largestBias) {
    const bool isSigned = scheme.weights == WeightFormat::Int8;
    const int64_t half = int64_t{1} << (scheme.weightBits - 1);
    const int64_t middle = isSigned ? 0 : 128;
    const float amax = std::max(-extent.low, extent.high);
    // ONNX Runtime needs one zero point for all channels, so only a scale for the whole tensor can be off centre.
    const bool centred = isSigned || scheme.symmetric || scheme.granularity != Granularity::Tensor;
    Affine format = centred
                        ? Affine{amax / static_cast<float>(half - 1), middle, {middle - half + 1, middle + half - 1}}
                        : chooseAffine(extent.low, extent.high, CodeRange::ofBits(scheme.weightBits, false));

    constexpr float tiny = 1e-20F; // times an input's scale, it is still a normal float
    if (amax < tiny) format.scale = largestBias > 0 ? largestBias / 0x1p24F : 1;
    format.scale = std::max(format.scale, tiny);
    return format;
}

} // namespace

std::vector<WeightPair> pairsOf(const FilterShape& shape, std::span<const Pairing> pairings) {
    std::vector<WeightPair> pairs;
    for (const Pairing pairing : pairings) {
        const std::vector<int32_t> order =
            pairing == Pairing::None ? std::vector<int32_t>() : summationOrder(shape, pairing);
        for (size_t i = 0; i < order.size(); i += 2) {
            if (order[i + 1] != noWeight) pairs.emplace_back(order[i], order[i + 1]);
        }
    }
    std::ranges::sort(pairs);
    pairs.erase(std::ranges::unique(pairs).begin(), pairs.end());
    return pairs;
}

std::vector<WeightPair> pairsToKeepSafe(const KernelChoice& layer, const Target& target) {
    return pairsOf(layer.shape, std::array{targetNamed("ort-avx2").pairing(layer), target.pairing(layer)});
}

std::vector<WeightPair> pairsToKeepSafe(const std::string& op, const FilterShape& shape, const Scheme& scheme,
                                        const Target& target) {
    // ONNX Runtime has no integer ConvTranspose, and runs a Conv with dynamic ranges in float.
    const bool isDynamicProduct = scheme.activations == ActivationFormat::Dynamic && !op.starts_with("Conv");
    if (scheme.pairRepair != PairRepair::Always ||
        !(isDynamicProduct || (scheme.runsOnCodes() && op != "ConvTranspose")))
        return {};
    return pairsToKeepSafe({shape, true, scheme.weights == WeightFormat::Int8, false, op == "Conv"}, target);
}

Extent finiteExtent(const Tensor& constant, const std::string& name, const Node& layer) {
    const Extent extent = extentOf(constant.values<const float>());
    if (extent.nonFinite == 0) return extent;
    throw std::runtime_error(
        fmt::format("'{}' of the layer '{}' holds {} NaN or infinite values; repair it, or keep the layer in float",
                    name, layer.name, extent.nonFinite));
}

std::vector<float> biasInInputSteps(const GraphIndex& index, const Node& product, int64_t channels,
                                    const Affine& input) {
    const Tensor* bias = index.constant(product.input(2));
    if (bias == nullptr || !(bias->size() == 1 || isRowOf(bias, channels))) return {};
    finiteExtent(*bias, product.input(2), product);
    std::vector<float> values = bias->toVector<float>();
    values.resize(channels, values[0]);
    for (float& value : values) value /= input.scale;
    return values;
}

Affine roundSafely(std::span<const float> rows, int64_t depth, Affine format, std::span<const WeightPair> pairs,
                   bool mayWiden, bool exactAtScale, uint8_t* codes) {
    if (mayWiden && format.zeroPoint + signedOffset(format) == 0)
        format.scale = leastErrorScale(rows, depth, format.scale, pairs, exactAtScale);
    quantize(rows, format, codes);
    for (size_t row = 0; row < rows.size(); row += depth) pullInPairs(&rows[row], format, pairs, codes + row);
    return format;
}

IntegerWeights quantizeWeights(const Tensor& rows, const FilterShape& shape, const Scheme& scheme,
                               std::span<const float> biases, std::span<const WeightPair> pairs) {
    const int64_t sharing = scheme.granularity == Granularity::Channel ? 1
                            : scheme.granularity == Granularity::Group ? shape.groupFilters()
                                                                       : shape.outChannels;
    IntegerWeights result{Tensor(scheme.weights == WeightFormat::Int8 ? DataType::Int8 : DataType::UInt8, rows.shape()),
                          std::vector<Affine>(shape.outChannels)};
    std::atomic<int64_t> widened = 0;
    const int64_t length = sharing * shape.depth();
    parallelFor(shape.outChannels / sharing, (1 << 14) / length, [&](int64_t begin, int64_t end) {
        for (int64_t i = begin; i < end; ++i) {
            const std::span<const float> values = rows.values<const float>().subspan(i * length, length);
            const Extent bias = biases.empty() ? Extent{0, 0} : extentOf(biases.subspan(i * sharing, sharing));
            const float largestBias = std::max(-bias.low, bias.high);
            Affine format = formatOf(extentOf(values), scheme, largestBias);
            constexpr float largestBiasCode = 0x1p30F; // half of int32, leaving the rest to the products
            if (largestBias / format.scale > largestBiasCode) {
                format.scale = largestBias / largestBiasCode;
                widened += sharing;
            }

            uint8_t* const codes = &result.codes.values<uint8_t>()[i * length];
            if (scheme.powerOfTwo) format.scale = roundUpToPowerOfTwo(format.scale);
            // The only wider power of two that can help is the next one.
            const bool doubles = scheme.powerOfTwo && leastErrorScale(values, shape.depth(), format.scale, pairs,
                                                                      false) > 1.25F * format.scale;
            if (doubles) format.scale *= 2;
            std::fill_n(&result.formats[i * sharing], sharing,
                        roundSafely(values, shape.depth(), format, pairs, !scheme.powerOfTwo, false, codes));
        }
    });
    if (scheme.granularity == Granularity::Tensor) result.formats.resize(1);
    result.widenedForBias = widened;
    return result;
}

} // namespace quantscope
