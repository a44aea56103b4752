#include "widgets/plots/layer_charts.h"

#include <algorithm>
#include <numeric>

#include "core/formats/block_format.h"
#include "widgets/colours.h"
#include "widgets/text.h"

namespace quantscope {
namespace {

using Kind = Series::Kind;
using namespace colours;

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

template <class T>
Series overChannels(Series series, const std::vector<T>& values) {
    for (size_t channel = 0; channel < values.size(); ++channel) {
        if (!std::isfinite(static_cast<double>(values[channel]))) continue;
        series.x << static_cast<double>(channel);
        series.y << static_cast<double>(values[channel]);
    }
    return series;
}

Chart byChannel(const QString& title, const QString& yTitle, const QVector<Series>& series, const QString& whyEmpty) {
    return {.title = title,
            .xTitle = "output channel",
            .yTitle = yTitle,
            .xScale = Chart::Scale::Whole,
            .series = series,
            .whyEmpty = whyEmpty};
}

} // namespace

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

Chart errorHistogram(const LayerComparison& layer, Operand operand) {
    const bool weights = operand == Operand::Weights;
    Chart chart = layerChart(layer, operand, weights ? "Weight error" : "Local error of the output");
    chart.xTitle = "quantized less float";
    chart.yTitle = "% of values";
    chart.yScale = Chart::Scale::Logarithmic;
    chart.series = {histogram(binsOf(weights ? layer.weightErrors : layer.activity.localErrors), false, percent)};
    chart.series[0].name = "error";
    if (!weights && !layer.activity.inputs.empty()) chart.whyEmpty = "This layer has no local error.";
    return chart;
}

Chart worstSamples(const LayerComparison& layer) {
    Chart chart{"Worst samples at this layer", "sample", "cumulative SQNR (dB)", Chart::Scale::Whole};
    Series& series = chart.series.emplace_back(Series{"the lowest", Kind::Points, red});
    for (const auto& [name, sqnrDb] : layer.activity.worstSamples) {
        chart.ticks << toQt(name);
        series.x << static_cast<double>(chart.ticks.size());
        series.y << sqnrDb;
    }
    chart.whyEmpty = "No sample ran through this layer.";
    return chart;
}

Chart rangeByChannel(const LayerComparison& layer) {
    return byChannel("Range by channel", "largest magnitude",
                     {overChannels({"float output", Kind::Bars, sky}, layer.activity.channelAmax)},
                     layer.activity.inputs.empty() ? "No sample ran through this layer."
                                                   : "Only layers with weights are\nmeasured by channel.");
}

Chart errorByChannel(const LayerComparison& layer) {
    std::vector<double> local(layer.activity.channelSignal.size());
    std::ranges::transform(layer.activity.channelSignal, layer.activity.channelNoise, local.begin(),
                           [](double signal, double noise) { return 10 * std::log10(signal / noise); });
    return byChannel("Error by channel", "SQNR (dB)",
                     {overChannels({"weight", Kind::Points, green}, layer.weightSqnrByChannel),
                      overChannels({"local", Kind::Points, blue}, local)},
                     "This layer has no error by channel.");
}

Chart saturationByChannel(const LayerComparison& layer) {
    const std::vector<uint64_t> counts = layer.saturatedPairs > 0 ? layer.saturatedByChannel : std::vector<uint64_t>();
    return byChannel("Saturation by channel", "count", {overChannels({"saturated pairs", Kind::Bars, purple}, counts)},
                     "No pair saturates in this layer.");
}

Chart errorByBlockSize(const std::vector<FormatFigures>& formats) {
    Chart chart{.title = "Error by block size",
                .xTitle = "weights in a block",
                .yTitle = "SQNR (dB)",
                .xScale = Chart::Scale::Octaves,
                .whyEmpty = "No weights are selected."};
    constexpr std::array palette{blue, sky, green, orange, red, purple};
    for (size_t i = 0; i < formats.size(); ++i) {
        Series series{toQt(blockFormats.at(i).name), Kind::Line, palette[chart.series.size() % palette.size()]};
        for (const auto& [size, sums] : formats[i].byBlockSize) {
            series.x << static_cast<double>(size);
            series.y << sums.sqnrDb();
        }
        if (!series.x.isEmpty()) chart.series << series;
    }
    return chart;
}

} // namespace quantscope
