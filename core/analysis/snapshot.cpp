#include "core/analysis/snapshot.h"

#include <nlohmann/json.hpp>

template <class T>
struct nlohmann::adl_serializer<std::optional<T>> {
    static void to_json(json& to, const std::optional<T>& value) { to = value ? json(*value) : json(); }
    static void from_json(const json& from, std::optional<T>& value) {
        value = from.is_null() ? std::nullopt : std::optional(from.get<T>());
    }
};

namespace quantscope {

#define FIELDS NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT

FIELDS(Extent, low, high, nonFinite)

void to_json(nlohmann::json& to, const Histogram& histogram) {
    to = {histogram.resolutionBits(), histogram.extent(), histogram.counts()};
}
void from_json(const nlohmann::json& from, Histogram& histogram) {
    histogram = Histogram(std::clamp(from.at(0).get<int>(), 1, 16), from.at(1).get<Extent>(),
                          from.at(2).get<std::vector<uint64_t>>());
}

FIELDS(BlockCounts, codes, zeros, firstBin, counts)

void to_json(nlohmann::json& to, const BlockHistogram& histogram) {
    to = histogram.counted();
}
void from_json(const nlohmann::json& from, BlockHistogram& histogram) {
    histogram = BlockHistogram(from.get<BlockCounts>());
}

FIELDS(CodeRange, min, max)
FIELDS(Affine, scale, zeroPoint, codes)
FIELDS(ErrorSums, referencePower, candidatePower, errorPower, largestError, count)
FIELDS(Twin<Histogram>, reference, quantized)
FIELDS(Twin<BlockHistogram>, reference, quantized)
FIELDS(QuantizerUse, format, extent, values, clipped)
FIELDS(SampleError, name, sqnrDb)
FIELDS(LayerActivity, local, cumulative, inputs, output, channelAmax, outputValues, outputCodes, inputBlocks, products,
       localErrors, channelSignal, channelNoise, worstSamples)
FIELDS(OutputComparison, name, error, errorIfClamped, errorIfExact, compared, agreeing, isFloat)
FIELDS(Sensitivity, whole, weights, activations)
FIELDS(LayerComparison, name, op, runsInIntegers, parents, weights, weightValues, weightBlocks, weightExtent,
       weightErrors, weightSqnrByChannel, activity, sensitivity, saturatedPairs, saturatedByChannel, riskyPairs,
       headroomBits, deviationSteps)
FIELDS(Classification, labelled, referenceCorrect, quantizedCorrect, changed)
FIELDS(Perplexity, tokens, referenceLoss, quantizedLoss, divergence)
FIELDS(LayerRule, pattern, settings)
FIELDS(Recipe, settings, rules)
FIELDS(Finding, kind, severity, layer, message, fix, change, weight)
FIELDS(Verdict, limit, passed, message)
FIELDS(TuningStep, name, gainDb, isKept)
FIELDS(MixPoint, bytes, sqnrDb, integerShare, meetsGoal)
FIELDS(Report, samples, outputs, top1, perplexity, layers, notes, unmatched, model, quantizedModel, data, target,
       targetClamps, isRepairOnly, recipe, calibrationSamples, modelBytes, quantizedBytes, tuning, mixes, findings,
       verdicts)
FIELDS(ChannelSummary, extents, sums, squares, peaks, count, runs, rows, logRowPeaks)
FIELDS(Calibration, tensors, channels, samples)
FIELDS(Observations, factors, fitting, checking)
FIELDS(Study::Memory, fingerprint, calibration, plain, rescaled)

namespace {

std::string bytesOf(const nlohmann::json& json) {
    std::string bytes;
    nlohmann::json::to_cbor(json, bytes);
    return bytes;
}

} // namespace

std::string snapshotOf(const Report& report) {
    return bytesOf(report);
}

std::string snapshotOf(const Study::Memory& memory) {
    return bytesOf(memory);
}

Report restoredReport(std::string_view snapshot) {
    Report report = nlohmann::json::from_cbor(snapshot).get<Report>();
    for (const LayerComparison& layer : report.layers) {
        const LayerActivity& seen = layer.activity;
        const bool codesFit =
            seen.outputCodes.empty() || !seen.output.format ||
            seen.output.format->codes.max - seen.output.format->codes.min + 1 == std::ssize(seen.outputCodes);
        if (!codesFit || seen.channelSignal.size() != seen.channelNoise.size())
            throw std::runtime_error("a layer's counts do not fit together");
        if (report.recipe) (void)report.recipe->schemeFor(layer.name);
    }
    for (const Finding& finding : report.findings) (void)describe(finding.severity);
    return report;
}

Study::Memory restoredMemory(std::string_view snapshot) {
    Study::Memory memory = nlohmann::json::from_cbor(snapshot).get<Study::Memory>();
    for (const Calibration* seen :
         {&memory.plain.fitting, &memory.plain.checking, &memory.rescaled.fitting, &memory.rescaled.checking}) {
        for (const auto& [name, summary] : seen->channels) {
            if (summary.extents.size() != summary.sums.size() ||
                std::min(summary.squares.size(), summary.peaks.size()) < summary.sums.size())
                throw std::runtime_error("the channels of '" + name + "' do not fit together");
        }
    }
    return memory;
}

} // namespace quantscope
