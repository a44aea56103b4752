#pragma once

#include "core/measure/comparison.h"
#include "core/measure/matching.h"
#include "core/model/channel_factors.h"
#include "core/runtime/quantized_model.h"

namespace quantscope {

/// An integer layer's entry in a report, with only what it knows of itself, or `known` with that filled in.
LayerComparison saturationOf(const IntegerLayer& layer, const LayerTally& tally, LayerComparison known = {});

void describeWeights(const Tensor& rows, const BlockRule& rule, Histogram& values, BlockHistogram& blocks);

/// How a quantized model's tensors differ from the float model's on purpose, which is not error.
struct IntendedChanges {
    ChannelFactors factors;
    TensorRanges flatEnds;
};

/// Measures one float layer against its quantized twin.
class LayerMeter {
public:
    /// Without `withSamples`, only weights are measured.
    LayerMeter(const LayeredModel& reference, const Layer& layer, const QuantizedModel& quantized, const Layer& twin,
               const IntendedChanges& changes, const BlockRule& blocks, bool withSamples);

    /// All that is known before any sample runs.
    [[nodiscard]] const LayerComparison& atRest() const { return m_atRest; }
    [[nodiscard]] std::optional<size_t> integerLayer() const { return m_integerLayer; }

    /// The twin's first input and its output.
    [[nodiscard]] std::vector<std::string> quantizedTensors() const;
    void observeQuantized(std::span<const Tensor> tensors, LayerActivity& activity) const;

    /// The float layer's inputs and its output.
    [[nodiscard]] std::vector<std::string> referenceTensors() const;

    /// `twinOutput` is what the whole quantized model gave at this place; it may be empty. Details are the local
    /// error's histogram and channels.
    void observeReference(std::span<const Tensor> tensors, const Tensor& twinOutput, const RunMode& mode,
                          bool withDetails, LayerActivity& activity) const;

    [[nodiscard]] bool canRunAlone() const { return m_alone || m_layer->op == "Gather"; }

    /// Given those tensors: the twin's result for that input, and the float layer's with the twin's weights. Each is
    /// in the float model's terms, and is the exact result where it cannot be had.
    [[nodiscard]] Tensor quantizedResult(std::span<const Tensor> tensors, const RunMode& mode) const;
    [[nodiscard]] Tensor resultOfQuantizedWeights(std::span<const Tensor> tensors) const;

private:
    /// As the float layer would hold them.
    [[nodiscard]] Tensor twinWeights() const;
    void measureWeights();
    [[nodiscard]] ErrorSums outputError(const Tensor& expected, const Tensor& found) const;
    void sampleErrors(const Tensor& expected, const Tensor& found, LayerActivity& activity) const;
    void addBlocks(const Tensor& input, BlockHistogram& blocks) const;
    [[nodiscard]] std::vector<Tensor> asTwinHolds(std::span<const Tensor> inputs) const;
    [[nodiscard]] Tensor runAlone(std::span<const Tensor> inputs, const RunMode& mode) const;

    const LayeredModel* m_reference;
    const Layer* m_layer;
    const Layer* m_twin;
    const QuantizedModel* m_quantized;
    std::optional<size_t> m_integerLayer;
    std::optional<Session> m_alone;   ///< the twin, cut out of its model
    std::vector<Factors> m_factors;   ///< of each input and then the output; the twin holds values over these
    std::optional<Extent> m_flatEnds; ///< of the output
    BlockRule m_blocks;
    int64_t m_depth = 0;
    bool m_onlyCopies = false;
    LayerComparison m_atRest;
};

} // namespace quantscope
