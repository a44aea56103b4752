#include "core/quantize/calibration.h"

#include <algorithm>

#include "core/base/parallel.h"
#include "core/runtime/session.h"

namespace quantscope {
namespace {

void observe(const Model& model, const std::vector<Probe>& probes, const Dataset& data, Calibration& calibration,
             const Progress& progress) {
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

} // namespace

void calibrate(const Model& model, const std::set<std::string>& tensors, const Dataset& data, Calibration& calibration,
               const Progress& progress) {
    std::vector<Probe> probes;
    std::vector<const Node*> joins; // a Concat's histogram is the sum of its inputs', so it needs no probe
    std::set<std::string> left = tensors;
    const auto isNew = [&](const std::string& tensor) {
        return left.erase(tensor) > 0 && !calibration.tensors.contains(tensor);
    };
    forEachNode(model.graph, [&](const Node& node, const Graph&) {
        const auto isWatched = [&](const std::string& input) { return tensors.contains(input); };
        if (node.op == "Concat" && std::ranges::all_of(node.inputs, isWatched) && isNew(node.outputs[0]))
            joins.push_back(&node);
        for (const auto* names : {&node.inputs, &node.outputs}) {
            for (const std::string& tensor : *names) {
                if (isNew(tensor)) probes.push_back({std::ssize(probes), {tensor}});
            }
        }
    });
    if (!probes.empty()) observe(model, probes, data, calibration, progress);
    for (const Node* join : joins) {
        Histogram joined(Calibration::resolutionBits);
        for (const std::string& input : join->inputs) joined.merge(calibration.tensors.at(input));
        calibration.tensors.emplace(join->outputs[0], std::move(joined));
    }
}

} // namespace quantscope
