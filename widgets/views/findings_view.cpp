#include "widgets/views/findings_view.h"

#include <QEvent>

#include "widgets/text.h"

namespace quantscope {

QString findingsHtml(const Report& report, bool withLinks) {
    const auto escaped = [](const std::string& text) { return toQt(text).toHtmlEscaped(); };
    QString html;
    for (const Verdict& verdict : report.verdicts)
        html += QString("<p><b>%1</b> ").arg(verdict.passed ? "PASS" : "FAIL") +
                escaped(verdict.limit + ": " + verdict.message) + "</p>";
    if (report.findings.empty()) html += "<p>Nothing stands out.</p>";
    for (size_t i = 0; i < report.findings.size(); ++i) {
        const Finding& finding = report.findings[i];
        const auto link = [&](const char* scheme, const QString& text) {
            return QString("<a href='%1:%2'>").arg(scheme).arg(i) + text + "</a>";
        };
        html += "<p><b>" + toQt(describe(finding.severity)).toUpper() + "</b> ";
        if (!finding.layer.empty())
            html += (withLinks ? link("layer", escaped(finding.layer)) : escaped(finding.layer)) + ": ";
        html += escaped(finding.message) + "<br><i>" + escaped(finding.fix) + "</i> ";
        html += (withLinks && finding.change ? link("apply", "<b>[Apply]</b>") : "") + "</p>";
    }
    for (const std::string& note : report.notes) html += "<p>" + escaped(note) + "</p>";
    return html;
}

FindingsView::FindingsView(QWidget* parent) : QTextBrowser(parent) {
    setAccessibleName(tr("Findings"));
    setOpenLinks(false);
    connect(this, &QTextBrowser::anchorClicked, this, [this](const QUrl& url) {
        const Finding finding = m_report->findings.at(url.path().toInt());
        if (url.scheme() == "layer") emit layerRequested(finding.layer);
        if (url.scheme() == "apply" && finding.change) emit ruleRequested(*finding.change);
    });
}

void FindingsView::changeEvent(QEvent* event) {
    if (event->type() == QEvent::PaletteChange && m_report)
        display(m_report); // links take their colour when they are set
    QTextBrowser::changeEvent(event);
}

void FindingsView::display(std::shared_ptr<const Report> report) {
    m_report = std::move(report);
    setHtml(findingsHtml(*m_report, true));
}

} // namespace quantscope
