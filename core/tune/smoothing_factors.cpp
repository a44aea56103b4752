#include "core/tune/smoothing_factors.h"

#include <Eigen/Core>
#include <algorithm>

#include "core/kernels/blocks.h"
#include "core/model/channel_factors.h"

namespace quantscope {
namespace {

using Eigen::ArrayXf;

/// What is known of each channel, in the input and in the weights that it meets.
struct Channels {
    Channels(const ChannelSummary& input, std::span<const Tensor> weights)
        : low(std::ssize(input.extents)),
          high(low.size()),
          power(low.size()),
          largestWeights(ArrayXf::Zero(low.size())),
          filters(low.size(), (rowsSampled + rowsPicked) * std::ssize(weights)),
          counts(ArrayXf::Zero(filters.cols())),
          leastDoubt(0.05F + 32 / static_cast<float>(input.count)) {
        const int64_t count = low.size();
        for (int64_t i = 0; i < count; ++i) {
            low[i] = std::min(input.extents[i].low, 0.0F);
            high[i] = std::max(input.extents[i].high, 0.0F);
            power[i] = static_cast<float>(input.squares[i] / static_cast<double>(input.count));
        }
        const ArrayXf emphasis = high.max(-low).sqrt();
        int64_t kept = 0;
        for (const Tensor& rows : weights) {
            const auto all = Eigen::ArrayXXf::Map(rows.values<const float>().data(), count, rows.shape()[0]);
            ArrayXf amax(count);
            columnAmax(rows.values<const float>(), count, amax.data());
            largestWeights = largestWeights.max(amax);

            // One large weight on a large input can make its filter the noisiest by far, and a sample would miss it.
            std::vector<std::pair<float, int64_t>> ranked;
            for (int64_t i = 0; i < all.cols(); ++i) ranked.emplace_back((all.col(i).abs() * emphasis).maxCoeff(), i);
            std::ranges::sort(ranked, std::greater());
            const int64_t picked = std::min(rowsPicked, all.cols());
            const int64_t rest = all.cols() - picked;
            for (int64_t i = 0; i < rowsPicked + rowsSampled; ++i, ++kept) {
                const bool isPicked = i < picked;
                const int64_t rank = isPicked ? i : picked + (2 * (i - picked) + 1) * rest / (2 * rowsSampled);
                filters.col(kept) = all.col(ranked[std::min(rank, all.cols() - 1)].second).abs();
                counts[kept] = isPicked ? 1 : static_cast<float>(rest) / rowsSampled;
            }
        }
        weightPower = filters.square().matrix() * counts.matrix();
    }

    /// `doubt` takes each channel to be somewhat like the average, as few values call for anyway.
    [[nodiscard]] ArrayXf factorsFor(const ArrayXf& sizes, float strength, float doubt, float weightStrength) const {
        const ArrayXf factors = (sizes / sizes.mean() + leastDoubt + doubt).pow(strength) /
                                (largestWeights / largestWeights.mean() + 0.1F).pow(weightStrength);
        return factors.allFinite() ? ArrayXf((factors / factors.maxCoeff()).unaryExpr(&storableFactor))
                                   : ArrayXf::Ones(sizes.size());
    }

    /// In the products' results, with one 8-bit range for the input and one for each filter.
    [[nodiscard]] float noiseWith(const ArrayXf& factors) const {
        const float inputStep = ((high / factors).maxCoeff() - (low / factors).minCoeff()) / 255;
        const ArrayXf weightSteps = (filters.colwise() * factors).colwise().maxCoeff() / 127;
        return inputStep * inputStep * (weightPower * factors.square()).sum() +
               (weightSteps.square() * counts).sum() * (power / factors.square()).sum();
    }

    static constexpr int64_t rowsPicked = 32;
    static constexpr int64_t rowsSampled = 64;

    ArrayXf low;
    ArrayXf high;
    ArrayXf power;
    ArrayXf largestWeights;
    Eigen::ArrayXXf filters; ///< the magnitudes of some, a column each
    ArrayXf counts;          ///< how many filters each stands for
    ArrayXf weightPower;
    float leastDoubt;
};

/// What the input gains the weights lose, and the best balance differs from layer to layer.
ArrayXf leastNoisy(const Channels& channels) {
    const ArrayXf sizes = channels.high.max(-channels.low);
    ArrayXf best = ArrayXf::Ones(sizes.size());
    float least = 0.7F * channels.noiseWith(best); // a Mul costs time, so it must earn it
    for (const float strength : {0.25F, 0.375F, 0.5F, 0.625F, 0.75F, 0.875F, 1.0F}) {
        for (const float doubt : {0.0F, 1.0F, 4.0F}) {
            for (const float weightStrength : {0.0F, 1 - strength}) {
                const ArrayXf factors = channels.factorsFor(sizes, strength, doubt, weightStrength);
                if (const float noise = channels.noiseWith(factors); noise < least)
                    std::tie(best, least) = std::pair(factors, noise);
            }
        }
    }
    return best;
}

} // namespace

std::vector<float> smoothingFactors(const ChannelSummary& input, std::span<const Tensor> weights,
                                    const Scheme& scheme) {
    if (std::ssize(input.extents) != weights[0].shape()[1]) return {};
    const Channels channels(input, weights);
    const bool roundsBoth =
        scheme.runsOnCodes() || (scheme.hasIntegerWeights() && scheme.activations == ActivationFormat::Dynamic);
    const ArrayXf factors =
        roundsBoth ? leastNoisy(channels) : channels.factorsFor(channels.power.sqrt(), 0.5F, 0, 0.5F);
    const bool gains = roundsBoth ? factors.minCoeff() < 1 : factors.mean() <= 0.6F;
    return gains ? std::vector(factors.begin(), factors.end()) : std::vector<float>();
}

} // namespace quantscope
