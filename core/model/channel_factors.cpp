#include "core/model/channel_factors.h"

#include <algorithm>
#include <cmath>

#include "core/base/json.h"

namespace quantscope {
namespace {

constexpr const char* factorsKey = "quantscope.channel_factors";
constexpr const char* flatEndsKey = "quantscope.flat_ends";

/// Each factor is saved as one letter: 'a' for 1, and one letter on for each quarter octave down.
constexpr int lastStep = 25;

float factorAt(int step) {
    return std::exp2(static_cast<float>(-step) / 4);
}

int stepOf(float factor) {
    return static_cast<int>(std::clamp(std::floor(1e-3F - 4 * std::log2(factor)), 0.0F, float{lastStep}));
}

Tensor scaled(const Tensor& tensor, std::span<const float> factors, bool divides) {
    if (factors.empty() || tensor.type() != DataType::Float32 || tensor.shape().size() < 2 ||
        tensor.shape()[1] != std::ssize(factors))
        return tensor;
    Tensor result(DataType::Float32, tensor.shape());
    const size_t plane = elementCount(std::span(tensor.shape()).subspan(2));
    const float* const from = tensor.values<const float>().data();
    float* const to = result.values<float>().data();
    for (size_t start = 0; start < tensor.size(); start += plane) {
        const float factor = factors[start / plane % factors.size()];
        const float multiplier = divides ? 1 / factor : factor;
#pragma omp simd
        for (size_t i = start; i < start + plane; ++i) to[i] = from[i] * multiplier;
    }
    return result;
}

Tensor scaledRows(const Tensor& tensor, std::span<const float> factors, bool divides) {
    if (factors.empty() || tensor.type() != DataType::Float32 || tensor.shape().empty() ||
        tensor.shape().back() != std::ssize(factors))
        return tensor;
    Tensor result(DataType::Float32, tensor.shape());
    for (size_t start = 0; start < tensor.size(); start += factors.size()) {
        const float* const from = &tensor.values<const float>()[start];
        float* const to = &result.values<float>()[start];
#pragma omp simd
        for (size_t i = 0; i < factors.size(); ++i) to[i] = divides ? from[i] / factors[i] : from[i] * factors[i];
    }
    return result;
}

} // namespace

float storableFactor(float wanted) {
    return factorAt(stepOf(wanted));
}

void recordFactors(const ChannelFactors& factors, Model& model) {
    Json json = Json::object();
    for (const auto& [tensor, list] : factors) {
        std::string letters;
        for (const float factor : list) letters += static_cast<char>('a' + stepOf(factor));
        json[tensor] = letters;
    }
    model.metadata[factorsKey] = toText(json);
}

ChannelFactors recordedFactors(const Model& model) {
    ChannelFactors factors;
    if (!model.metadata.contains(factorsKey)) return factors;
    blaming(model.file, "its recorded channel factors are not valid", [&] {
        for (const auto& [tensor, letters] :
             Json::parse(model.metadata.at(factorsKey)).get<std::map<std::string, std::string>>()) {
            for (const char letter : letters) factors[tensor].push_back(factorAt(letter - 'a'));
        }
    });
    return factors;
}

std::string inputKey(const std::string& layer) {
    return "input of " + layer;
}

Tensor timesFactors(const Tensor& tensor, const Factors& factors) {
    return (factors.areLast ? scaledRows : scaled)(tensor, factors.values, false);
}

Tensor overFactors(const Tensor& tensor, const Factors& factors) {
    return (factors.areLast ? scaledRows : scaled)(tensor, factors.values, true);
}

void recordFlatEnds(const TensorRanges& ends, Model& model) {
    if (ends.empty()) return;
    Json json = Json::object();
    constexpr float largest = std::numeric_limits<float>::max(); // JSON has no infinity
    for (const auto& [tensor, range] : ends)
        json[tensor] = {std::max(range.low, -largest), std::min(range.high, largest)};
    model.metadata[flatEndsKey] = json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

TensorRanges recordedFlatEnds(const Model& model) {
    TensorRanges ends;
    if (!model.metadata.contains(flatEndsKey)) return ends;
    blaming(model.file, "its recorded flat ends are not valid", [&] {
        for (const auto& [tensor, range] :
             Json::parse(model.metadata.at(flatEndsKey)).get<std::map<std::string, std::array<float, 2>>>())
            ends[tensor] = {range[0], range[1]};
    });
    return ends;
}

Tensor rescaledFilters(const Tensor& weights, int64_t groups, std::span<const float> input,
                       std::span<const float> output, bool undo) {
    const int64_t filters = weights.shape()[0];
    Tensor result = weights;
    if (!input.empty() && weights.size() / filters * groups % input.size() == 0) {
        const int64_t channels = std::ssize(input) / groups;
        const Shape group{filters / groups, channels, static_cast<int64_t>(weights.size()) / filters / channels};
        std::vector<Tensor> parts;
        for (int64_t i = 0; i < groups; ++i) {
            parts.push_back(scaled(weights.part(i * weights.byteSize() / groups, weights.type(), group),
                                   input.subspan(i * channels, channels), undo));
        }
        result = Tensor::joined(parts);
    }
    return scaled(result.reshaped({1, filters, static_cast<int64_t>(weights.size()) / filters}), output, !undo)
        .reshaped(weights.shape());
}

} // namespace quantscope
