#pragma once

#include "core/base/progress.h"
#include "core/measure/layer_meter.h"

namespace quantscope {

/// For a layer's name, the blocks that its histograms describe. Empty for the default everywhere.
using BlockRules = std::function<BlockRule(const std::string& layer)>;

/// A normalised float model, which must outlive this, and a quantized one, with a meter on each pair of their layers.
class Twins {
public:
    /// Throws if the two are not twins. Without `withSamples`, the meters measure only weights.
    Twins(const Model& reference, const Model& quantized, const Target& target, const BlockRules& blocks,
          bool withSamples, const Progress& progress);

    [[nodiscard]] const QuantizedModel& quantized() const { return m_quantized; }
    [[nodiscard]] const std::vector<LayerMeter>& meters() const { return m_meters; }

    /// For each meter, all that is known before any sample runs.
    [[nodiscard]] std::vector<LayerComparison> atRest() const;

    /// The products of the float model that have no twin.
    [[nodiscard]] const std::vector<std::string>& unmatched() const { return m_unmatched; }

private:
    GraphIndex m_index;
    LayeredModel m_reference;
    QuantizedModel m_quantized;
    LayeredModel m_twins;
    IntendedChanges m_changes;
    std::vector<LayerMeter> m_meters;
    std::vector<std::string> m_unmatched;
};

} // namespace quantscope
