#pragma once

#include <QWidget>

#include "core/analysis/report.h"

namespace quantscope {

/// The headline figures, in a row of cards.
class SummaryView : public QWidget {
    Q_OBJECT

public:
    explicit SummaryView(QWidget* parent = nullptr);
    void display(const Report& report);

private:
    void addCard(const QString& caption, const QString& figure, const QString& detail);
};

} // namespace quantscope
