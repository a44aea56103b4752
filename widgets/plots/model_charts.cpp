#include "widgets/plots/model_charts.h"

#include <algorithm>

#include "core/report/columns.h"
#include "widgets/colours.h"
#include "widgets/text.h"

namespace quantscope {
namespace {

using Kind = Series::Kind;
using namespace colours;

constexpr double exact = 120; // beyond this a layer is float, and would flatten the others

Chart byLayer(const Report& report, const QString& title, const QString& yTitle) {
    Chart chart{title, "layer, in the order of the graph", yTitle, Chart::Scale::Whole};
    for (const LayerComparison& layer : report.layers) chart.layers << toQt(layer.name);
    return chart;
}

/// The values of one column that lie strictly between `above` and `below`.
Series columnSeries(const Report& report, const std::string& key, Series series, double above, double below) {
    const Column& column = *std::ranges::find(layerColumns(), key, &Column::key);
    for (size_t i = 0; i < report.layers.size(); ++i) {
        const std::optional<double> value = column.value(report.layers[i]);
        if (!value || *value <= above || *value >= below) continue;
        series.x << static_cast<double>(i + 1);
        series.y << *value;
    }
    return series;
}

} // namespace

Chart errorByLayer(const Report& report, const Report* pinned) {
    Chart chart = byLayer(report, "Error by layer", "SQNR (dB)");
    chart.series = {columnSeries(report, "weight_sqnr_db", {"weight", Kind::Line, green}, -exact, exact),
                    columnSeries(report, "local_sqnr_db", {"local", Kind::Line, blue}, -exact, exact),
                    columnSeries(report, "cumulative_sqnr_db", {"cumulative", Kind::Line, red}, -exact, exact)};
    if (pinned != nullptr) {
        std::map<std::string_view, double> before;
        for (const LayerComparison& layer : pinned->layers)
            before[layer.name] =
                sqnrOf(pinned->samples > 0 ? layer.activity.cumulative : layer.weights).value_or(exact);
        Series& series = chart.series.emplace_back(
            Series{pinned->samples > 0 ? "pinned cumulative" : "pinned weight", Kind::Dashes, grey});
        for (size_t i = 0; i < report.layers.size(); ++i) {
            const auto found = before.find(report.layers[i].name);
            if (found == before.end() || found->second >= exact) continue;
            series.x << static_cast<double>(i + 1);
            series.y << found->second;
        }
    }
    chart.whyEmpty = "No layer has any error.";
    return chart;
}

Chart saturationByLayer(const Report& report) {
    Chart chart = byLayer(report, "Saturation by layer", "count");
    chart.yScale = Chart::Scale::Logarithmic;
    chart.series = {columnSeries(report, "clipped", {"clipped values", Kind::Bars, orange}, 0, HUGE_VAL),
                    columnSeries(report, "saturated_pairs", {"saturated pairs", Kind::Bars, purple}, 0, HUGE_VAL),
                    columnSeries(report, "risky_pairs", {"risky weight pairs", Kind::Bars, blue}, 0, HUGE_VAL)};
    chart.whyEmpty = report.samples > 0 ? "No value is clipped, and no pair saturates."
                                        : "Choose data to count clipped values and saturated pairs.";
    return chart;
}

Chart sensitivityByLayer(const Report& report) {
    Chart chart = byLayer(report, "Sensitivity: the outputs with one layer quantized", "SQNR (dB)");
    chart.series = {
        columnSeries(report, "weight_sensitivity_db", {"its weights", Kind::Points, green}, -exact, exact),
        columnSeries(report, "activation_sensitivity_db", {"its activations", Kind::Points, orange}, -exact, exact),
        columnSeries(report, "sensitivity_db", {"both", Kind::Dashes, blue}, -exact, exact)};
    chart.whyEmpty = report.samples > 0 ? "This runs the model twice for each layer.\nPress Measure to start."
                                        : "Choose data to measure sensitivity.";
    return chart;
}

Chart bitsByLayer(const Report& report) {
    Chart chart = byLayer(report, "Weight formats by layer", "bits for each weight");
    std::map<WeightFormat, Series> formats;
    for (size_t i = 0; i < report.layers.size() && report.recipe && !report.isRepairOnly; ++i) {
        if (report.layers[i].weights.count == 0) continue;
        const Scheme scheme = report.schemeOf(report.layers[i]);
        const std::array palette{blue, orange, green, purple, red, sky};
        Series& series = formats
                             .try_emplace(scheme.weights, toQt(settingNamed("weights").get(scheme)), Kind::Points,
                                          palette[formats.size() % palette.size()])
                             .first->second;
        series.x << static_cast<double>(i + 1);
        series.y << scheme.bitsPerWeight();
    }
    for (const auto& [format, series] : formats) chart.series << series;
    chart.whyEmpty = "This model does not record a recipe.";
    return chart;
}

Chart qualityBySize(const Report& report) {
    Chart chart{"Quality against size", "size (MB)", "worst output's SQNR (dB)"};
    chart.series = {{"misses the goal", Kind::Points, orange}, {"meets it", Kind::Points, blue}};
    for (const MixPoint& mix : report.mixes) {
        chart.series[mix.meetsGoal ? 1 : 0].x << static_cast<double>(mix.bytes) / 1e6;
        chart.series[mix.meetsGoal ? 1 : 0].y << mix.sqnrDb;
    }
    chart.whyEmpty = "Find a mix, to see each one that is tried.";
    return chart;
}

} // namespace quantscope
