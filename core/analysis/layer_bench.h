#pragma once

#include "core/analysis/study.h"

namespace quantscope {

/// One layer cut out of a float model, with what a few samples feed it. A change to it is tried in a moment.
class LayerBench {
public:
    /// Nothing for a layer that is no product, or that cannot run on its own.
    static std::optional<LayerBench> of(const Model& reference, const Dataset& data, const std::string& layer,
                                        const Progress& progress = {});

    [[nodiscard]] const std::string& layer() const { return m_layer; }

    /// Its local SQNR under this recipe: untuned, and with ranges from those samples alone.
    double localSqnr(const Recipe& recipe, const Target& target, const Progress& progress = {});

private:
    LayerBench(std::string layer, Study study) : m_layer(std::move(layer)), m_study(std::move(study)) {}

    std::string m_layer;
    Study m_study;
};

} // namespace quantscope
