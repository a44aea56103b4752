#include "widgets/views/summary_view.h"

#include <QFrame>
#include <QPushButton>
#include <QVBoxLayout>
#include <algorithm>

#include "widgets/text.h"

namespace quantscope {

SummaryView::SummaryView(QWidget* parent)
    : QWidget(parent),
      m_cards(new QHBoxLayout),
      m_strip(new QWidget),
      m_message(plainLabel({})),
      m_show(new QPushButton(tr("Show the layer"))),
      m_apply(new QPushButton(tr("Apply the fix"))) {
    m_message->setWordWrap(true);
    m_apply->setObjectName("apply");
    auto* strip = new QHBoxLayout(m_strip);
    strip->setContentsMargins(4, 0, 0, 0);
    strip->addWidget(m_message, 1);
    strip->addWidget(m_show);
    strip->addWidget(m_apply);
    auto* column = new QVBoxLayout(this);
    column->setContentsMargins({});
    column->addLayout(m_cards);
    column->addWidget(m_strip);
    connect(m_show, &QPushButton::clicked, this, [this] { emit layerRequested(m_finding.layer); });
    connect(m_apply, &QPushButton::clicked, this,
            [this] { emit ruleRequested(m_finding.change.value_or(LayerRule())); });
}

void SummaryView::showFinding(const Report& report) {
    m_strip->setVisible(!report.findings.empty());
    if (report.findings.empty()) return;
    m_finding = report.findings[0];
    m_message->setText(
        toQt((m_finding.layer.empty() ? "" : m_finding.layer + ": ") + m_finding.message + " " + m_finding.fix));
    m_show->setVisible(!m_finding.layer.empty());
    m_apply->setVisible(m_finding.change.has_value());
}

void SummaryView::display(const Report& report, const Report* pinned) {
    qDeleteAll(findChildren<QFrame*>(Qt::FindDirectChildrenOnly));
    showFinding(report);
    const Headline verdict = verdictOf(report);
    addCard(toQt(verdict.label), toQt(verdict.figure), toQt(verdict.detail));
    const std::vector<Headline> before = pinned != nullptr ? summaryOf(*pinned) : std::vector<Headline>();
    const std::vector<Headline> headlines = summaryOf(report);
    // A detector has a dozen outputs; the worst stands for them all.
    QStringList outputs;
    for (const Headline& line : headlines) {
        if (line.label.starts_with("Output ")) outputs << toQt(line.label + ": " + line.figure + ", " + line.detail);
    }
    const OutputComparison* worst = report.worstOutput();
    const std::string kept = "Output " + (worst != nullptr         ? worst->name
                                          : report.outputs.empty() ? ""
                                                                   : report.outputs[0].name);
    for (const Headline& line : headlines) {
        const bool isOutput = line.label.starts_with("Output ");
        if (isOutput && line.label != kept) continue;
        const auto earlier = std::ranges::find(before, line.label, &Headline::label);
        QWidget* card =
            addCard(isOutput && outputs.size() > 1 ? tr("Worst of %1 outputs").arg(outputs.size()) : toQt(line.label),
                    toQt(line.figure),
                    earlier != before.end() ? tr("pinned: %1").arg(toQt(earlier->figure)) : toQt(line.detail));
        if (isOutput) card->setToolTip(plainToolTip(outputs.join('\n')));
    }
}

QWidget* SummaryView::addCard(const QString& caption, const QString& figure, const QString& detail) {
    auto* card = new QFrame;
    card->setFrameShape(QFrame::StyledPanel);
    card->setBackgroundRole(QPalette::Base);
    card->setAutoFillBackground(true);
    card->setToolTip(plainToolTip(detail));
    auto* column = new QVBoxLayout(card);
    column->setContentsMargins(10, 4, 10, 4);
    column->setSpacing(0);
    const auto addLine = [&](const QString& text, double size, bool isBold) {
        QLabel* label = plainLabel(text);
        QFont sized = font();
        sized.setPointSizeF(sized.pointSizeF() * size);
        sized.setBold(isBold);
        label->setFont(sized);
        label->setSizePolicy(QSizePolicy::Ignored, QSizePolicy::Preferred);
        column->addWidget(label);
    };
    addLine(caption, 1, false);
    addLine(figure, 1.5, true);
    addLine(detail, 0.9, false);
    m_cards->addWidget(card, std::max(card->fontMetrics().horizontalAdvance(detail.left(44)),
                                      card->fontMetrics().horizontalAdvance(caption.left(36))) +
                                 60);
    return card;
}

} // namespace quantscope
