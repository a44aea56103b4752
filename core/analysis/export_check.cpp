#include "core/analysis/export_check.h"

#include <fmt/format.h>

#include <random>
#include <set>

#include "core/analysis/selftest.h"
#include "core/base/parallel.h"
#include "core/measure/layers.h"
#include "core/measure/outputs.h"
#include "core/model/decode.h"
#include "core/model/onnx_file.h"
#include "core/model/runnable.h"
#include "core/runtime/quantized_model.h"

namespace quantscope {
namespace {

void expectAgreement(const Model& model, const Tensor& predicted, const Tensor& found, double leastSqnrDb,
                     const std::string& what) {
    const OutputComparison difference = compareOutput(predicted, found);
    if (difference.error.sqnrDb() >= leastSqnrDb) return;
    throw InputError(
        model.file,
        fmt::format(
            "ONNX Runtime does not compute what Quantscope predicts for {} of the result (they agree to {:.1f} dB)",
            what, difference.error.sqnrDb()));
}

void checkOnSample(const Model& model, const Sample& sample) {
    const Target& target = targetNamed(onnxRuntimeSaturates() ? "ort-avx2" : "onnx");
    std::array<std::vector<Tensor>, 2> outputs;
    parallelFor(2, 1, [&](int64_t begin, int64_t end) {
        if (begin == 0) outputs[0] = Session(model, Optimisation::Stock).run(sample);
        if (end < 2) return;
        const QuantizedModel ours(model, target, false);
        outputs[1] = Session(ours.lowered(ours.fused()), Optimisation::Quick).run(sample, [&](const HostCall& call) {
            ours.run(call, {target.clamps});
        });
    });
    // Integer layers agree to the bit. A float operator between them may differ in its last bit, and so move a code.
    constexpr double leastSqnrDb = 10;
    for (size_t i = 0; i < outputs[0].size(); ++i)
        expectAgreement(model, outputs[1][i], outputs[0][i], leastSqnrDb,
                        "the output '" + model.graph.outputs[i].name + "'");
}

/// The smallest input that a layer takes, and two rows of it for a matrix product.
Tensor probeFor(const Layer& layer, const WeightLayout& layout) {
    const Shape& weights = layout.shape();
    if (layer.op == "Gather") return Tensor::of<int64_t>(DataType::Int64, {2}, {0, weights[0] - 1});
    Shape shape{
        2, layout.aroundChannels()[0] > 1 ? weights.end()[weights.size() > 1 ? -2 : -1] : layout.filters().depth()};
    if (layer.node->integer("transA", 0) != 0) std::swap(shape[0], shape[1]);
    if (layer.op.starts_with("Conv")) {
        shape = {1, layer.op == "Conv" ? weights[1] * layout.filters().groups : weights[0]};
        const Shape dilations = layer.node->attribute("dilations", Shape(weights.size() - 2, 1));
        for (size_t axis = 2; axis < weights.size(); ++axis)
            shape.push_back(weights[axis] * dilations.at(axis - 2) + 1);
    }
    Tensor probe(DataType::Float32, shape);
    std::minstd_rand random(1);
    std::ranges::generate(probe.values<float>(), [&] { return std::uniform_real_distribution<float>(-1, 1)(random); });
    return probe;
}

/// Runs the layer as the file has it, and as a plain float node on the weights that we decode.
void checkOnProbe(const Model& model, const GraphIndex& index, const Layer& layer) {
    const LayerWeights weights = readWeights(model, index, layer);
    const Tensor probe = probeFor(layer, weights.layout);
    const size_t slot = layer.weightSlot();
    const std::vector<Value> inputs{{layer.node->input(1 - slot), probe.type()}};
    Model part{.file = model.file, .graph = {.nodes = {*layer.node}}, .opsets = model.opsets};
    part.graph.nodes[0].inputs.resize(layer.node->domain.empty() ? 2 : layer.node->inputs.size()); // without its bias
    for (const std::string& input : std::vector(part.graph.nodes[0].inputs)) {
        const std::optional<Model> source =
            input == inputs[0].name || input.empty() ? std::nullopt : extract(model, index, {}, {input});
        if (!source) continue;
        part.graph.nodes.insert(part.graph.nodes.begin(), source->graph.nodes.begin(), source->graph.nodes.end());
        part.graph.constants.insert(source->graph.constants.begin(), source->graph.constants.end());
    }
    part.graph.inputs = inputs;
    part.graph.outputs = {{layer.node->outputs[0], DataType::Float32}};
    const std::optional<CodedTable> table = codedTableOf(index, *layer.node);
    const Model asStored =
        table ? extract(model, index, inputs, {table->nodes.back()->outputs[0]}).value_or(part) : part;
    const Tensor found = Session(asStored, Optimisation::Stock).run({&probe, 1})[0];

    Node plain = part.graph.nodes.back();
    if (!plain.domain.empty())
        plain = {layer.op == "Gather" ? "Gather" : "Gemm", {plain.input(0), plain.input(1)}, plain.outputs};
    if (isBlockProduct(*layer.node)) plain.attributes["transB"] = int64_t{1};
    const std::array fed{probe, layer.node->domain.empty() ? weights.layout.fromRows(weights.rows) : weights.rows};
    part.graph = {
        .nodes = {plain}, .inputs = {inputs[0], {plain.input(slot), DataType::Float32}}, .outputs = part.graph.outputs};
    // Its optimiser may give a blocked MatMul 8-bit activations, which costs about 45 dB.
    constexpr double leastSqnrDb = 30;
    expectAgreement(model, Session(part, Optimisation::None).run(fed)[0], found, leastSqnrDb,
                    "the layer '" + layer.node->name + "'");
    evictWeights(index, layer);
}

/// Layers of one operator and with constants of the same types are written by the same code, so the smallest of them
/// stands for the rest.
size_t checkOnProbes(const Model& model) {
    const GraphIndex index(model.graph);
    const std::vector<Layer> layers = findLayers(index);
    std::map<std::pair<std::string, std::multiset<DataType>>, std::pair<size_t, const Layer*>> smallest;
    for (const Layer& layer : layers) {
        if (!layer.hasWeights || asQuantizedNode(*layer.node)) continue;
        std::multiset<DataType> types;
        size_t bytes = 0;
        for (const auto& [name, tensor] : weightConstants(index, layer))
            types.insert(tensor->type()), bytes += tensor->byteSize();
        auto& known = smallest.try_emplace({layer.node->op, types}, bytes, &layer).first->second;
        if (bytes < known.first) known = {bytes, &layer};
    }
    for (const auto& [kind, chosen] : smallest) {
        const Layer& layer = *chosen.second;
        blaming(model.file, "'" + layer.node->name + "'", [&] { checkOnProbe(model, index, layer); });
    }
    return smallest.size();
}

} // namespace

std::string checkExport(const Model& model, const std::optional<Sample>& sample) {
    checkModel(model);
    Model runnable = model;
    if (!makeRunnable(runnable).empty())
        return "It passed the onnx checker and Quantscope's own decoder. ONNX Runtime cannot be relied on for this "
               "form, so it was not run.";
    if (sample) {
        checkOnSample(model, *sample);
        return "It passed the onnx checker, and ONNX Runtime ran a sample as predicted.";
    }
    if (checkOnProbes(model) > 0)
        return "It passed the onnx checker, and ONNX Runtime ran each kind of layer as predicted, on probe inputs.";
    const Session loads(model, Optimisation::Stock);
    return "It passed the onnx checker, and loads in ONNX Runtime.";
}

} // namespace quantscope
