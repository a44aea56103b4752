#include "core/analysis/exact_inputs.h"

#include <algorithm>

#include "core/conv/reference.h"

namespace quantscope {
namespace {

/// Unsigned codes. Channel 0 is all 0, and one value of channel 1 is 255.
std::vector<uint8_t> activationCodes(const ExactInputOptions& options, int64_t pixels, std::mt19937& random) {
    const int64_t channels = options.shape.groups * options.shape.groupChannels;
    std::uniform_int_distribution<int> draw(0, 255);
    std::vector<uint8_t> codes(options.batch * channels * pixels);
    for (int64_t i = 0; i < std::ssize(codes); ++i) {
        const bool first = options.layout == Layout::ChannelsFirst;
        const int64_t channel = first ? i / pixels % channels : i % channels;
        const int64_t pixel = first ? i % pixels : i / channels % pixels;
        codes[i] = channel == 0 ? 0 : draw(random);
        if (channel == 1 && pixel == 0) codes[i] = 255;
    }
    return codes;
}

/// Shrinks the second of every two neighbours in (tap, channel) order, so that any pairing of them is safe.
void avoidSaturation(const Activations& input, const FilterShape& shape, std::vector<int32_t>& weights) {
    std::vector<int32_t> order = summationOrder(shape, Pairing::None);
    std::erase(order, noWeight);
    for (int64_t filter = 0; filter < shape.outChannels; ++filter) {
        int32_t* const row = &weights[filter * shape.depth()];
        for (int64_t i = 0; i < input.batch * input.outputPixels(); ++i) {
            const auto inputAt = [&](int32_t place) {
                return reference::inputAt(input, shape, i / input.outputPixels(), filter / shape.groupFilters(),
                                          i % input.outputPixels(), place);
            };
            for (size_t k = 1; k < order.size(); ++k)
                row[order[k]] = shrinkToFit(inputAt(order[k - 1]), row[order[k - 1]], inputAt(order[k]), row[order[k]]);
        }
    }
}

} // namespace

ExactInputs generateExactInputs(const ExactInputOptions& options, std::mt19937& random) {
    const FilterShape& shape = options.shape;
    const int32_t lowestActivation = options.sparseActivations ? 0 : -77;
    const int32_t lowestWeight = options.sparseWeights ? -128 : -100;
    const int32_t highestCode = options.sparseWeights ? 100 : 127;

    Activations input{{}, -lowestActivation, options.batch, options.axes, options.layout};
    const std::vector<uint8_t> codes = activationCodes(options, input.inputPixels(), random);
    input.codes = {codes};

    // The extremes go in a filter's first place, which is never shrunk. A lone filter has its largest second,
    // where it follows a weight of the other sign, and so need not shrink either.
    std::uniform_int_distribution<int32_t> draw(-128, highestCode);
    std::vector<int32_t> weights(shape.outChannels * shape.depth());
    std::ranges::generate(weights, [&] { return draw(random); });
    const int64_t sharing = options.groupWise ? shape.groupFilters() : shape.outChannels;
    for (int64_t filter = 0; filter < shape.outChannels; filter += sharing) {
        weights[filter * shape.depth()] = -128;
        weights[filter * shape.depth() + (sharing > 1 ? shape.depth() : summationOrder(shape, Pairing::None)[1])] =
            highestCode;
    }
    avoidSaturation(input, shape, weights);

    ExactInputs inputs;
    for (const uint8_t code : codes) inputs.activations.push_back(static_cast<float>(code + lowestActivation));
    for (int64_t i = 0; i < std::ssize(weights); ++i) {
        const int64_t shift =
            options.groupWise && !options.sparseWeights ? i / shape.depth() / shape.groupFilters() % -lowestWeight : 0;
        inputs.weights.push_back(static_cast<float>(weights[i] + 128 + lowestWeight + shift));
    }
    std::normal_distribution<float> normal;
    std::generate_n(std::back_inserter(inputs.biases), shape.outChannels, [&] { return normal(random); });
    return inputs;
}

} // namespace quantscope
