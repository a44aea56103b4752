#pragma once

#include "core/measure/comparison.h"
#include "core/measure/matching.h"
#include "core/model/channel_factors.h"
#include "core/runtime/quantized_model.h"

namespace quantscope {

/// An integer layer's entry in a report, with only what it knows of itself, or `known` with that filled in.
LayerComparison saturationOf(const IntegerLayer& layer, const LayerTally& tally, LayerComparison known = {});

void describeWeights(const Tensor& rows, const BlockRule& rule, Histogram& values, BlockHistogram& blocks);

/// Measures one float layer against its quantized twin.
class LayerMeter {
public:
    /// Without `withSamples`, only weights are measured.
    LayerMeter(const LayeredModel& reference, const Layer& layer, const QuantizedModel& quantized, const Layer& twin,
               const ChannelFactors& factors, const BlockRule& blocks, bool withSamples);

    /// All that is known before any sample runs.
    [[nodiscard]] const LayerComparison& atRest() const { return m_atRest; }
    [[nodiscard]] std::optional<size_t> integerLayer() const { return m_integerLayer; }

    /// The twin's first input and its output.
    [[nodiscard]] std::vector<std::string> quantizedTensors() const;
    void observeQuantized(std::span<const Tensor> tensors, LayerActivity& activity) const;

    /// The float layer's inputs and its output.
    [[nodiscard]] std::vector<std::string> referenceTensors() const;

    /// `twinOutput` is what the whole quantized model gave at this place; it may be empty.
    void observeReference(std::span<const Tensor> tensors, const Tensor& twinOutput, const RunMode& mode,
                          LayerActivity& activity) const;

private:
    void measureWeights(const LayeredModel& reference);
    void addBlocks(const Tensor& input, BlockHistogram& blocks) const;
    void measureLocal(std::span<const Tensor> inputs, const Tensor& output, const RunMode& mode,
                      LayerActivity& activity) const;

    const Layer* m_layer;
    const Layer* m_twin;
    const QuantizedModel* m_quantized;
    std::optional<size_t> m_integerLayer;
    std::optional<Session> m_alone; ///< the twin, cut out of its model
    std::vector<std::span<const float>>
        m_factors; ///< of each input and then the output; the twin holds values over these
    BlockRule m_blocks;
    int64_t m_depth = 0;
    bool m_onlyCopies = false;
    LayerComparison m_atRest;
};

} // namespace quantscope
