// The report for people, spreadsheets and CI servers.

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "core/base/text.h"
#include "core/report/columns.h"
#include "core/report/limits.h"
#include "core/report/report.h"

namespace quantscope {
namespace {

/// A spreadsheet would run a cell that starts like a formula, so such a name gets an apostrophe.
std::string csvCell(const std::string& text) {
    std::string cell = text.find_first_of("=+-@\t\r") == 0 ? "'" : "";
    for (const char letter : text) cell += letter == '"' ? "\"\"" : std::string(1, letter);
    return text.find_first_of("\",\r\n") == std::string::npos ? cell : '"' + cell + '"';
}

std::string xmlText(const std::string& text) {
    std::string escaped;
    for (const char letter : printable(text)) {
        escaped += std::string_view("<>&\"'").find(letter) != std::string_view::npos ? fmt::format("&#{};", int{letter})
                                                                                     : std::string(1, letter);
    }
    return escaped;
}

Headline saturationHeadline(const Report& report) {
    const std::string label = "Pair saturation on " + (report.targetClamps ? report.target : "ort-avx2");
    if (report.riskyPairs() == 0 && report.saturatedPairs() == 0) {
        const auto isUnproven = [](const LayerComparison& layer) { return layer.saturatedPairs && !layer.riskyPairs; };
        return {
            label, "none",
            std::ranges::any_of(report.layers, isUnproven) ? "on this data" : "no weight pair can clamp, on any input"};
    }
    return {label, report.samples == 0 ? "possible" : fmt::format("{} sums", report.saturatedPairs()),
            fmt::format("{} weight pairs can clamp", report.riskyPairs())};
}

std::string layerTable(const Report& report) {
    std::vector<std::vector<std::string>> rows{{"Layer", "Op"}};
    for (const LayerComparison& layer : report.layers) rows.push_back({layer.name, layer.op});
    for (const Column& column : layerColumns()) {
        if (!column.isHeadline || !column.appliesTo(report)) continue;
        rows[0].push_back(column.title);
        for (size_t i = 0; i < report.layers.size(); ++i)
            rows[i + 1].push_back(column.value(report.layers[i]) ? column.text(report.layers[i]) : "-");
    }
    return alignedTable(rows, 2);
}

std::string sensitivityRanking(const Report& report) {
    constexpr size_t shown = 8;
    std::vector<std::string> worst;
    for (const LayerComparison* layer : report.mostSensitive(shown))
        worst.push_back(
            fmt::format("{} ({:.1f} dB)", printable(layer->name), qualityOf(layer->sensitivity.whole).value_or(0)));
    return worst.empty() ? "" : fmt::format("Most sensitive: {}.\n\n", fmt::join(worst, ", "));
}

std::string mixTable(const Report& report) {
    std::vector<std::vector<std::string>> rows{{"Mix tried", "SQNR dB", "In integers", "Meets the goal"}};
    for (const MixPoint& mix : report.mixes)
        rows.push_back({describeBytes(mix.bytes), fmt::format("{:.1f}", mix.sqnrDb),
                        fmt::format("{:.0f}%", 100 * mix.integerShare), mix.meetsGoal ? "yes" : "no"});
    return report.mixes.empty() ? "" : alignedTable(rows, 0) + "\n";
}

std::string formatTable(const Report& report) {
    const std::vector<FormatFigures> whole = report.formatTotals();
    std::vector<std::vector<std::string>> rows{{"SQNR in dB"}};
    for (const BlockFormat& format : blockFormats) rows[0].emplace_back(format.name);
    const auto addRow = [&](const std::string& label, const std::vector<FormatFigures>& formats, const auto& text) {
        std::ranges::transform(formats, std::back_inserter(rows.emplace_back(1, label)), text);
    };
    const auto sqnr = [](const FormatFigures& figures) { return fmt::format("{:.1f}", figures.error.sqnrDb()); };
    const auto percent = [](const FormatFigures& figures, uint64_t count) {
        return fmt::format("{:.2f}", 100.0 * static_cast<double>(count) / static_cast<double>(figures.error.count));
    };
    for (const LayerComparison& layer : report.layers) addRow(layer.name, layer.formats, sqnr);
    rows.emplace_back();
    addRow("All weights", whole, sqnr);
    addRow("Bits per weight", whole,
           [](const FormatFigures& figures) { return fmt::format("{:.2f}", figures.bitsPerWeight); });
    addRow("Clipped %", whole, [&](const FormatFigures& figures) { return percent(figures, figures.clipped); });
    addRow("Flushed to zero %", whole, [&](const FormatFigures& figures) { return percent(figures, figures.flushed); });
    for (const int64_t size : surveyedBlockSizes) {
        addRow(fmt::format("In blocks of {}", size), whole, [&](const FormatFigures& figures) {
            return figures.byBlockSize.contains(size) ? sqnr({figures.byBlockSize.at(size)}) : "-";
        });
    }
    return alignedTable(rows, 1);
}

std::string formatsCsv(const Report& report) {
    std::string csv = "name,op,format,sqnr_db,bits_per_weight,clipped,flushed_to_zero\n";
    for (const LayerComparison& layer : report.layers) {
        for (size_t i = 0; i < layer.formats.size(); ++i) {
            const FormatFigures& figures = layer.formats[i];
            csv += fmt::format("{},{},{},{},{},{},{}\n", csvCell(layer.name), layer.op, blockFormats.at(i).name,
                               figures.error.sqnrDb(), figures.bitsPerWeight, figures.clipped, figures.flushed);
        }
    }
    return csv;
}

} // namespace

std::string describe(Severity severity) {
    return std::array{"error", "warning", "note"}.at(static_cast<size_t>(severity));
}

bool Report::passed() const {
    return std::ranges::all_of(verdicts, &Verdict::passed);
}

std::string describeBytes(uint64_t bytes) {
    const auto size = static_cast<double>(bytes);
    return size < 1e6   ? fmt::format("{:.1f} kB", size / 1e3)
           : size < 1e9 ? fmt::format("{:.1f} MB", size / 1e6)
                        : fmt::format("{:.2f} GB", size / 1e9);
}

std::string titleOf(const Report& report) {
    if (report.isSurvey()) return report.model + ", each weight format with plain rounding";
    return fmt::format("{}{}, target {}, {} samples",
                       report.quantizedModel.empty() ? "" : report.quantizedModel + " against ", report.model,
                       report.target, report.samples);
}

Scheme Report::schemeOf(const LayerComparison& layer) const {
    return recipe ? recipe->schemeFor(layer.name) : Scheme();
}

Headline verdictOf(const Report& report) {
    const auto count = [&](Severity severity) {
        return std::ranges::count(report.findings, severity, &Finding::severity);
    };
    if (report.samples == 0)
        return {"Verdict", count(Severity::Error) > 0 ? "Faulty" : "Needs data", "only weights are measured"};
    const std::vector<Verdict> verdicts = report.verdicts.empty() ? judge(report, {}) : report.verdicts;
    const auto failed = std::ranges::find(verdicts, false, &Verdict::passed);
    if (failed != verdicts.end()) return {"Verdict", "Fails", "the limit " + failed->limit};
    const auto serious = count(Severity::Error) + count(Severity::Warning);
    return {"Verdict", "Passes",
            serious > 0               ? fmt::format("with {} to look at", serious)
            : report.verdicts.empty() ? "the default limits"
                                      : "every limit"};
}

std::vector<Headline> summaryOf(const Report& report) {
    std::vector<Headline> lines;
    for (const OutputComparison& output : report.outputs) {
        if (const std::optional<double> agreement = output.agreement()) {
            lines.push_back({"Output " + output.name, fmt::format("{:.1f}% agree", 100 * *agreement),
                             output.isFloat ? "samples where its length is the same" : "of its values"});
        } else if (output.error.count > 0) {
            lines.push_back(
                {"Output " + output.name, fmt::format("{:.1f} dB SQNR", output.error.sqnrDb()),
                 fmt::format("cosine {:.5f}, largest error {:.3g}", output.error.cosine(), output.error.largestError)});
        }
    }
    if (const Classification& top1 = report.top1; top1.labelled > 0) {
        lines.push_back({"Top-1", fmt::format("{:.1f}%", top1.percent(top1.quantizedCorrect)),
                         fmt::format("float {:.1f}%; {} of {} change class", top1.percent(top1.referenceCorrect),
                                     top1.changed, top1.labelled)});
    }
    if (const Perplexity& loss = report.perplexity; loss.tokens > 0) {
        lines.push_back({"Perplexity", fmt::format("{:.2f}", loss.of(loss.quantizedLoss)),
                         fmt::format("float {:.2f}, on {} tokens", loss.of(loss.referenceLoss), loss.tokens)});
    }
    lines.push_back({"Size", describeBytes(report.quantizedBytes),
                     report.modelBytes == report.quantizedBytes ? "" : "from " + describeBytes(report.modelBytes)});
    if (const std::optional<double> share = report.integerShare())
        lines.push_back({"In integers", fmt::format("{:.1f}%", 100 * *share), "of multiply-accumulates"});
    if (std::ranges::any_of(report.layers, &LayerComparison::runsInIntegers))
        lines.push_back(saturationHeadline(report));
    return lines;
}

std::string toText(const Report& report) {
    std::string text = printable(titleOf(report)) + "\n\n";
    if (!report.layers.empty()) text += (report.isSurvey() ? formatTable(report) : layerTable(report)) + "\n";
    text += sensitivityRanking(report) + mixTable(report);

    std::vector<std::vector<std::string>> summary;
    for (const auto& [label, figure, detail] : summaryOf(report)) summary.push_back({label, figure, detail});
    text += alignedTable(summary, 3);
    if (!report.notes.empty()) text += "\n";
    for (const std::string& note : report.notes) text += printable(note) + "\n";
    if (!report.findings.empty()) text += "\n";
    for (const Finding& finding : report.findings) {
        text += printable(fmt::format("{}: {}{}", describe(finding.severity),
                                      finding.layer.empty() ? "" : finding.layer + ": ", finding.message)) +
                "\n";
        if (!finding.fix.empty()) text += "  fix: " + printable(finding.fix) + "\n";
    }
    if (!report.verdicts.empty()) text += "\n";
    for (const Verdict& verdict : report.verdicts)
        text += fmt::format("{} {}: {}\n", verdict.passed ? "PASS" : "FAIL", verdict.limit, printable(verdict.message));
    return text;
}

std::string toCsv(const Report& report) {
    if (report.isSurvey()) return formatsCsv(report);
    std::string csv = "name,op";
    for (const Column& column : layerColumns()) csv += "," + column.key;
    for (const LayerComparison& layer : report.layers) {
        csv += "\n" + csvCell(layer.name) + "," + csvCell(layer.op);
        for (const Column& column : layerColumns()) {
            const std::optional<double> value = column.value(layer);
            csv += value ? fmt::format(",{}", *value) : ",";
        }
    }
    return csv + "\n";
}

std::string toJunit(const Report& report) {
    const auto failures = std::ranges::count(report.verdicts, false, &Verdict::passed);
    const std::string subject = xmlText(report.quantizedModel.empty() ? report.model : report.quantizedModel);
    std::string xml = fmt::format(
        "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites>\n  <testsuite name=\"{}\" tests=\"{}\" "
        "failures=\"{}\" errors=\"0\">\n",
        subject, report.verdicts.size(), failures);
    for (const Verdict& verdict : report.verdicts) {
        xml += fmt::format("    <testcase classname=\"quantscope\" name=\"{}\">", xmlText(verdict.limit));
        const std::string message = xmlText(verdict.message);
        xml +=
            (verdict.passed ? "<system-out>" + message + "</system-out>" : "<failure message=\"" + message + "\"/>") +
            "</testcase>\n";
    }
    return xml + "  </testsuite>\n</testsuites>\n";
}

} // namespace quantscope
