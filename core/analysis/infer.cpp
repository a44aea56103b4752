#include "core/analysis/infer.h"

#include "core/base/parallel.h"
#include "core/data/npy.h"
#include "core/measure/layer_meter.h"

namespace quantscope {
namespace {

/// The rows that one run adds to its output's array.
Tensor asRows(const Tensor& output, const Dataset& data, size_t index) {
    Shape shape = output.shape();
    const auto batch = static_cast<int64_t>(data.source().batchSize());
    if (!data.source().isSliced() || shape.empty()) {
        shape.insert(shape.begin(), 1);
    } else if (shape[0] == batch) {
        shape[0] = static_cast<int64_t>(data.itemsIn(index)); // without the items that filled up the last batch
    }
    return output.part(0, output.type(), shape);
}

} // namespace

Report infer(const Model& model, const Dataset& data, const Target& target, bool countPairs, const Path& file,
             const Progress& progress) {
    progress.report("Preparing the model");
    const QuantizedModel quantized(model, target, countPairs);
    const Session session(quantized.lowered(quantized.fused()), Optimisation::Quick);
    std::vector<LayerTally> totals(quantized.layers().size());
    NpzWriter writer;
    mapReduce(
        data.size(),
        [&](size_t index) {
            std::vector<LayerTally> tallies(totals.size());
            std::vector<Tensor> outputs = session.run(data.read(index), [&](const HostCall& call) {
                progress.checkpoint();
                quantized.run(call, {target.clamps}, tallies);
            });
            return std::pair(std::move(outputs), std::move(tallies));
        },
        [&](size_t index, const std::pair<std::vector<Tensor>, std::vector<LayerTally>>& result) {
            for (size_t i = 0; i < totals.size(); ++i) totals[i].merge(result.second[i]);
            for (size_t i = 0; i < result.first.size(); ++i) {
                blaming(file, "cannot save the outputs of " + data.nameOf(index),
                        [&] { writer.append(model.graph.outputs[i].name, asRows(result.first[i], data, index)); });
            }
            progress.report("Running", index + 1, data.size());
        });
    writer.save(file);

    Report report;
    report.model = model.file;
    report.data = data.source().origin();
    report.target = target.name;
    report.targetClamps = target.clamps;
    report.samples = data.items();
    report.modelBytes = report.quantizedBytes = model.fileBytes;
    report.notes = quantized.notes();
    std::ranges::move(data.source().notes(), std::back_inserter(report.notes));
    for (const Value& output : model.graph.outputs) report.outputs.push_back({output.name});
    for (size_t i = 0; i < totals.size() && (countPairs || target.clamps); ++i)
        report.layers.push_back(saturationOf(quantized.layers()[i], totals[i]));
    return report;
}

} // namespace quantscope
