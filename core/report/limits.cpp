#include "core/report/limits.h"

#include <fmt/format.h>

#include <algorithm>

#include "core/base/json.h"

namespace quantscope {
namespace {

constexpr double rounding = 1e-9; // 1 of 100 is a drop of exactly one point

/// The layer with the largest figure, and that figure.
template <class Figure>
std::optional<std::pair<double, std::string>> worstLayer(const Report& report, const Figure& figure) {
    std::optional<std::pair<double, std::string>> worst;
    for (const LayerComparison& layer : report.layers) {
        const std::optional<double> value = figure(layer);
        if (value && (!worst || *value > worst->first)) worst = {*value, layer.name};
    }
    return worst;
}

Verdict outputSqnr(const Report& report, double limit) {
    const OutputComparison* worst = report.worstOutput();
    if (worst == nullptr) return {"min-sqnr", false, "the model has no float output of fixed length to measure"};
    return {"min-sqnr", worst->error.sqnrDb() >= limit,
            fmt::format("output '{}' has {:.2f} dB, limit {}", worst->name, worst->error.sqnrDb(), limit)};
}

Verdict layerSqnr(const Report& report, double limit) {
    const auto worst = worstLayer(report, [](const LayerComparison& layer) {
        return layer.activity.local.count > 0 ? std::optional(-layer.activity.local.sqnrDb()) : std::nullopt;
    });
    if (!worst) return {"min-layer-sqnr", false, "no layer could be measured"};
    return {"min-layer-sqnr", -worst->first >= limit,
            fmt::format("layer '{}' has a local SQNR of {:.2f} dB, limit {}", worst->second, -worst->first, limit)};
}

Verdict saturation(const Report& report, double limit) {
    const auto worst =
        worstLayer(report, [](const LayerComparison& layer) -> std::optional<double> { return layer.saturatedPairs; });
    const std::string where = worst && worst->first > 0 ? fmt::format(", most in '{}'", worst->second) : "";
    return {"max-saturated", static_cast<double>(report.saturatedPairs()) <= limit,
            fmt::format("{} pair sums saturate{}, limit {}", report.saturatedPairs(), where, limit)};
}

Verdict clipping(const Report& report, double limit) {
    const auto worst = worstLayer(report, [](const LayerComparison& layer) { return layer.clippedPercent(); });
    if (!worst) return {"max-clipped", false, "no layer could be measured"};
    return {"max-clipped", worst->first <= limit,
            fmt::format("layer '{}' clips {:.3g}% of its values, limit {}", worst->second, worst->first, limit)};
}

Verdict top1Drop(const Report& report, double limit) {
    if (report.top1.labelled == 0) return {"max-top1-drop", false, "no sample has a label"};
    return {"max-top1-drop", report.top1.dropPoints() <= limit + rounding,
            fmt::format("top-1 drops by {:.2f} points, limit {}", report.top1.dropPoints(), limit)};
}

std::vector<Verdict> regressions(const Report& report, const Json& saved, double toleranceDb) {
    if (saved.at("schema") != 1) throw std::runtime_error("expected schema 1, found " + saved.at("schema").dump());
    std::vector<Verdict> verdicts;
    for (const Json& output : saved.at("outputs")) {
        if (output.at("sqnr_db").is_null()) continue;
        const auto name = output.at("name").get<std::string>();
        const auto before = output.at("sqnr_db").get<double>();
        const auto now = std::ranges::find(report.outputs, name, &OutputComparison::name);
        const double sqnr = now == report.outputs.end() ? -HUGE_VAL : sqnrOf(now->error).value_or(-HUGE_VAL);
        verdicts.push_back(
            {"baseline " + name, sqnr >= before - toleranceDb,
             sqnr > -HUGE_VAL ? fmt::format("{:.2f} dB, was {:.2f}", sqnr, before) : "the output is gone"});
    }
    if (verdicts.empty() && saved.at("samples") == 0) throw std::runtime_error("it was made without data");
    if (const Json& top1 = saved.at("top1"); !top1.is_null()) {
        const auto before = top1.at("quantized_percent").get<double>();
        const double now = report.top1.labelled > 0 ? report.top1.percent(report.top1.quantizedCorrect) : 0;
        verdicts.push_back(
            {"baseline top-1", now >= before - 1 - rounding,
             report.top1.labelled > 0 ? fmt::format("{:.2f}%, was {:.2f}%", now, before) : "no sample has a label"});
    }
    const auto before = saved.at("saturated_pairs").get<uint64_t>();
    verdicts.push_back({"baseline saturation", report.saturatedPairs() <= before,
                        fmt::format("{} pair sums, was {}", report.saturatedPairs(), before)});
    return verdicts;
}

} // namespace

const std::vector<LimitOption>& limitOptions() {
    static const std::vector<LimitOption> options{
        {"min-sqnr", "DB", "the least SQNR of the worst float output", &Limits::minSqnr},
        {"min-layer-sqnr", "DB", "the least local SQNR of the worst layer", &Limits::minLayerSqnr},
        {"max-saturated", "N", "the most saturated pair sums, over all layers", &Limits::maxSaturated},
        {"max-clipped", "PERCENT", "the largest share of clipped values in any layer", &Limits::maxClippedPercent},
        {"max-top1-drop", "POINTS", "the largest fall in top-1 accuracy; needs --labels", &Limits::maxTop1Drop},
    };
    return options;
}

Limits loadLimits(const Path& file) {
    return blaming(file, "not a valid limits file", [&] {
        Limits limits;
        for (const auto& [key, value] : typedFields(parseTyped(readText(file)), 1)) {
            const auto option = std::ranges::find(limitOptions(), key, &LimitOption::key);
            if (option == limitOptions().end())
                throw std::runtime_error("expected a limit such as 'min-sqnr', found '" + key + "'");
            limits.*option->field = parseNumber(typedText(value));
            if (!(limits.*option->field)) throw std::runtime_error(key + ": expected a number, found " + value.dump());
        }
        return limits;
    });
}

std::vector<Verdict> judge(const Report& report, Limits limits) {
    if (limits == Limits()) {
        limits.maxSaturated = 0;
        if (report.top1.labelled > 0) limits.maxTop1Drop = 1;
        if (report.top1.labelled == 0) limits.minSqnr = 15;
    }
    std::vector<Verdict> verdicts;
    if (limits.minSqnr) verdicts.push_back(outputSqnr(report, *limits.minSqnr));
    if (limits.minLayerSqnr) verdicts.push_back(layerSqnr(report, *limits.minLayerSqnr));
    if (limits.maxSaturated) verdicts.push_back(saturation(report, *limits.maxSaturated));
    if (limits.maxClippedPercent) verdicts.push_back(clipping(report, *limits.maxClippedPercent));
    if (limits.maxTop1Drop) verdicts.push_back(top1Drop(report, *limits.maxTop1Drop));
    return verdicts;
}

std::vector<Verdict> judgeAgainst(const Report& report, const Path& baseline, double toleranceDb) {
    return blaming(baseline, "not a report that can serve as a baseline",
                   [&] { return regressions(report, parseTyped(readText(baseline)), toleranceDb); });
}

} // namespace quantscope
