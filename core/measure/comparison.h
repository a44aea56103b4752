#pragma once

// What `compare` finds. Everything here can be merged, so samples are measured apart and summed.

#include <optional>
#include <string>
#include <vector>

#include "core/formats/affine.h"
#include "core/kernels/histogram.h"

namespace quantscope {

struct Bins {
    std::vector<double> edges; ///< one more than counts, or none
    std::vector<uint64_t> counts;
};
Bins binsOf(const Histogram& histogram);
Bins amaxBinsOf(const BlockHistogram& histogram);

/// The same statistic of a float tensor and of its quantized twin.
template <class Statistic>
struct Twin {
    Statistic reference;
    Statistic quantized;

    void merge(const Twin& other) {
        reference.merge(other.reference);
        quantized.merge(other.quantized);
    }
};

/// What the float model's values do to one quantizer.
struct QuantizerUse {
    std::optional<Affine> format; ///< none for a tensor that stays float
    Extent extent;
    uint64_t values = 0;  ///< counted only at the one layer that owns the quantizer
    uint64_t clipped = 0; ///< likewise

    void merge(const QuantizerUse& other);
};

struct SampleError {
    std::string name;
    double sqnrDb = 0;
};

/// What samples show of one layer.
struct LayerActivity {
    ErrorSums local;
    ErrorSums cumulative;
    std::vector<QuantizerUse> inputs;
    QuantizerUse output;
    std::vector<float> channelAmax;    ///< of the float output
    Twin<Histogram> outputValues;      ///< of an even sample of the output; the quantized side only where it is float
    std::vector<uint64_t> outputCodes; ///< of that sample, from the lowest code
    Twin<BlockHistogram> inputBlocks;
    uint64_t products = 0; ///< multiply-accumulates

    Histogram localErrors;            ///< of an even sample of the output, on the first few samples
    std::vector<float> channelSignal; ///< the power in that sample
    std::vector<float> channelNoise;
    std::vector<SampleError> worstSamples; ///< by cumulative error, the worst first

    void merge(const LayerActivity& other);
};

/// The block sizes at which each format's error is also given.
inline constexpr std::array<int64_t, 5> surveyedBlockSizes{16, 32, 64, 128, 256};

/// What plain rounding to one number format does to a layer's weights.
struct FormatFigures {
    ErrorSums error;
    double bitsPerWeight = 0;
    uint64_t clipped = 0;
    uint64_t flushed = 0; ///< to zero
    std::map<int64_t, ErrorSums> byBlockSize;

    void merge(const FormatFigures& other);
};

struct OutputComparison {
    std::string name;
    ErrorSums error; ///< over the samples where it is float, and both models give it the same shape

    /// The same with pair sums clamped, and with exact sums.
    ErrorSums errorIfClamped;
    ErrorSums errorIfExact;

    uint64_t compared = 0; ///< elements of an integer output, or samples of a float one
    uint64_t agreeing = 0; ///< equal elements, or samples of equal shape
    bool isFloat = true;

    void merge(const OutputComparison& other);

    /// Only for integer outputs and those whose length varies.
    [[nodiscard]] std::optional<double> agreement() const;
};

/// Its SQNR or, where values or lengths are counted, the share that disagree in dB below all.
double qualityOf(const OutputComparison& output);

/// That of the worst, or nothing if there are none.
std::optional<double> qualityOf(std::span<const OutputComparison> outputs);

/// The model's outputs with one layer alone quantized: all of it, its weights, or its activations.
struct Sensitivity {
    std::vector<OutputComparison> whole;
    std::vector<OutputComparison> weights;
    std::vector<OutputComparison> activations;
};

struct LayerComparison {
    std::string name;
    std::string op;
    bool runsInIntegers = false;

    std::vector<std::string> parents; ///< the nearest layers upstream

    ErrorSums weights;
    Twin<Histogram> weightValues;
    Twin<BlockHistogram> weightBlocks;

    Histogram weightErrors;
    std::vector<float> weightSqnrByChannel; ///< infinite where there is no error
    Extent weightExtent;
    std::vector<FormatFigures> formats; ///< only in a survey, in the order of blockFormats

    LayerActivity activity;
    Sensitivity sensitivity; ///< only on request

    std::optional<uint64_t> saturatedPairs;
    std::vector<uint64_t> saturatedByChannel;
    std::optional<uint64_t> riskyPairs;
    std::optional<double> headroomBits;
    std::optional<double> deviationSteps;

    [[nodiscard]] std::optional<uint64_t> clipped() const;
    [[nodiscard]] std::optional<double> clippedPercent() const;

    /// One bin for each code where the output is quantized.
    [[nodiscard]] Bins quantizedOutputBins() const;
};

/// Nothing for sums that have seen no value.
std::optional<double> sqnrOf(const ErrorSums& sums);

/// Top-1 counts on the first output that has one row of scores for each item.
struct Classification {
    uint64_t labelled = 0;
    uint64_t referenceCorrect = 0;
    uint64_t quantizedCorrect = 0;
    uint64_t changed = 0; ///< labelled items whose top class differs

    void merge(const Classification& other);
    [[nodiscard]] double percent(uint64_t count) const {
        return 100.0 * static_cast<double>(count) / static_cast<double>(labelled);
    }
    [[nodiscard]] double dropPoints() const { return percent(referenceCorrect) - percent(quantizedCorrect); }
};

/// Next-token loss, for a model that takes input_ids and gives logits.
struct Perplexity {
    uint64_t tokens = 0;
    double referenceLoss = 0;
    double quantizedLoss = 0;
    double divergence = 0; ///< Kullback and Leibler's, of the quantized predictions from the float ones

    void merge(const Perplexity& other);
    [[nodiscard]] double meanDivergence() const { return divergence / static_cast<double>(tokens); }
    [[nodiscard]] double of(double loss) const { return std::exp(loss / static_cast<double>(tokens)); }
};

struct Comparison {
    size_t samples = 0;
    std::vector<OutputComparison> outputs;
    Classification top1;
    Perplexity perplexity;
    std::vector<LayerComparison> layers;
    std::vector<std::string> notes;
    std::vector<std::string> unmatched; ///< products of the float model with no twin

    [[nodiscard]] uint64_t saturatedPairs() const;
    [[nodiscard]] uint64_t riskyPairs() const;

    /// Of the multiply-accumulates, from 0 to 1.
    [[nodiscard]] std::optional<double> integerShare() const;

    /// Of a survey: each format over all layers.
    [[nodiscard]] std::vector<FormatFigures> formatTotals() const;

    /// Those with the lowest local SQNR or, with no samples, weight SQNR.
    [[nodiscard]] std::vector<const LayerComparison*> worstLayers(size_t count) const;

    /// The most sensitive first; none unless that was measured.
    [[nodiscard]] std::vector<const LayerComparison*> mostSensitive(size_t count) const;

    /// The float output with the lowest SQNR, or null.
    [[nodiscard]] const OutputComparison* worstOutput() const;
};

} // namespace quantscope
