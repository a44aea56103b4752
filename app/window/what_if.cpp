#include "app/window/what_if.h"

#include <condition_variable>

#include "core/analysis/layer_bench.h"

namespace quantscope {

/// Only jobs touch it.
struct WhatIf::Bench {
    void prepare(const Request& request, const Analysis& analysis, const std::string& name, const Progress& progress) {
        if (!layer && analysis.reference) layer = LayerBench::of(*analysis.reference, analysis.data, name, progress);
        if (layer && (!before || recipe != request.recipe))
            before = layer->localSqnr(request.recipe, targetOf(request), progress);
        recipe = request.recipe;
    }

    std::optional<LayerBench> layer;
    Recipe recipe;
    std::optional<double> before;
};

WhatIf::WhatIf() {
    connect(&m_jobs, &Jobs::failed, this, &WhatIf::failed);
}

void WhatIf::watch(const Request& request, const std::shared_ptr<const Analysis>& analysis, const std::string& layer) {
    if (!m_bench || layer != m_layer || request.model != m_request.model || request.data != m_request.data)
        m_bench = std::make_shared<Bench>();
    std::tie(m_request, m_analysis, m_layer) = std::tie(request, analysis, layer);
    if (analysis->report.isRepairOnly || !request.against.empty()) return m_jobs.cancel();
    m_jobs.start([request, analysis, layer, bench = m_bench](const Progress& progress) {
        std::mutex unshared; // the user may only be passing through, so it waits a little first
        std::unique_lock lock(unshared);
        std::condition_variable_any().wait_for(lock, progress.stop, std::chrono::milliseconds(100),
                                               [] { return false; });
        progress.checkpoint();
        bench->prepare(request, *analysis, layer, progress);
        return Jobs::Outcome();
    });
}

void WhatIf::tryOut(const Recipe& recipe) {
    if (!m_analysis || m_analysis->report.isRepairOnly ||
        recipe.schemeFor(m_layer) == m_request.recipe.schemeFor(m_layer))
        return;
    m_jobs.start([this, recipe, request = m_request, analysis = m_analysis, name = m_layer,
                  bench = m_bench](const Progress& progress) {
        bench->prepare(request, *analysis, name, progress);
        if (!bench->layer) return Jobs::Outcome();
        const double after = bench->layer->localSqnr(recipe, targetOf(request), progress);
        return Jobs::Outcome([this, before = bench->before.value_or(0), after] { emit estimated(before, after); });
    });
}

} // namespace quantscope
