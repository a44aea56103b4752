#include "core/measure/comparison.h"

#include <algorithm>

namespace quantscope {
namespace {

template <class T, class Combine>
void mergeEach(std::vector<T>& into, const std::vector<T>& from, const Combine& combine) {
    into.resize(std::max(into.size(), from.size()));
    for (size_t i = 0; i < from.size(); ++i) combine(into[i], from[i]);
}

QuantizerUse allQuantizers(const LayerActivity& activity) {
    QuantizerUse all = activity.output;
    for (const QuantizerUse& input : activity.inputs) all.merge(input);
    return all;
}

} // namespace

Bins binsOf(const Histogram& histogram) {
    Bins bins{{}, histogram.counts()};
    for (int64_t i = 0; !bins.counts.empty() && i <= std::ssize(bins.counts); ++i)
        bins.edges.push_back(histogram.edge(i));
    return bins;
}

Bins amaxBinsOf(const BlockHistogram& histogram) {
    return {histogram.amaxEdges(), histogram.amaxCounts()};
}

void QuantizerUse::merge(const QuantizerUse& other) {
    if (!format) format = other.format;
    extent.merge(other.extent);
    values += other.values;
    clipped += other.clipped;
}

void LayerActivity::merge(const LayerActivity& other) {
    local.merge(other.local);
    cumulative.merge(other.cumulative);
    mergeEach(inputs, other.inputs, [](QuantizerUse& all, const QuantizerUse& more) { all.merge(more); });
    output.merge(other.output);
    mergeEach(channelAmax, other.channelAmax, [](float& all, float more) { all = std::max(all, more); });
    outputValues.merge(other.outputValues);
    mergeEach(outputCodes, other.outputCodes, [](uint64_t& all, uint64_t more) { all += more; });
    inputBlocks.merge(other.inputBlocks);
    products += other.products;
    localErrors.merge(other.localErrors);
    mergeEach(channelSignal, other.channelSignal, [](float& all, float more) { all += more; });
    mergeEach(channelNoise, other.channelNoise, [](float& all, float more) { all += more; });
    constexpr size_t samplesListed = 5;
    for (const SampleError& sample : other.worstSamples)
        worstSamples.insert(std::ranges::upper_bound(worstSamples, sample.sqnrDb, {}, &SampleError::sqnrDb), sample);
    worstSamples.resize(std::min(worstSamples.size(), samplesListed));
}

void FormatFigures::merge(const FormatFigures& other) {
    const auto weightsIn = [](const FormatFigures& part) { return static_cast<double>(part.error.count); };
    if (other.error.count > 0)
        bitsPerWeight +=
            (other.bitsPerWeight - bitsPerWeight) * (weightsIn(other) / (weightsIn(*this) + weightsIn(other)));
    error.merge(other.error);
    clipped += other.clipped;
    flushed += other.flushed;
    for (const auto& [size, sums] : other.byBlockSize) byBlockSize[size].merge(sums);
}

std::optional<uint64_t> LayerComparison::clipped() const {
    return activity.inputs.empty() ? std::nullopt : std::optional(allQuantizers(activity).clipped);
}

std::optional<double> LayerComparison::clippedPercent() const {
    if (activity.inputs.empty()) return std::nullopt;
    const QuantizerUse all = allQuantizers(activity);
    return 100.0 * static_cast<double>(all.clipped) / static_cast<double>(std::max<uint64_t>(all.values, 1));
}

Bins LayerComparison::quantizedOutputBins() const {
    if (!activity.output.format || activity.outputCodes.empty()) return binsOf(activity.outputValues.quantized);
    const Affine& format = *activity.output.format;
    Bins bins{{}, activity.outputCodes};
    for (int64_t code = format.codes.min; code <= format.codes.max + 1; ++code)
        bins.edges.push_back(format.dequantize(code) - format.scale / 2.0);
    return bins;
}

std::optional<double> sqnrOf(const ErrorSums& sums) {
    return sums.count > 0 ? std::optional(sums.sqnrDb()) : std::nullopt;
}

void OutputComparison::merge(const OutputComparison& other) {
    error.merge(other.error);
    errorIfClamped.merge(other.errorIfClamped);
    errorIfExact.merge(other.errorIfExact);
    compared += other.compared;
    agreeing += other.agreeing;
    isFloat = other.isFloat;
}

std::optional<double> OutputComparison::agreement() const {
    if (compared == 0 || (isFloat && agreeing == compared)) return std::nullopt;
    return static_cast<double>(agreeing) / static_cast<double>(compared);
}

double qualityOf(const OutputComparison& output) {
    const double agreement = output.agreement().value_or(1);
    return std::min(sqnrOf(output.error).value_or(300), agreement < 1    ? -10 * std::log10(1 - agreement)
                                                        : output.isFloat ? 300
                                                                         : 60);
}

std::optional<double> qualityOf(std::span<const OutputComparison> outputs) {
    std::optional<double> worst;
    for (const OutputComparison& output : outputs) worst = std::min(worst.value_or(INFINITY), qualityOf(output));
    return worst;
}

void Classification::merge(const Classification& other) {
    labelled += other.labelled;
    referenceCorrect += other.referenceCorrect;
    quantizedCorrect += other.quantizedCorrect;
    changed += other.changed;
}

void Perplexity::merge(const Perplexity& other) {
    tokens += other.tokens;
    referenceLoss += other.referenceLoss;
    quantizedLoss += other.quantizedLoss;
    divergence += other.divergence;
}

uint64_t Comparison::saturatedPairs() const {
    uint64_t count = 0;
    for (const LayerComparison& layer : layers) count += layer.saturatedPairs.value_or(0);
    return count;
}

uint64_t Comparison::riskyPairs() const {
    uint64_t count = 0;
    for (const LayerComparison& layer : layers) count += layer.riskyPairs.value_or(0);
    return count;
}

std::optional<double> Comparison::integerShare() const {
    double all = 0;
    double integer = 0;
    for (const LayerComparison& layer : layers) {
        all += static_cast<double>(layer.activity.products);
        if (layer.runsInIntegers) integer += static_cast<double>(layer.activity.products);
    }
    return all > 0 ? std::optional(integer / all) : std::nullopt;
}

std::vector<FormatFigures> Comparison::formatTotals() const {
    std::vector<FormatFigures> totals;
    for (const LayerComparison& layer : layers)
        mergeEach(totals, layer.formats, [](FormatFigures& all, const FormatFigures& more) { all.merge(more); });
    return totals;
}

std::vector<const LayerComparison*> Comparison::worstLayers(size_t count) const {
    std::vector<const LayerComparison*> worst;
    for (const LayerComparison& layer : layers) worst.push_back(&layer);
    std::ranges::stable_sort(worst, {}, [&](const LayerComparison* layer) {
        return (samples > 0 ? layer->activity.local : layer->weights).sqnrDb();
    });
    worst.resize(std::min(count, worst.size()));
    return worst;
}

std::vector<const LayerComparison*> Comparison::mostSensitive(size_t count) const {
    std::vector<const LayerComparison*> ranked;
    for (const LayerComparison& layer : layers) {
        if (!layer.sensitivity.whole.empty()) ranked.push_back(&layer);
    }
    std::ranges::stable_sort(ranked, {},
                             [](const LayerComparison* layer) { return qualityOf(layer->sensitivity.whole); });
    ranked.resize(std::min(count, ranked.size()));
    return ranked;
}

const OutputComparison* Comparison::worstOutput() const {
    const OutputComparison* worst = nullptr;
    for (const OutputComparison& output : outputs) {
        if (output.error.count == 0 || output.agreement()) continue;
        if (worst == nullptr || output.error.sqnrDb() < worst->error.sqnrDb()) worst = &output;
    }
    return worst;
}

} // namespace quantscope
