#include "core/analysis/tuner.h"

#include <fmt/format.h>

#include "core/base/parallel.h"
#include "core/measure/outputs.h"
#include "core/quantize/equalisation.h"
#include "core/runtime/quantized_model.h"

namespace quantscope {
namespace {

/// One way to quantize the model.
struct Choice {
    const Model* model;
    Recipe recipe;
    Calibration* calibration;
    bool correctsBias = false;
};

std::set<std::string> tensorsToWatch(const Model& model, const Recipe& recipe) {
    const Placement placement(GraphIndex(model.graph), recipe);
    std::set<std::string> names = placement.rounded;
    for (const auto& [name, tensor] : placement.tensors) names.insert(name);
    return names;
}

Quantized build(const Choice& choice, Calibration calibration, const Target& target, const Progress& progress) {
    if (!choice.correctsBias) calibration.channels.clear();
    const GraphIndex index(choice.model->graph);
    return buildQdq(*choice.model, index, Plan(index, choice.recipe, calibration), calibration, target,
                    {{}, progress.stop});
}

} // namespace

Tuner::Tuner(const Dataset& data) : m_checking(data), m_fitting(data) {
    constexpr size_t mostChecking = 16;
    if (data.size() >= 8) std::tie(m_checking, m_fitting) = data.split(std::min(data.items() / 4, mostChecking));
}

/// Halfway between the outputs' pooled SQNR, which one sample can decide, and the mean over samples, which hides a
/// rare bad one. Sums are exact, so that every machine chooses alike.
double Tuner::score(const Model& quantized, const Progress& progress) const {
    const QuantizedModel ours(quantized, allTargets()[0], false);
    const Session session(ours.lowered(ours.fused()), Optimisation::Stock);
    std::vector<OutputComparison> outputs(quantized.graph.outputs.size());
    double sum = 0;
    mapReduce(
        m_checking.size(),
        [&](size_t index) {
            return session.run(m_checking.read(index),
                               [&](const HostCall& call) { progress.checkpoint(), ours.run(call, {}); });
        },
        [&](size_t index, const std::vector<Tensor>& found) {
            for (size_t i = 0; i < found.size(); ++i) {
                const OutputComparison one = compareOutput(m_expected[index][i], found[i]);
                outputs[i].merge(one);
                sum += std::min(sqnrOf(one.error).value_or(0), 60.0) / static_cast<double>(m_checking.size());
            }
        });
    for (const OutputComparison& output : outputs) sum += sqnrOf(output.error).value_or(0);
    return sum / 2 / static_cast<double>(outputs.size());
}

Quantized Tuner::quantize(const Model& model, const Recipe& recipe, const Target& target, const Progress& progress) {
    auto [result, found] = tune(model, recipe, target, progress);
    // Float results give up integer kernels, so they are only for a model that is unusable otherwise, and for a large
    // gain.
    constexpr double usableDb = 15;
    constexpr double leastGainDb = 5;
    if (recipe.scheme().convResults != ConvResults::Auto || found >= usableDb) return result;
    Recipe unrounded = recipe;
    unrounded.settings["conv-results"] = "float";
    if (tensorsToWatch(model, unrounded) == tensorsToWatch(model, recipe)) return result;
    auto [other, better] = tune(model, unrounded, target, progress);
    if (better < found + leastGainDb) return result;
    other.notes.push_back(
        fmt::format("Conv results before float activations stay float, for {:.1f} dB more. --conv-results codes keeps "
                    "every Conv on integer kernels.",
                    better - found));
    return other;
}

std::pair<Quantized, double> Tuner::tune(const Model& model, const Recipe& recipe, const Target& target,
                                         const Progress& progress) {
    calibrate(model, tensorsToWatch(model, recipe), m_fitting, m_plain.fitting, progress, true);
    if (m_expected.empty()) {
        const Session session(model, Optimisation::Stock);
        std::vector<std::vector<Tensor>> expected;
        mapReduce(
            m_checking.size(), [&](size_t index) { return progress.checkpoint(), session.run(m_checking.read(index)); },
            [&](size_t, std::vector<Tensor> outputs) { expected.push_back(std::move(outputs)); });
        m_expected = std::move(expected);
    }

    Choice best{&model, recipe, &m_plain.fitting};
    double bestScore = 0;
    std::vector<std::string> steps;
    const auto consider = [&](const char* step, const Choice& choice) {
        progress.report("Tuning", steps.size(), 4);
        const double found = score(build(choice, *choice.calibration, target, progress).model, progress);
        const bool helps = steps.empty() || found > bestScore;
        steps.push_back(steps.empty()
                            ? fmt::format("{} {:.1f} dB", step, found)
                            : fmt::format("{} {:+.1f} dB{}", step, found - bestScore, helps ? "" : " (dropped)"));
        if (helps) std::tie(best, bestScore) = std::pair(choice, found);
    };
    consider("untuned", best);
    consider("bias correction", {&model, recipe, best.calibration, true});

    const GraphIndex index(model.graph);
    const ChannelFactors factors = chooseFactors(model, index, Placement(index, recipe), m_plain.fitting);
    const Model rescaled = equalised(model, factors);
    if (!factors.empty()) {
        if (factors != m_equalised.factors) m_equalised = {factors};
        calibrate(rescaled, tensorsToWatch(rescaled, recipe), m_fitting, m_equalised.fitting, progress, true);
        consider("channel equalisation", {&rescaled, recipe, &m_equalised.fitting, true});
    }
    if (recipe.scheme().calibration == CalibrationMethod::Auto) {
        Choice unclipped = best;
        unclipped.recipe.settings["calibration"] = "minmax";
        consider("min-max ranges", unclipped);
    }

    // With the steps chosen, the checking samples widen the ranges too.
    Calibration all = *best.calibration;
    if (m_fitting.size() != m_checking.size()) {
        Calibration& checking = (best.model == &model ? m_plain : m_equalised).checking;
        calibrate(*best.model, tensorsToWatch(*best.model, best.recipe), m_checking, checking, progress, true);
        all.merge(checking);
    }
    Quantized result = build(best, all, target, progress);
    result.notes.push_back(
        fmt::format("Tuning, judged on {} samples: {}.", m_checking.items(), fmt::join(steps, ", ")));
    return {result, bestScore};
}

} // namespace quantscope
