#pragma once

#include <QWidget>
#include <array>
#include <memory>

#include "core/report/report.h"

class QComboBox;
class QLabel;
class QPushButton;
class QTabBar;

namespace quantscope {

class ChartView;

/// The plots of one layer, and the ways to change it.
class LayerView : public QWidget {
    Q_OBJECT

public:
    explicit LayerView(QWidget* parent = nullptr);

    /// `index` is -1 for no layer.
    void display(std::shared_ptr<const Report> report, int index);
    void showEstimate(double beforeDb, double afterDb);

signals:
    void ruleRequested(const quantscope::LayerRule& rule);

private:
    void showCharts();
    void moveLimit(int end, double value);
    [[nodiscard]] const LayerComparison& layer() const;
    [[nodiscard]] bool canChange() const;

    std::shared_ptr<const Report> m_report = std::make_shared<Report>();
    int m_index = -1;
    QTabBar* m_topic;
    QLabel* m_caption;
    std::map<std::string, QComboBox*> m_formats;
    QPushButton* m_keepFloat;
    std::array<ChartView*, 3> m_charts;
};

} // namespace quantscope
