#pragma once

#include <QWidget>

#include "core/report/report.h"

class QHBoxLayout;
class QLabel;
class QPushButton;

namespace quantscope {

/// The verdict and the headline figures in a row of cards, and under them the first finding.
class SummaryView : public QWidget {
    Q_OBJECT

public:
    explicit SummaryView(QWidget* parent = nullptr);

    /// `pinned` may be null.
    void display(const Report& report, const Report* pinned);

signals:
    void layerRequested(const std::string& name);
    void ruleRequested(const quantscope::LayerRule& rule);

private:
    QWidget* addCard(const QString& caption, const QString& figure, const QString& detail);
    void showFinding(const Report& report);

    QHBoxLayout* m_cards;
    QWidget* m_strip;
    QLabel* m_message;
    QPushButton* m_show;
    QPushButton* m_apply;
    Finding m_finding{};
};

} // namespace quantscope
