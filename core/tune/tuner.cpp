#include "core/tune/tuner.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <utility>

#include "core/model/operators.h"
#include "core/quantize/bias_correction.h"
#include "core/tune/equalisation.h"
#include "core/tune/input_choice.h"
#include "core/tune/refit.h"
#include "core/tune/smoothing.h"

namespace quantscope {
namespace {

using Adjustment = std::optional<Model> (*)(const Model&, const Recipe&, const Calibration&);
constexpr std::array adjustments{std::pair<const char*, Adjustment>{"centred inputs", centredWhereUseful},
                                 std::pair<const char*, Adjustment>{"row ranges", rangedWhereUseful}};

std::vector<const Node*> shiftableProducts(const GraphIndex& index, const Placement& placement, const Recipe& recipe) {
    std::vector<const Node*> products;
    std::ranges::copy_if(index.nodes(), std::back_inserter(products), [&](const Node* node) {
        return isQuantizableProduct(index, *node) && takesShifts(index, placement, *node) &&
               recipe.schemeFor(node->name).hasIntegerWeights();
    });
    return products;
}

std::set<std::string> tensorsToWatch(const Model& model, const Recipe& recipe) {
    const GraphIndex index(model.graph);
    const Placement placement(index, recipe);
    std::set<std::string> names = placement.rounded;
    for (const auto& [name, tensor] : placement.tensors) names.insert(name);
    for (const Node* node : shiftableProducts(index, placement, recipe)) names.insert(node->input(0));
    for (const Node* node : centrableProducts(index, recipe)) names.insert(node->input(0));
    return names;
}

bool isConvolutional(const GraphIndex& index) {
    const auto count = [&](const char* op) { return std::ranges::count(index.nodes(), op, &Node::op); };
    return count("Conv") > count("MatMul") + count("Gemm");
}

/// Refitting takes a third of a large CNN's run, which is too much to spend twice.
bool isSlowToRefit(const GraphIndex& index) {
    size_t weights = 0;
    for (const Node* node : index.nodes()) {
        if (node->op == "Conv" && index.constant(node->input(1)) != nullptr)
            weights += index.constant(node->input(1))->size();
    }
    return weights > 10'000'000;
}

/// Whether many a Conv rounds its result only for a function such as SiLU or PReLU to read it.
bool hasFloatActivations(const GraphIndex& index, const Recipe& recipe) {
    const Placement placement(index, recipe);
    const auto isActivation = [&](const Node* reader) {
        return reader->op == "Sigmoid" || !(placement.integerNodes.contains(reader) || movesValues(*reader));
    };
    const auto count = std::ranges::count_if(placement.tensors, [&](const auto& tensor) {
        return tensor.second.isResult && index.producer(tensor.first, "Conv") != nullptr &&
               std::ranges::any_of(index.consumers(tensor.first), isActivation);
    });
    return count * 4 > std::ranges::count(index.nodes(), "Conv", &Node::op);
}

/// As many samples as refitting can hold in a fixed amount of memory. An image gives far more positions than a text.
size_t samplesToHold(const GraphIndex& index, const Calibration& calibration) {
    constexpr uint64_t mostValues = 16'000'000; // of the largest tensor, over those samples
    uint64_t largest = 1;
    for (const auto& [name, seen] : calibration.channels)
        largest = std::max(largest, seen.count * seen.sums.size() / std::max<uint64_t>(seen.runs, 1));
    return std::clamp<size_t>(mostValues / largest, 8, isConvolutional(index) ? 32 : 128);
}

} // namespace

/// The search for one recipe.
class Tuner::Trial {
public:
    Trial(Tuner& tuner, const Judge& judge, const Model& model, const Target& target, const Progress& progress)
        : m_tuner(tuner),
          m_judge(judge),
          m_model(model),
          m_index(model.graph),
          m_target(target),
          m_progress(progress) {}

    Tuned run(const Recipe& recipe) {
        Choice best = tuned(started(recipe));
        // Float results give up integer kernels, so they are only for a poor model, and only if they beat all that
        // tuning did by more than chance.
        constexpr double goodDb = 30;
        const double leastGainDb = 1 + 12.0 / static_cast<double>(m_judge.samples());
        if (recipe.scheme().convResults == ConvResults::Auto && isConvolutional(m_index) && best.score < goodDb &&
            hasFloatActivations(m_index, recipe)) {
            Recipe unrounded = recipe;
            unrounded.settings["conv-results"] = "float";
            Choice other = started(unrounded);
            other.steps = best.steps;
            other.steps.push_back(
                {"float Conv results", other.score - best.score, other.score > best.score + leastGainDb});
            best.steps = other.steps;
            if (other.steps.back().isKept) best = tuned(other);
        }
        return finish(best);
    }

private:
    /// One way to quantize the model, and the steps that led to it.
    struct Choice {
        Model model;
        Recipe recipe;
        Observations* seen = nullptr;
        bool correctsBias = false;
        std::map<std::string, FittedWeights> fitted;
        double score = 0;
        std::vector<TuningStep> steps;
    };

    [[nodiscard]] SmoothedInputs smoothable(const Recipe& recipe) const {
        return smoothableInputs(m_index, tunableProducts(m_model, m_index, recipe), Placement(m_index, recipe));
    }

    Choice started(const Recipe& recipe) {
        std::set<std::string> watched = tensorsToWatch(m_model, recipe);
        for (const auto& [name, products] : smoothable(recipe)) watched.insert(name);
        calibrate(m_model, watched, m_tuner.m_fitting, m_tuner.m_plain.fitting, m_progress, Detail::Channels);
        Choice plain = after("untuned", {m_model, recipe, &m_tuner.m_plain});
        const Placement placement(m_index, recipe);
        if (placement.tensors.empty() && shiftableProducts(m_index, placement, recipe).empty()) return plain;
        Choice corrected = plain;
        corrected.correctsBias = true;
        return better(plain, after("bias correction", corrected));
    }

    Choice tuned(const Choice& start) {
        const std::optional<Choice> scaled = rescaled(start);
        if (!scaled) return refitted(withBestRanges(withAdjustedInputs(start)));
        Choice best = refitted(withBestRanges(withAdjustedInputs(better(start, *scaled))));
        if (scaled->score > start.score || isSlowToRefit(m_index)) return best;
        // Rescaling moves noise from activations to weights, so a small loss may become a gain once those are refitted.
        // A large one may be clipping, which row ranges end.
        const auto isKept = [&](const char* step) {
            const auto taken = std::ranges::find(best.steps, step, &TuningStep::name);
            return taken != best.steps.end() && taken->isKept;
        };
        Choice other = *scaled;
        other.recipe = best.recipe;
        for (const auto& [step, adjust] : adjustments) {
            const std::optional<Choice> changed = isKept(step) ? adjusted(other, adjust) : std::nullopt;
            if (changed) other = after(step, *changed);
        }
        if (other.score < start.score - 3) return best;
        other = refitted(other);
        if (other.score <= best.score) return best;
        other.steps = best.steps;
        other.steps.push_back({scaled->steps.back().name + " after all", other.score - best.score, true});
        return other;
    }

    std::optional<Choice> rescaled(Choice choice) {
        const Calibration& plain = m_tuner.m_plain.fitting;
        ChannelFactors factors = chooseFactors(m_model, m_index, choice.recipe, plain);
        const bool equalises = !factors.empty();
        factors.merge(chooseSmoothing(m_index, smoothable(choice.recipe), choice.recipe, plain));
        if (factors.empty()) return std::nullopt;
        choice.correctsBias = choice.correctsBias || !isConvolutional(m_index); // smoothing coarsens some filters
        choice.seen = &m_tuner.m_rescaled;
        if (factors != choice.seen->factors) *choice.seen = {factors};
        choice.model = smoothed(equalised(m_model, factors), factors);
        return after(equalises ? "channel equalisation" : "activation-aware scaling", observed(choice));
    }

    /// Calibrates the tensors that a change of its model made.
    Choice observed(Choice choice) {
        calibrate(choice.model, tensorsToWatch(choice.model, choice.recipe), m_tuner.m_fitting, choice.seen->fitting,
                  m_progress, Detail::Channels);
        return choice;
    }

    /// Smoothing evens out the samples that it was fitted to, so only others show how far its inputs reach.
    std::optional<Choice> adjusted(Choice choice, Adjustment adjust) {
        std::optional<Model> model = adjust(choice.model, choice.recipe, seenOnAllSamples(choice));
        if (!model) return std::nullopt;
        choice.model = std::move(*model);
        return observed(std::move(choice));
    }

    /// Their nodes take a little time in each run, so they must gain more than a little.
    Choice withAdjustedInputs(Choice choice) {
        for (const auto& [step, adjust] : adjustments) {
            if (const std::optional<Choice> other = adjusted(choice, adjust))
                choice = better(choice, after(step, *other), 0.5);
        }
        return choice;
    }

    /// Many images show rare values that may be better clipped. With few, no value is known to be rare, and a
    /// transformer's rare values matter most.
    Choice withBestRanges(const Choice& choice) {
        if (choice.recipe.scheme().calibration != CalibrationMethod::Auto ||
            Placement(m_index, choice.recipe).calibrated().empty())
            return choice;
        const bool tightens = m_tuner.m_fitting.items() >= 32 && isConvolutional(m_index);
        Choice other = choice;
        other.recipe.settings["percentile"] =
            fmt::format("{}", tightens ? std::max(100 - 10 * (100 - choice.recipe.scheme().percentile), 50.0) : 100);
        return better(choice, after(tightens ? "tighter ranges" : "full ranges", other), 0.3);
    }

    Choice refitted(const Choice& choice) {
        const GraphIndex index(choice.model.graph);
        if (!m_tuner.checksApart() || tunableProducts(choice.model, index, choice.recipe).empty()) return choice;
        const Dataset& data = m_tuner.m_fitting;
        const Dataset held =
            data.split(samplesToHold(m_index, m_tuner.m_plain.fitting) * data.source().batchSize()).first;
        Choice other = choice;
        try {
            other.fitted = refit(choice.model, index, Plan(choice.model, index, choice.recipe, choice.seen->fitting),
                                 held, m_target, m_progress);
        } catch (const InputError&) { // the model holds sequences, or some node runs only in its context
            return choice;
        }
        return other.fitted.empty() ? choice : better(choice, after("refitted weights", other));
    }

    Calibration seenOnAllSamples(const Choice& choice) {
        Calibration all = choice.seen->fitting;
        if (m_tuner.checksApart()) {
            calibrate(choice.model, tensorsToWatch(choice.model, choice.recipe), m_tuner.m_checking,
                      choice.seen->checking, m_progress, Detail::Channels);
            all.merge(choice.seen->checking);
        }
        return all;
    }

    /// With the steps chosen, the checking samples widen the ranges too.
    Tuned finish(const Choice& best) {
        const Calibration all = seenOnAllSamples(best);
        Tuned result{build(best, all, m_target, m_progress)};
        result.unfitted = [choice = Choice{best.model, best.recipe}, all, target = m_target] {
            return build(choice, all, target, {}).model;
        };
        result.tuning = best.steps;
        result.notes.push_back(
            fmt::format("Tuning, judged on {} samples: {}.", m_judge.samples(), describe(best.steps)));
        return result;
    }

    /// Scores a choice that was changed by this step.
    [[nodiscard]] Choice after(const char* step, Choice choice) const {
        m_progress.report(fmt::format("Tuning: {}", step));
        const double score = m_judge.score(build(choice, choice.seen->fitting, m_target, m_progress).model, m_progress);
        choice.steps.push_back({step, score - std::exchange(choice.score, score), true});
        return choice;
    }

    static Choice better(Choice before, const Choice& changed, double leastGainDb = 0) {
        if (changed.score > before.score + leastGainDb) return changed;
        before.steps = changed.steps;
        before.steps.back().isKept = false;
        return before;
    }

    static Quantized build(const Choice& choice, Calibration calibration, const Target& target,
                           const Progress& progress) {
        const GraphIndex index(choice.model.graph);
        Plan plan(choice.model, index, choice.recipe, calibration);
        plan.fitted = choice.fitted;
        if (!choice.correctsBias) calibration.channels.clear();
        return buildQdq(choice.model, index, plan, calibration, target, {{}, progress.stop});
    }

    Tuner& m_tuner;
    const Judge& m_judge;
    const Model& m_model;
    GraphIndex m_index;
    const Target& m_target;
    const Progress& m_progress;
};

Tuner::Tuner(const Dataset& data, Observations plain, Observations rescaled)
    : m_checking(data), m_fitting(data), m_plain(std::move(plain)), m_rescaled(std::move(rescaled)) {
    constexpr size_t mostChecking = 16;
    if (data.size() >= 4) std::tie(m_checking, m_fitting) = data.split(std::min(data.items() / 4, mostChecking));
}

bool Tuner::applies(const Model& model, const Recipe& recipe) {
    const GraphIndex index(model.graph);
    return recipe.scheme().tuning == Tuning::Standard &&
           (!Placement(index, recipe).tensors.empty() || !tunableProducts(model, index, recipe).empty());
}

Tuner::Tuned Tuner::quantize(const Model& model, const Recipe& recipe, const Target& target, const Progress& progress) {
    if (!m_judge) m_judge.emplace(model, m_checking, progress);
    return Trial(*this, *m_judge, model, target, progress).run(recipe);
}

} // namespace quantscope
