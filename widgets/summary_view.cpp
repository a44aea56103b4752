#include "widgets/summary_view.h"

#include <QFrame>
#include <QVBoxLayout>
#include <algorithm>

#include "widgets/text.h"

namespace quantscope {

SummaryView::SummaryView(QWidget* parent) : QWidget(parent) {
    setLayout(new QHBoxLayout);
    layout()->setContentsMargins({});
}

void SummaryView::display(const Report& report) {
    qDeleteAll(findChildren<QFrame*>(Qt::FindDirectChildrenOnly));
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
        addCard(isOutput && outputs.size() > 1 ? tr("Worst of %1 outputs").arg(outputs.size()) : toQt(line.label),
                toQt(line.figure), toQt(line.detail));
        if (isOutput) layout()->itemAt(layout()->count() - 1)->widget()->setToolTip(plainToolTip(outputs.join('\n')));
    }
}

void SummaryView::addCard(const QString& caption, const QString& figure, const QString& detail) {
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
    layout()->addWidget(card);
}

} // namespace quantscope
