#include "core/report/findings.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <numeric>
#include <tuple>

namespace quantscope {
namespace {

using Found = std::optional<Finding>;

/// A layer above this is not where a model loses its accuracy, whatever its ranges look like.
constexpr double healthySqnrDb = 25;

double localSqnr(const LayerComparison& layer) {
    return sqnrOf(layer.activity.local).value_or(healthySqnrDb);
}

double levelsInUse(const QuantizerUse& use) {
    if (!use.format || use.extent.isEmpty() || use.extent.low == use.extent.high) return HUGE_VAL;
    return static_cast<double>(use.format->quantize(use.extent.high) - use.format->quantize(use.extent.low) + 1);
}

Found nonFinite(const Report& /*report*/, const LayerComparison& layer) {
    const uint64_t weights = layer.weightExtent.nonFinite;
    if (weights > 0)
        return Finding{"non-finite",        Severity::Error,       layer.name, "Its weights hold NaN or infinity.",
                       "Repair the model.", keepFloat(layer.name), 100};
    const QuantizerUse& output = layer.activity.output;
    if (output.extent.nonFinite == 0) return {};
    return Finding{
        "non-finite",
        Severity::Error,
        layer.name,
        fmt::format("The float model gives {} NaN or infinite values here. They are left out of ranges and errors.",
                    output.extent.nonFinite),
        "Check the data and its preprocessing.",
        {},
        100};
}

Found fewLevels(const Report& /*report*/, const LayerComparison& layer) {
    const auto describeUse = [&](const QuantizerUse& use, const char* which, double weight) -> Found {
        if (use.values == 0 || levelsInUse(use) > 16 || !use.format) return {};
        return Finding{"few-levels",
                       Severity::Error,
                       layer.name,
                       fmt::format("Its {} uses about {} of 256 levels: the scale {:.4g} suits {:.4g} to {:.4g}, and "
                                   "the data spans {:.4g} to {:.4g}.",
                                   which, levelsInUse(use), use.format->scale, use.format->lowest(),
                                   use.format->highest(), use.extent.low, use.extent.high),
                       "Calibrate again, on data with the same preprocessing as this.",
                       {},
                       weight};
    };
    // A wrong input range spoils every range after it, so it comes first.
    for (const QuantizerUse& input : layer.activity.inputs) {
        if (Found found = describeUse(input, "input", 90)) return found;
    }
    return localSqnr(layer) < healthySqnrDb ? describeUse(layer.activity.output, "output", 10) : Found();
}

Found overflow(const Report& /*report*/, const LayerComparison& layer) {
    if (!layer.headroomBits || *layer.headroomBits >= 0) return {};
    return Finding{"overflow",
                   Severity::Error,
                   layer.name,
                   fmt::format("Some input makes its bias and products add up to {:.2f} times what 32 bits hold.",
                               std::exp2(-*layer.headroomBits)),
                   "Use fewer weight bits, or keep the layer in float.",
                   keepFloat(layer.name),
                   50};
}

Found clipping(const Report& /*report*/, const LayerComparison& layer) {
    const double percent = layer.clippedPercent().value_or(0);
    if (percent < 0.5 || localSqnr(layer) >= healthySqnrDb) return {};
    return Finding{
        "clipping",
        percent > 5 ? Severity::Error : Severity::Warning,
        layer.name,
        fmt::format("{:.1f}% of its values lie outside the quantizer's range, and its local SQNR is {:.1f} dB.",
                    percent, localSqnr(layer)),
        "Calibrate with minmax, on data like this.",
        LayerRule{layer.name, {{"calibration", "minmax"}}},
        healthySqnrDb - localSqnr(layer) + 10};
}

Found outlier(const Report& report, const LayerComparison& layer) {
    const std::optional<Affine>& format = layer.activity.output.format;
    const Extent bulk = layer.activity.outputValues.reference.withoutTails(0.001);
    if (!format || bulk.isEmpty() || localSqnr(layer) >= healthySqnrDb || levelsInUse(layer.activity.output) < 128)
        return {};
    const double levels = levelsInUse({format, bulk});
    if (levels > 32) return {};
    const bool isMinMax =
        !report.recipe || report.recipe->schemeFor(layer.name).calibration == CalibrationMethod::MinMax;
    return Finding{"outlier",
                   Severity::Warning,
                   layer.name,
                   fmt::format("A few values stretch its range to {:.4g} to {:.4g}, so 99.8% of them share {} levels.",
                               format->lowest(), format->highest(), levels),
                   isMinMax ? "Calibrate with percentile or mse." : "Keep the layer in float.",
                   isMinMax ? LayerRule{layer.name, {{"calibration", "percentile"}, {"percentile", "99.9"}}}
                            : keepFloat(layer.name),
                   healthySqnrDb - localSqnr(layer)};
}

Found unequalInputs(const Report& report, const LayerComparison& layer) {
    const std::optional<Affine>& format = layer.activity.output.format;
    if ((layer.op != "Concat" && layer.op != "Add") || !format) return {};
    for (size_t i = 0; i < layer.activity.inputs.size(); ++i) {
        const Extent& extent = layer.activity.inputs[i].extent;
        const double steps = (static_cast<double>(extent.high) - extent.low) / format->scale;
        if (extent.isEmpty() || steps == 0 || steps > 8) continue;
        // A quantized reader would round the result just the same, so that is the one to change.
        const auto reader = std::ranges::find_if(report.layers, [&](const LayerComparison& other) {
            return other.runsInIntegers && std::ranges::count(other.parents, layer.name) > 0;
        });
        const std::string& culprit = (reader != report.layers.end() ? *reader : layer).name;
        return Finding{
            "unequal-inputs",
            Severity::Warning,
            layer.name,
            fmt::format(
                "Its input {} spans {:.4g} to {:.4g}, which is {:.1f} steps of the result; the others drown it.", i + 1,
                extent.low, extent.high, steps),
            "Keep '" + culprit + "' in float.",
            keepFloat(culprit),
            20 - steps};
    }
    return {};
}

Found unequalChannels(const Report& report, const LayerComparison& layer) {
    const bool sharesScale = !report.recipe || report.recipe->schemeFor(layer.name).granularity == Granularity::Tensor;
    const double leastDb = layer.runsInIntegers ? 28 : 17; // an embedding may have 4 bits, which give more than that
    if (const std::optional<double> sqnr = sqnrOf(layer.weights);
        sqnr && *sqnr < leastDb && (layer.runsInIntegers || layer.op == "Gather") && sharesScale) {
        return Finding{"unequal-channels",
                       Severity::Warning,
                       layer.name,
                       fmt::format("Its weights have only {:.1f} dB, as when unequal channels share one scale.", *sqnr),
                       "Give each channel its own scale.",
                       LayerRule{layer.name, {{"granularity", "channel"}}},
                       28 - *sqnr};
    }
    std::vector<float> amax = layer.activity.channelAmax;
    std::erase(amax, 0.0F);
    if (amax.size() < 4 || !layer.activity.output.format) return {};
    std::ranges::sort(amax);
    const double levels = amax[amax.size() / 2] / layer.activity.output.format->scale;
    if (levels > 12 || amax.back() < 10 * amax[amax.size() / 2]) return {};
    return Finding{"unequal-channels",
                   Severity::Warning,
                   layer.name,
                   fmt::format("Its largest output channel reaches {:.4g}, and the median one {:.4g}, so half of them "
                               "get {:.0f} levels or fewer.",
                               amax.back(), amax[amax.size() / 2], std::ceil(levels)),
                   "Keep the layer in float.",
                   keepFloat(layer.name),
                   12 - levels};
}

Found deadChannels(const Report& report, const LayerComparison& layer) {
    const std::vector<float>& amax = layer.activity.channelAmax;
    const auto dead = std::ranges::count(amax, 0.0F);
    if (report.samples < 16 || 4 * dead <= std::ssize(amax)) return {};
    return Finding{"dead-channels",
                   Severity::Note,
                   layer.name,
                   fmt::format("{} of its {} output channels are zero on every sample.", dead, amax.size()),
                   "If real data wakes them, calibrate on more varied samples.",
                   {},
                   static_cast<double>(dead) / static_cast<double>(amax.size())};
}

Found saturation(const Report& report) {
    if (report.riskyPairs() == 0 && report.saturatedPairs() == 0) return {};
    const auto worst = std::ranges::max_element(report.layers, {}, [](const LayerComparison& layer) {
        return std::pair(layer.saturatedPairs, layer.riskyPairs);
    });
    const std::string where = report.targetClamps ? report.target : "ort-avx2";
    Finding finding{
        "pair-saturation",
        Severity::Warning,
        worst->name,
        fmt::format("{} weight pairs in the model can clamp to 16 bits on {}, though none did on this data.",
                    report.riskyPairs(), where),
        "Run 'quantscope quantize' on the model, without --allow-pair-saturation.",
        LayerRule{"*", {{"pair-repair", "always"}}}};
    if (report.samples == 0)
        finding.message =
            fmt::format("{} weight pairs in the model can clamp to 16 bits on {}.", report.riskyPairs(), where);
    if (report.saturatedPairs() == 0) return finding;

    finding.severity = Severity::Error;
    finding.message = fmt::format("{} pair sums clamp to 16 bits on {}, {} of them in this layer.",
                                  report.saturatedPairs(), where, worst->saturatedPairs.value_or(0));
    const auto cost = [](const OutputComparison& output) {
        return output.errorIfExact.sqnrDb() - output.errorIfClamped.sqnrDb();
    };
    if (const auto output = std::ranges::max_element(report.outputs, {}, cost);
        output != report.outputs.end() && output->error.count > 0) {
        finding.message += fmt::format(" The output '{}' has {:.1f} dB there, and {:.1f} dB with exact sums.",
                                       output->name, output->errorIfClamped.sqnrDb(), output->errorIfExact.sqnrDb());
        finding.weight = std::clamp(20 + cost(*output), 0.0, 80.0);
    }
    return finding;
}

Found fewSamples(const Report& report) {
    if (report.calibrationSamples == 0 || report.calibrationSamples >= 12) return {};
    return Finding{
        "few-samples", Severity::Warning, "",
        fmt::format("Ranges come from only {} samples, so other data is likely to clip.", report.calibrationSamples),
        "Calibrate on 32 samples or more."};
}

Found floatIslands(const Report& report) {
    const std::optional<double> share = report.integerShare();
    if (!share || *share == 0 || *share > 0.9) return {};
    const auto worst = std::ranges::max_element(report.layers, {}, [](const LayerComparison& layer) {
        return layer.runsInIntegers ? 0 : layer.activity.products;
    });
    return Finding{
        "float-islands",
        Severity::Note,
        worst->name,
        fmt::format("{:.0f}% of the multiply-accumulates run in float in ONNX Runtime, most of them in this {}.",
                    100 * (1 - *share), worst->op),
        worst->op == "ConvTranspose"
            ? "ONNX Runtime has no integer ConvTranspose; a Resize and a Conv would run in integers."
            : "Quantize its input and output to uint8.",
        worst->op == "ConvTranspose"
            ? std::nullopt
            : std::optional(LayerRule{worst->name, {{"weights", "int8"}, {"activations", "uint8"}}})};
}

/// For a poor model in which no other check finds a cause.
Found noisyOutput(const Report& report) {
    constexpr double poorDb = 15;
    const OutputComparison* worst = report.worstOutput();
    if (worst == nullptr || worst->error.sqnrDb() >= poorDb) return std::nullopt;
    const auto layer = std::ranges::min_element(report.layers, {}, localSqnr);
    if (layer != report.layers.end() && localSqnr(*layer) < poorDb) {
        return Finding{
            "noisy-output",
            Severity::Warning,
            layer->name,
            fmt::format("The output '{}' has only {:.1f} dB, and this layer is the noisiest, with {:.1f} dB.",
                        worst->name, worst->error.sqnrDb(), localSqnr(*layer)),
            "Keep the layer in float.",
            keepFloat(layer->name)};
    }
    return Finding{
        "noisy-output", Severity::Warning, "",
        fmt::format("The output '{}' has only {:.1f} dB, though no layer is faulty: the model amplifies small errors.",
                    worst->name, worst->error.sqnrDb()),
        "Measure sensitivity to see which layers matter, or set a goal to give them more bits."};
}

} // namespace

std::vector<Finding> findFaults(const Report& report) {
    std::vector<Finding> findings;
    for (const auto check : {saturation, fewSamples, floatIslands}) {
        if (Found found = check(report)) findings.push_back(*found);
    }
    const auto isWorse = [](const Finding& a, const Finding& b) {
        return std::tuple(a.severity, -a.weight) < std::tuple(b.severity, -b.weight);
    };
    for (const auto check :
         {nonFinite, fewLevels, overflow, clipping, outlier, unequalInputs, unequalChannels, deadChannels}) {
        std::vector<Finding> ofKind;
        for (const LayerComparison& layer : report.layers) {
            if (Found found = check(report, layer)) ofKind.push_back(*found);
        }
        // One cause often shows in many layers, and a long list would hide the others.
        constexpr size_t mostOfOneKind = 3;
        std::ranges::stable_sort(ofKind, isWorse);
        if (ofKind.size() > mostOfOneKind)
            ofKind[mostOfOneKind - 1].message +=
                fmt::format(" The same holds for {} more layers.", ofKind.size() - mostOfOneKind);
        std::copy_n(ofKind.begin(), std::min(ofKind.size(), mostOfOneKind), std::back_inserter(findings));
    }
    std::ranges::stable_sort(findings, isWorse);
    if (const Found found = findings.empty() ? noisyOutput(report) : Found()) findings.push_back(*found);
    for (Finding& finding : findings) {
        if (report.isRepairOnly && finding.kind != "pair-saturation") finding.change.reset();
    }
    return findings;
}

} // namespace quantscope
