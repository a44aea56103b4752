#include "core/analysis/study.h"

#include <fmt/format.h>

#include <algorithm>

#include "core/analysis/export_check.h"
#include "core/analysis/survey.h"
#include "core/base/text.h"
#include "core/measure/compare.h"
#include "core/measure/sensitivity.h"
#include "core/model/onnx_file.h"
#include "core/model/operators.h"
#include "core/quantize/flat_ends.h"
#include "core/quantize/repair.h"
#include "core/quantize/safe_head.h"
#include "core/report/findings.h"
#include "core/runtime/dequantize.h"
#include "core/runtime/noise.h"
#include "core/runtime/normalise.h"
#include "core/runtime/session.h"

namespace quantscope {
namespace {

constexpr size_t sensitivitySamples = 4;

void append(std::vector<std::string>& notes, const std::vector<std::string>& more) {
    notes.insert(notes.end(), more.begin(), more.end());
}

/// A rule that matches nothing is nearly always a typing mistake.
void checkRules(const Recipe& recipe, const Model& model) {
    const GraphIndex index(model.graph);
    for (const LayerRule& rule : recipe.rules) {
        if (std::ranges::any_of(index.nodes(), [&](const Node* node) { return rule.matches(node->name); })) continue;
        throw InputError(
            model.file, fmt::format("no layer is named like '{}'; 'quantscope analyze' lists the names", rule.pattern));
    }
}

/// The model at the lowest opset that the recipe's formats need. Throws for formats that could not be exported.
Model preparedFor(const Recipe& recipe, const Model& model) {
    int64_t opset = 0;
    const GraphIndex index(model.graph);
    for (const Node* node : index.nodes()) {
        if (!isProduct(node->op) && !isEmbedding(index, *node)) continue;
        const Scheme scheme = recipe.schemeFor(node->name);
        blaming(model.file, "cannot quantize '" + node->name + "'", [&] { scheme.checkExportable(); });
        opset = std::max(opset, scheme.lowestOpset());
    }
    Model prepared = upgraded(model, opset);
    const GraphIndex preparedIndex(prepared.graph);
    recordFlatEnds(findFlatEnds(preparedIndex, Placement(preparedIndex, recipe)), prepared);
    return prepared;
}

bool asksFor(PairRepair repair, const Recipe& recipe, const Model& model) {
    const GraphIndex index(model.graph);
    return std::ranges::any_of(index.nodes(),
                               [&](const Node* node) { return recipe.schemeFor(node->name).pairRepair == repair; });
}

/// The share of work in integers counts only products, so it would not show these.
std::vector<std::string> noteOnWeightsLeftOut(const Model& model) {
    static const std::set<std::string_view> ops{"Attention", "DeformConv", "Einsum",      "EmbedLayerNormalization",
                                                "FusedConv", "FusedGemm",  "FusedMatMul", "GRU",
                                                "LSTM",      "MoE",        "RNN"};
    const GraphIndex index(model.graph);
    std::set<std::string> found;
    size_t bytes = 0;
    for (const auto& [name, tensor] : model.graph.constants) {
        const auto readers = index.consumers(name);
        const auto reader = std::ranges::find_if(readers, [&](const Node* node) { return ops.contains(node->op); });
        if (reader == readers.end() || tensor.type() != DataType::Float32 || tensor.shape().size() < 2) continue;
        found.insert((*reader)->op);
        bytes += tensor.byteSize();
    }
    if (found.empty()) return {};
    return {fmt::format("The weights of {} nodes stay float, and take {}. Their work is not counted.",
                        fmt::join(found, " and "), describeBytes(bytes))};
}

} // namespace

Study::Study(Model model, Dataset data, Dataset evaluation)
    : m_model(std::move(model)),
      m_isQuantized(isQuantized(m_model)),
      m_hasOwnEvaluation(!evaluation.empty()),
      m_data(std::move(data)),
      m_evaluation(evaluation.empty() ? m_data : std::move(evaluation)) {}

const Model& Study::reference(const Progress& progress) {
    if (m_reference) return *m_reference;
    progress.report("Folding the model");
    const Model original = m_isQuantized ? impliedFloatModel(m_model) : m_model;
    Model folded = normalised(original);
    progress.checkpoint();
    if (!m_evaluation.empty()) m_referenceNotes = checkUnchanged(original, folded, m_evaluation.read(0), progress);
    return m_reference.emplace(std::move(folded));
}

void Study::completeCalibration(const std::set<std::string>& tensors, const Progress& progress) {
    const auto missing = std::ranges::find_if(
        tensors, [&](const std::string& tensor) { return !m_calibration.tensors.contains(tensor); });
    if (missing == tensors.end()) return;
    if (!m_calibrationFile.empty())
        throw InputError(m_calibrationFile,
                         "expected a range for '" + *missing + "', found none; save it again with this recipe");
    if (m_data.empty())
        throw InputError(
            m_model.file,
            "quantizing activations needs sample inputs; give them with --data, or use --activations float");
    calibrate(reference(progress), tensors, m_data, m_calibration, progress, m_detail);
}

void Study::commitTo(const Recipe& recipe) {
    const auto hasOwnMethod = [](const LayerRule& rule) { return rule.settings.contains("calibration"); };
    if (recipe.scheme().calibration == CalibrationMethod::MinMax && std::ranges::none_of(recipe.rules, hasOwnMethod))
        m_detail = Detail::Ends;
}

std::string Study::fingerprint() const {
    std::string text = fmt::format("{} {} {}", fingerprintOf(m_model), m_data.items(), m_hasOwnEvaluation);
    if (m_data.empty()) return text;
    for (const size_t index : {size_t{0}, m_data.size() - 1}) {
        for (const Tensor& input : m_data.read(index))
            text += " " + fingerprintOf({.graph = {.constants = {{"", input}}}});
    }
    return text;
}

Study::Memory Study::memory() const {
    return {fingerprint(), m_calibration, m_tuner ? m_tuner->plain() : m_recalled.plain,
            m_tuner ? m_tuner->rescaled() : m_recalled.rescaled};
}

void Study::recall(Memory memory) {
    if (memory.fingerprint.empty() || !m_calibrationFile.empty() || memory.fingerprint != fingerprint()) return;
    m_calibration = std::move(memory.calibration);
    m_recalled = std::move(memory);
}

void Study::useCalibrations(const std::vector<Path>& files) {
    for (const Path& file : files) m_calibration.merge(loadCalibration(file, m_model));
    if (!files.empty()) m_calibrationFile = files[0];
}

void Study::saveCalibration(const Recipe& recipe, const Path& file, const Progress& progress) {
    const GraphIndex index(reference(progress).graph);
    std::set<std::string> tensors = Placement(index, recipe).calibrated();
    tensors.merge(Placement(index, {}).calibrated());
    completeCalibration(tensors, progress);
    quantscope::saveCalibration(m_calibration, m_model, file);
}

Candidate Study::quantize(const Recipe& asked, const Target& target, const Progress& progress) {
    const Recipe recipe = m_isQuantized ? asked : withSafeHead(asked, reference(progress));
    checkRules(recipe, m_isQuantized ? m_model : reference(progress));
    Candidate candidate{{{m_model}}, recipe.spelledOut(), m_evaluation};
    if (!m_isQuantized) {
        const Model model = preparedFor(recipe, reference(progress));
        const GraphIndex index(model.graph);
        const Placement placement(index, recipe);
        if (!m_data.empty() && m_calibrationFile.empty() && Tuner::applies(model, recipe)) {
            // Tuning fits to its samples, so its figures must come from others.
            Dataset tuning = m_data;
            if (!m_hasOwnEvaluation && m_data.items() >= 16 && m_data.size() >= 4)
                std::tie(candidate.evaluation, tuning) = m_data.split(m_data.items() / 4);
            if (!m_tuner) m_tuner.emplace(tuning, std::move(m_recalled.plain), std::move(m_recalled.rescaled));
            static_cast<Tuner::Tuned&>(candidate) = m_tuner->quantize(model, recipe, target, progress);
            candidate.calibrationSamples = tuning.items();
        } else {
            const std::set<std::string> tensors = placement.calibrated();
            completeCalibration(tensors, progress);
            if (!m_calibrationFile.empty()) candidate.recipe.settings["tune"] = "none";
            static_cast<Quantized&>(candidate) =
                buildQdq(model, index, Plan(model, index, recipe, m_calibration), m_calibration, target, progress);
            candidate.calibrationSamples = tensors.empty() ? 0 : m_calibration.samples;
        }
        candidate.model.metadata[recipeKey] = toJson(candidate.recipe);
    }

    append(candidate.notes, noteOnWeightsLeftOut(candidate.model));
    if (recipe != asked)
        candidate.notes.emplace_back(
            "The language model's head takes 8 bits. A recipe rule that names it overrides that.");

    const auto adopt = [&](Quantized repaired) {
        candidate.model = std::move(repaired.model);
        append(candidate.notes, repaired.notes);
    };
    if (m_isQuantized && asksFor(PairRepair::Always, recipe, m_model))
        adopt(repairForAnyInput(candidate.model, recipe, target, progress));
    if (asksFor(PairRepair::Data, recipe, candidate.model)) {
        if (m_data.empty())
            throw InputError(m_model.file, "--pair-repair data needs sample inputs; give them with --data");
        adopt(repairForData(candidate.model, recipe, target, m_data, progress));
    }
    return candidate;
}

Candidate Study::preview(Recipe recipe, const Target& target, const Progress& progress) {
    if (!m_data.empty() || m_isQuantized || !m_calibrationFile.empty()) return quantize(recipe, target, progress);
    if (!Placement(GraphIndex(reference(progress).graph), recipe).calibrated().empty())
        recipe.rules.push_back({"*", {{"activations", "float"}}});
    Candidate candidate = quantize(recipe, target, progress);
    candidate.notes.emplace_back("There is no data, so only weights are measured.");
    return candidate;
}

Report Study::measure(const Model& quantized, const std::optional<Recipe>& recipe, const Dataset& data,
                      const Target& target, const Progress& progress) {
    const auto blocksOf = [&](const std::string& layer) {
        return recipe ? recipe->schemeFor(layer).histogramBlocks() : BlockRule();
    };
    Report report{compare(reference(progress), quantized, data, target, blocksOf, progress)};
    report.recipe = recipe;
    report.model = m_model.file;
    report.target = target.name;
    report.targetClamps = target.clamps;
    report.modelBytes = m_model.fileBytes;
    report.isRepairOnly = m_isQuantized;
    if (m_isQuantized)
        report.notes.emplace_back(
            "There is no float twin, so the reference is the model's own dequantized weights, with no rounding of "
            "activations.");
    if (!m_evaluation.empty()) {
        report.data = m_evaluation.source().origin();
        append(report.notes, m_evaluation.source().notes());
        append(report.notes, m_referenceNotes);
        if (drawsNoise(m_model.graph))
            report.notes.emplace_back("The model draws random numbers. Every run here is given the same ones.");
    }
    if (!report.unmatched.empty())
        report.notes.push_back(
            fmt::format("These layers have no twin in the quantized model: {}.", fmt::join(report.unmatched, ", ")));
    std::vector<std::string> idle;
    for (const LayerComparison& layer : report.layers) {
        if (report.samples > 0 && layer.activity.inputs.empty() && !layer.saturatedPairs) idle.push_back(layer.name);
    }
    if (!idle.empty())
        report.notes.push_back(fmt::format("No sample takes the branch with these layers: {}.", fmt::join(idle, ", ")));
    return report;
}

Report Study::analyse(const Candidate& candidate, const Target& target, const Progress& progress) {
    Report report = measure(candidate.model, candidate.recipe, candidate.evaluation, target, progress);
    report.calibrationSamples = candidate.calibrationSamples;
    report.tuning = candidate.tuning;
    report.quantizedBytes = savedSize(candidate.model);
    append(report.notes, candidate.notes);
    if (candidate.evaluation.size() < m_evaluation.size()) {
        report.notes.push_back(fmt::format(
            "The figures come from {} samples that were kept out of calibration and tuning.", report.samples));
    } else if (candidate.calibrationSamples > 0 && !m_hasOwnEvaluation && m_calibrationFile.empty()) {
        report.notes.push_back(
            fmt::format("The figures come from the samples that calibrated it{}; --eval-data measures on others.",
                        candidate.tuning.empty() ? "" : " and tuned it, so they flatter it"));
    }
    report.findings = findFaults(report);
    return report;
}

Report Study::analyse(const Model& quantized, const Target& target, const Progress& progress) {
    std::optional<Recipe> recipe;
    if (const auto recorded = quantized.metadata.find(recipeKey); recorded != quantized.metadata.end()) {
        recipe =
            blaming(quantized.file, "its recorded recipe is not valid", [&] { return parseRecipe(recorded->second); });
    }
    Report report = measure(quantized, recipe, m_evaluation, target, progress);
    if (quantized.file != m_model.file) report.quantizedModel = quantized.file;
    report.quantizedBytes = quantized.fileBytes;
    report.findings = findFaults(report);
    return report;
}

std::map<std::string, Sensitivity> Study::sensitivity(const Model& quantized, bool inParts, const Target& target,
                                                      const Progress& progress) {
    if (m_evaluation.empty()) throw InputError(m_model.file, "sensitivity needs sample inputs; give them with --data");
    return measureSensitivity(reference(progress), quantized, m_evaluation.split(sensitivitySamples).first, target,
                              inParts, progress);
}

void Study::addSensitivity(Report& report, const Model& quantized, const Target& target, const Progress& progress) {
    std::map<std::string, Sensitivity> found = sensitivity(quantized, true, target, progress);
    for (LayerComparison& layer : report.layers) layer.sensitivity = std::move(found[layer.name]);
    report.notes.push_back(fmt::format("Sensitivity is measured on {} samples{}.",
                                       m_evaluation.split(sensitivitySamples).first.items(),
                                       report.tuning.empty() ? "" : ", before weights are refitted"));
}

Report Study::survey(const Recipe& recipe, const Progress& progress) {
    Report report{surveyFormats(reference(progress), recipe, progress)};
    report.model = m_model.file;
    report.modelBytes = report.quantizedBytes = m_model.fileBytes;
    report.findings = findFaults(report);
    return report;
}

Saved Study::save(const Model& quantized, Style style, const Path& file, const Progress& progress) const {
    progress.report("Checking the export");
    const Model model = style == Style::QOperator ? optimised(quantized, Optimisation::Fuse, true) : quantized;
    const std::string checks =
        checkExport(model, m_evaluation.empty() ? std::nullopt : std::optional(m_evaluation.read(0)));
    progress.report("Saving");
    saveModel(model, file);
    return {savedSize(model), checks};
}

} // namespace quantscope
