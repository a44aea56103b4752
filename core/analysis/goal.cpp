#include "core/analysis/goal.h"

#include <fmt/format.h>

#include <algorithm>

#include "core/report/limits.h"

namespace quantscope {
namespace {

/// The ways to raise a layer, cheaper first.
const std::array<Settings, 2> raises{
    Settings{{"weights", "int8"}, {"activations", "float"}, {"form", "runtime"}, {"weight-bits", "8"}},
    keepFloat("").settings};

struct Option {
    double noise; ///< at the worst output, as a share of its power
    double cost;
};

struct Step {
    std::string layer;
    size_t raise;
    double cost; ///< of the whole model after it
};

/// For each layer: as it is, and after each raise. Cost is in bytes. Taking all work off the integer kernels counts
/// as much as doubling the size.
std::map<std::string, std::vector<Option>> optionsOf(Study& study, const Mix& start, const Target& target,
                                                     const Progress& progress) {
    Recipe eightBits{raises[0]};
    eightBits.settings["tune"] = "none";
    const Candidate& candidate = start.candidate;
    const auto asItIs =
        study.sensitivity(candidate.unfitted ? candidate.unfitted() : candidate.model, false, target, progress);
    const auto raised = study.sensitivity(study.quantize(eightBits, target, progress).model, false, target, progress);
    double products = 1;
    for (const LayerComparison& layer : start.report.layers) products += static_cast<double>(layer.activity.products);

    std::map<std::string, std::vector<Option>> options;
    for (const LayerComparison& layer : start.report.layers) {
        const auto noiseIn = [&](const std::map<std::string, Sensitivity>& measured) {
            return measured.contains(layer.name)
                       ? std::pow(10, -qualityOf(measured.at(layer.name).whole).value_or(300) / 10)
                       : 0;
        };
        const auto bytesAt = [&](double bits) { return static_cast<double>(layer.weights.count) * bits / 8; };
        const double share = std::max(static_cast<double>(layer.activity.products) / products, 1e-3);
        const double slowing = layer.runsInIntegers ? share * static_cast<double>(start.report.quantizedBytes) : 1;
        const Scheme scheme = candidate.recipe.schemeFor(layer.name);
        if (!asItIs.contains(layer.name) ||
            (scheme.weights == WeightFormat::Float && scheme.activations == ActivationFormat::Float))
            continue;
        const double bytes = bytesAt(scheme.bitsPerWeight());
        options[layer.name] = {{noiseIn(asItIs), bytes},
                               {noiseIn(raised), std::max(bytesAt(8), bytes) + slowing},
                               {0, bytesAt(32) + slowing + 1}};
    }
    return options;
}

/// Noise from different layers adds up, so the best next step is always the one that removes most for its cost.
std::vector<Step> stepsToFloat(const std::map<std::string, std::vector<Option>>& options, double cost) {
    std::map<std::string, size_t> levels;
    std::vector<Step> steps;
    while (true) {
        std::optional<std::pair<double, Step>> best;
        for (const auto& [layer, ladder] : options) {
            const Option& now = ladder[levels[layer]];
            for (size_t level = levels[layer] + 1; level < ladder.size(); ++level) {
                const double worth = (now.noise - ladder[level].noise) / (ladder[level].cost - now.cost);
                if (!best || worth > best->first)
                    best = {worth, {layer, level - 1, cost + ladder[level].cost - now.cost}};
            }
        }
        if (!best) return steps;
        const Step& step = steps.emplace_back(best->second);
        levels[step.layer] = step.raise + 1;
        cost = step.cost;
    }
}

Recipe after(Recipe recipe, std::span<const Step> steps) {
    std::map<std::string, size_t> raised;
    for (const Step& step : steps) raised[step.layer] = step.raise;
    for (const auto& [layer, raise] : raised) recipe.rules.push_back({layer, raises.at(raise)});
    return recipe;
}

class Search {
public:
    Search(Study& study, const Goal& goal, const Target& target, const Progress& progress)
        : m_study(study), m_goal(goal), m_target(target), m_progress(progress) {}

    Mix run(Recipe recipe) {
        Mix start = tried(recipe);
        if (!fits(start) && recipe.scheme().bitsPerWeight() >= 8) {
            recipe.add({"*", {{"weights", "int4"}}});
            start = tried(recipe);
        }
        Mix chosen = !fits(start) || (asksQuality() && isGood(start)) ? start : bisect(recipe, start);
        std::ranges::sort(m_tried, {}, &MixPoint::bytes);
        chosen.report.mixes = m_tried;
        const size_t raised = chosen.candidate.recipe.rules.size() - start.candidate.recipe.rules.size();
        chosen.report.notes.push_back(
            chosen.report.passed()
                ? fmt::format("To meet the goal, {} layers have more bits than the rest. The mix was chosen on the "
                              "samples that measure it.",
                              raised)
                : fmt::format("The goal cannot be reached: none of the {} mixes tried meets it.", m_tried.size()));
        return chosen;
    }

private:
    [[nodiscard]] bool asksQuality() const { return m_goal.minSqnr || m_goal.maxTop1Drop; }
    [[nodiscard]] bool fits(const Mix& mix) const {
        return mix.report.quantizedBytes <= m_goal.maxBytes.value_or(UINT64_MAX);
    }
    static bool isGood(const Mix& mix) {
        return std::ranges::all_of(
            mix.report.verdicts, [](const Verdict& verdict) { return verdict.passed || verdict.limit == "goal-size"; });
    }

    Mix tried(const Recipe& recipe) {
        const Progress progress{[&](std::string_view stage, size_t done, size_t total) {
                                    m_progress.report(fmt::format("Mix {}: {}", m_tried.size() + 1, stage), done,
                                                      total);
                                },
                                m_progress.stop};
        Mix mix{m_study.quantize(recipe, m_target, progress)};
        Report& report = mix.report = m_study.analyse(mix.candidate, m_target, progress);
        if (asksQuality())
            report.verdicts = judge(report, {.minSqnr = m_goal.minSqnr, .maxTop1Drop = m_goal.maxTop1Drop});
        for (Verdict& verdict : report.verdicts) verdict.limit.replace(0, verdict.limit.find('-'), "goal");
        if (m_goal.maxBytes) {
            report.verdicts.push_back({"goal-size", fits(mix),
                                       fmt::format("{}, with at most {} allowed", describeBytes(report.quantizedBytes),
                                                   describeBytes(*m_goal.maxBytes))});
        }
        m_tried.push_back({report.quantizedBytes, qualityOf(report.outputs).value_or(0),
                           report.integerShare().value_or(0), report.passed()});
        return mix;
    }

    /// Narrows down, by cost, the first mix that is good enough or too large. The float model itself is no answer.
    Mix bisect(const Recipe& recipe, Mix below) {
        const auto startCost = static_cast<double>(below.report.quantizedBytes);
        const std::vector<Step> steps = stepsToFloat(optionsOf(m_study, below, m_target, m_progress), startCost);
        const auto costAfter = [&](size_t count) { return count == 0 ? startCost : steps[count - 1].cost; };
        std::optional<Mix> above;
        size_t low = 0;
        size_t high = steps.size();
        while (low + 1 < high && costAfter(high) > 1.02 * costAfter(low)) {
            const auto middle =
                std::ranges::lower_bound(steps, std::sqrt(costAfter(low) * costAfter(high)), {}, &Step::cost);
            const size_t count = std::clamp<size_t>(middle - steps.begin(), low + 1, high - 1);
            Mix mix = tried(after(recipe, std::span(steps).first(count)));
            const bool isPast = !fits(mix) || (asksQuality() && isGood(mix));
            (isPast ? high : low) = count;
            if (isPast && mix.report.passed())
                above = std::move(mix);
            else if (!isPast && qualityOf(mix.report.outputs) > qualityOf(below.report.outputs))
                below = std::move(mix);
        }
        return above.value_or(below);
    }

    Study& m_study;
    const Goal& m_goal;
    const Target& m_target;
    const Progress& m_progress;
    std::vector<MixPoint> m_tried;
};

} // namespace

Mix searchMix(Study& study, Recipe recipe, const Goal& goal, const Target& target, const Progress& progress) {
    if (study.isAlreadyQuantized())
        throw InputError(study.model().file, "a goal needs a float model, and this one is quantized");
    return Search(study, goal, target, progress).run(std::move(recipe));
}

} // namespace quantscope
