#include "widgets/chart.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "core/analysis/columns.h"
#include "widgets/text.h"

namespace quantscope {
namespace {

using Kind = Series::Kind;

// Okabe and Ito's colours, which colour-blind readers can tell apart.
constexpr QColor blue(0x00, 0x72, 0xB2);
constexpr QColor sky(0x56, 0xB4, 0xE9);
constexpr QColor orange(0xE6, 0x9F, 0x00);
constexpr QColor green(0x00, 0x9E, 0x73);
constexpr QColor red(0xD5, 0x5E, 0x00);
constexpr QColor purple(0xCC, 0x79, 0xA7);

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

double total(const std::vector<uint64_t>& counts) {
    return static_cast<double>(std::reduce(counts.begin(), counts.end()));
}

/// `heightOf(share, width)` gives a bin's height.
template <class Height>
Series histogram(const Bins& bins, bool isQuantized, const Height& heightOf) {
    Series series = isQuantized ? Series{"quantized", Kind::Outline, red} : Series{"float", Kind::Area, sky};
    const double all = total(bins.counts);
    if (all == 0) return series;
    series.x = {bins.edges.begin(), bins.edges.end()};
    for (size_t i = 0; i < bins.counts.size(); ++i)
        series.y << heightOf(static_cast<double>(bins.counts[i]) / all, bins.edges[i + 1] - bins.edges[i]);
    series.y << series.y.back();
    return series;
}

double percent(double share, double /*width*/) {
    return 100 * share;
}

Chart layerChart(const LayerComparison& layer, Operand operand, const QString& title) {
    Chart chart{title};
    const bool ran = !layer.activity.inputs.empty();
    chart.whyEmpty = operand == Operand::Weights ? "This layer has no weights."
                     : ran                       ? "Only convolutions and matrix\nproducts have blocks."
                                                 : "No sample ran through this layer.";
    return chart;
}

const Twin<BlockHistogram>& blocksOf(const LayerComparison& layer, Operand operand) {
    return operand == Operand::Weights ? layer.weightBlocks : layer.activity.inputBlocks;
}

} // namespace

bool Chart::isEmpty() const {
    return std::ranges::all_of(series, [](const Series& one) { return one.x.isEmpty(); });
}

std::string Chart::toCsv() const {
    std::string csv = "series,x,y\n";
    for (const Series& one : series) {
        for (qsizetype i = 0; i < one.x.size(); ++i)
            csv += fmt::format("{},{},{}\n", one.name.toStdString(), one.x[i], one.y[i]);
    }
    return csv;
}

Chart errorByLayer(const Report& report) {
    Chart chart = byLayer(report, "Error by layer", "SQNR (dB)");
    constexpr double exact = 120; // beyond this a layer is float, and would flatten the others
    chart.series = {columnSeries(report, "weight_sqnr_db", {"weight", Kind::Line, green}, -exact, exact),
                    columnSeries(report, "local_sqnr_db", {"local", Kind::Line, blue}, -exact, exact),
                    columnSeries(report, "cumulative_sqnr_db", {"cumulative", Kind::Line, red}, -exact, exact)};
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

Chart valueHistogram(const LayerComparison& layer, Operand operand) {
    const bool weights = operand == Operand::Weights;
    Chart chart = layerChart(layer, operand, weights ? "Weight values" : "Output values");
    chart.xTitle = "value";
    chart.yTitle = "density";
    chart.yScale = Chart::Scale::Logarithmic;
    const auto density = [](double share, double width) { return share / width; };
    chart.series = {
        histogram(binsOf(weights ? layer.weightValues.reference : layer.activity.outputValues.reference), false,
                  density),
        histogram(weights ? binsOf(layer.weightValues.quantized) : layer.quantizedOutputBins(), true, density)};
    if (const std::optional<Affine>& format = layer.activity.output.format; format && !weights)
        chart.limits = {format->lowest(), format->highest()};
    return chart;
}

Chart amaxHistogram(const LayerComparison& layer, Operand operand) {
    Chart chart = layerChart(layer, operand, operand == Operand::Weights ? "Weight block amax" : "Input block amax");
    chart.xTitle = "largest magnitude in a block";
    chart.yTitle = "% of blocks";
    chart.xScale = Chart::Scale::Octaves;
    const Twin<BlockHistogram>& blocks = blocksOf(layer, operand);
    chart.series = {histogram(amaxBinsOf(blocks.reference), false, percent),
                    histogram(amaxBinsOf(blocks.quantized), true, percent)};
    for (Series& series : chart.series) { // zero has no place on a logarithmic axis
        if (series.x.isEmpty() || series.x[0] > 0) continue;
        series.name += QString(" (%1% zero)").arg(series.y.takeFirst(), 0, 'g', 2);
        series.x.removeFirst();
        if (series.x.size() == 1) series.x.clear(), series.y.clear(), chart.whyEmpty = "Every block is zero.";
    }
    return chart;
}

Chart e8m0Histogram(const LayerComparison& layer, Operand operand) {
    Chart chart = layerChart(layer, operand, operand == Operand::Weights ? "Weight E8M0 scales" : "Input E8M0 scales");
    chart.xTitle = "code (scale = 2^(code − 127))";
    chart.yTitle = "% of blocks";
    chart.xScale = Chart::Scale::Whole;
    const auto bars = [](const BlockHistogram& blocks, Series series) {
        const double all = total(blocks.amaxCounts());
        const auto& counts = blocks.e8m0Counts();
        for (const auto& [code, count] : counts) {
            const double share = 100 * static_cast<double>(count) / all;
            if (code == 0 && counts.size() > 1) { // far from the others, it would squeeze them into a corner
                series.name += QString(" (%1% code 0)").arg(share, 0, 'g', 2);
                continue;
            }
            series.x << code;
            series.y << share;
        }
        return series;
    };
    chart.series = {bars(blocksOf(layer, operand).reference, {"float", Kind::Bars, sky}),
                    bars(blocksOf(layer, operand).quantized, {"quantized", Kind::Bars, red})};
    return chart;
}

Chart saturationByChannel(const LayerComparison& layer) {
    Series series{"saturated pairs", Kind::Bars, purple};
    for (size_t channel = 0; channel < layer.saturatedByChannel.size() && layer.saturatedPairs > 0; ++channel) {
        series.x << static_cast<double>(channel);
        series.y << static_cast<double>(layer.saturatedByChannel[channel]);
    }
    return {.title = "Saturation by channel",
            .xTitle = "output channel",
            .yTitle = "count",
            .xScale = Chart::Scale::Whole,
            .series = {series},
            .whyEmpty = "No pair saturates in this layer."};
}

Chart errorByBlockSize(const std::vector<FormatFigures>& formats) {
    Chart chart{.title = "Error by block size",
                .xTitle = "weights in a block",
                .yTitle = "SQNR (dB)",
                .xScale = Chart::Scale::Octaves,
                .whyEmpty = "No weights are selected."};
    constexpr std::array colours{blue, sky, green, orange, red, purple};
    for (size_t i = 0; i < formats.size(); ++i) {
        Series series{toQt(blockFormats.at(i).name), Kind::Line, colours[chart.series.size() % colours.size()]};
        for (const auto& [size, sums] : formats[i].byBlockSize) {
            series.x << static_cast<double>(size);
            series.y << sums.sqnrDb();
        }
        if (!series.x.isEmpty()) chart.series << series;
    }
    return chart;
}

} // namespace quantscope
