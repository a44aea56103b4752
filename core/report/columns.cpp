#include "core/report/columns.h"

#include <fmt/format.h>

#include <algorithm>

namespace quantscope {
namespace {

using Kind = Column::Kind;
using Figure = std::optional<double>;

struct ErrorKind {
    std::string key;
    std::string title;
    std::string subject;
    const ErrorSums& (*sums)(const LayerComparison&);
};

std::vector<Column> makeColumns() {
    const std::vector<ErrorKind> errors{
        {"weight", "Weight", "the quantized weights",
         [](const LayerComparison& layer) -> auto& { return layer.weights; }},
        {"local", "Local", "this layer's output, when it alone is quantized and is fed the float input",
         [](const LayerComparison& layer) -> auto& { return layer.activity.local; }},
        {"cumulative", "Cumulative", "this layer's output in the whole quantized model",
         [](const LayerComparison& layer) -> auto& { return layer.activity.cumulative; }},
    };
    std::vector<Column> columns;
    for (const ErrorKind& error : errors) {
        columns.push_back({error.key + "_sqnr_db", error.title + " dB",
                           "Signal-to-noise ratio of " + error.subject + ". Higher is better; 6 dB is one bit.",
                           Kind::Decibels, true,
                           [sums = error.sums](const LayerComparison& layer) { return sqnrOf(sums(layer)); }});
    }
    for (const auto& [key, title, subject, part] :
         {std::tuple{"", "Sensitivity", "this layer", &Sensitivity::whole},
          {"weight_", "By weights", "this layer's weights", &Sensitivity::weights},
          {"activation_", "By activations", "this layer's activations", &Sensitivity::activations}}) {
        columns.push_back(
            {fmt::format("{}sensitivity_db", key), fmt::format("{} dB", title),
             fmt::format("SQNR of the model's worst output with only {} quantized. The lowest do the most harm.",
                         subject),
             Kind::Decibels, true,
             [part = part](const LayerComparison& layer) { return qualityOf(layer.sensitivity.*part); }});
    }
    columns.insert(
        columns.end(),
        {{"clipped", "Clipped",
          "Float values outside the range of this layer's output quantizer, or of an input quantizer that it is first "
          "to read.",
          Kind::Count, true, [](const LayerComparison& layer) -> Figure { return layer.clipped(); }},
         {"saturated_pairs", "Saturated",
          "Pair sums that the target clamps to 16 bits on this data. For a target with exact sums, those that ort-avx2 "
          "would clamp.",
          Kind::Count, true, [](const LayerComparison& layer) -> Figure { return layer.saturatedPairs; }},
         {"risky_pairs", "Risky",
          "Weight pairs that could clamp on some input. Zero proves that no input can saturate this layer.",
          Kind::Count, true, [](const LayerComparison& layer) -> Figure { return layer.riskyPairs; }},
         {"clipped_percent", "Clipped %", "Clipped values, as a share of the values that those quantizers saw.",
          Kind::Real, false, [](const LayerComparison& layer) { return layer.clippedPercent(); }},
         {"headroom_bits", "Headroom bits",
          "How many times the largest possible sum could double and still fit 32 bits. Below zero, some input "
          "overflows.",
          Kind::Real, false, [](const LayerComparison& layer) { return layer.headroomBits; }},
         {"closeness_steps", "Closeness",
          "Largest distance of the integer result from real arithmetic on its dequantized operands, in output steps, "
          "on the first sample. Rounding alone gives 0.5; DNNLOWP allows 0.53.",
          Kind::Real, false, [](const LayerComparison& layer) { return layer.deviationSteps; }}});
    for (const ErrorKind& error : errors) {
        columns.push_back({error.key + "_cosine", error.title + " cosine",
                           "Cosine similarity to float of " + error.subject + ".", Kind::Real, false,
                           [sums = error.sums](const LayerComparison& layer) {
                               return sums(layer).count > 0 ? Figure(sums(layer).cosine()) : Figure();
                           }});
        columns.push_back({error.key + "_max_abs_error", error.title + " max error",
                           "Largest absolute error in " + error.subject + ".", Kind::Real, false,
                           [sums = error.sums](const LayerComparison& layer) {
                               return sums(layer).count > 0 ? Figure(sums(layer).largestError) : Figure();
                           }});
    }
    return columns;
}

} // namespace

bool Column::appliesTo(const Comparison& comparison) const {
    return std::ranges::any_of(comparison.layers,
                               [&](const LayerComparison& layer) { return value(layer).has_value(); });
}

std::string Column::text(const LayerComparison& layer) const {
    const Figure figure = value(layer);
    if (!figure) return {};
    return kind == Kind::Real ? fmt::format("{:.5g}", *figure)
                              : fmt::format("{:.{}f}", *figure, kind == Kind::Decibels ? 1 : 0);
}

const std::vector<Column>& layerColumns() {
    static const std::vector<Column> columns = makeColumns();
    return columns;
}

} // namespace quantscope
