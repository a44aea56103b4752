#include "widgets/report_files.h"

#include "core/report/columns.h"
#include "widgets/plots/chart_view.h"
#include "widgets/plots/layer_charts.h"
#include "widgets/plots/model_charts.h"
#include "widgets/text.h"
#include "widgets/views/findings_view.h"

namespace quantscope {
namespace {

QString escaped(const std::string& text) {
    return toQt(text).toHtmlEscaped();
}

QString picture(const Chart& chart, QSize size) {
    if (chart.isEmpty()) return {};
    ChartView view;
    view.setPalette(QPalette(Qt::white));
    view.display(chart);
    return QString("<img width=%1 alt=\"%2\" src=\"data:image/png;base64,%3\">\n")
        .arg(size.width())
        .arg(chart.title.toHtmlEscaped(), view.rendered("png", size).toBase64());
}

QString layerTable(const Report& report) {
    std::vector<Column> columns = layerColumns();
    std::erase_if(columns, [&](const Column& column) { return !column.isHeadline || !column.appliesTo(report); });
    QString html = "<table><tr><th>Layer<th>Op";
    for (const Column& column : columns) {
        html += "<th class=n title=\"" + escaped(column.meaning) + "\">" + escaped(column.title);
    }
    for (const LayerComparison& layer : report.layers) {
        html += "\n<tr><td>" + escaped(layer.name) + "<td>" + escaped(layer.op);
        for (const Column& column : columns) html += "<td class=n>" + escaped(column.text(layer));
    }
    return html + "</table>\n";
}

QString surveyHtml(const Report& report) {
    QString html = "<h2>SQNR in dB</h2><table><tr><th>Layer";
    for (const BlockFormat& format : blockFormats) html += "<th class=n>" + toQt(format.name);
    LayerComparison whole{.name = "All weights", .formats = report.formatTotals()};
    const auto addRow = [&](const LayerComparison& layer) {
        html += "\n<tr><td>" + escaped(layer.name);
        for (const FormatFigures& figures : layer.formats)
            html += "<td class=n>" + QString::number(figures.error.sqnrDb(), 'f', 1);
    };
    addRow(whole);
    for (const LayerComparison& layer : report.layers) {
        addRow(layer);
        whole.weightBlocks.merge(layer.weightBlocks);
    }
    return html + "</table>" + picture(errorByBlockSize(whole.formats), {1080, 300}) +
           picture(amaxHistogram(whole, Operand::Weights), {535, 240}) +
           picture(e8m0Histogram(whole, Operand::Weights), {535, 240});
}

QString toHtml(const Report& report) {
    const QString title = escaped(titleOf(report));
    QString html = "<!DOCTYPE html>\n<meta charset=utf-8><title>" + title +
                   "</title>\n"
                   "<style>body{font:15px sans-serif;max-width:1100px;margin:2em auto;padding:0 1em}img{max-width:100%}"
                   "td,th{padding:2px "
                   "12px;text-align:left}.n{text-align:right}table{border-collapse:collapse}tr{border-bottom:1px solid "
                   "#ddd}</style>\n"
                   "<h1>Quantscope report</h1><p>" +
                   title + "</p><table>";
    for (const Headline& line : summaryOf(report))
        html += "<tr><th>" + escaped(line.label) + "<td>" + escaped(line.figure) + "<td>" + escaped(line.detail) + "\n";
    html += "</table><h2>Findings</h2>" + findingsHtml(report, false);
    if (report.isSurvey()) return html + surveyHtml(report);
    html += "<h2>Layers</h2>";
    html += picture(errorByLayer(report), {1080, 300}) + picture(saturationByLayer(report), {1080, 240}) +
            picture(sensitivityByLayer(report), {1080, 260}) + picture(qualityBySize(report), {1080, 260}) +
            layerTable(report);

    html += "<h2>The layers with the most error</h2>";
    for (const LayerComparison* layer : report.worstLayers(3)) {
        html += "<h3>" + escaped(layer->name) + "</h3>";
        for (const Operand operand : {Operand::Weights, Operand::Activations}) {
            for (const auto chart : {valueHistogram, amaxHistogram, e8m0Histogram})
                html += picture(chart(*layer, operand), {355, 220});
        }
        for (const Chart& chart :
             {errorHistogram(*layer, Operand::Weights), errorHistogram(*layer, Operand::Activations),
              worstSamples(*layer), rangeByChannel(*layer), errorByChannel(*layer), saturationByChannel(*layer)})
            html += picture(chart, {355, 220});
    }
    return html;
}

} // namespace

std::string renderReport(const Report& report, const std::string& kind) {
    if (kind == "json") return toJson(report);
    if (kind == "csv") return toCsv(report);
    if (kind == "junit") return toJunit(report);
    return toHtml(report).toStdString();
}

} // namespace quantscope
