#include "core/quantize/calibration.h"

#include "core/base/parallel.h"
#include "core/model/graph_index.h"
#include "core/runtime/session.h"

namespace quantscope {

void calibrate(const Model& model, const std::set<std::string>& tensors, const Dataset& data, Calibration& calibration,
               const Progress& progress) {
    std::vector<Probe> probes;
    std::set<std::string> left = tensors;
    const auto watch = [&](const std::string& tensor) {
        if (left.erase(tensor) > 0 && !calibration.tensors.contains(tensor))
            probes.push_back({std::ssize(probes), {tensor}});
    };
    forEachNode(model.graph, [&](const Node& node, const Graph&) {
        for (const std::string& input : node.inputs) watch(input);
        for (const std::string& output : node.outputs) watch(output);
    });
    if (probes.empty()) return;

    progress.report("Calibrating", 0, data.size());
    Model probed = model;
    addProbes(probed.graph, probes);
    const Session session(probed, Optimisation::Stock);
    const std::vector<Histogram> empty(probes.size(), Histogram(Calibration::resolutionBits));
    std::vector<Histogram> totals = empty;
    mapReduce(
        data.size(),
        [&](size_t index) {
            std::vector<Histogram> seen = empty;
            session.run(data.read(index), [&](const HostCall& call) {
                progress.checkpoint();
                seen[call.id].add(call.inputs[0].values<const float>());
            });
            return seen;
        },
        [&](size_t index, std::vector<Histogram> seen) {
            for (size_t i = 0; i < totals.size(); ++i) totals[i].merge(std::move(seen[i]));
            progress.report("Calibrating", index + 1, data.size());
        });
    for (const Probe& probe : probes) calibration.tensors.emplace(probe.tensors[0], std::move(totals[probe.id]));
    calibration.samples = data.items();
}

} // namespace quantscope
