#pragma once

#include <QWidget>
#include <array>
#include <memory>

#include "core/analysis/report.h"

class QLabel;
class QPushButton;
class QTabBar;
class QTabWidget;

namespace quantscope {

class ChartView;
class FindingsView;
class LayerTable;
class SummaryView;

/// Every view of a report. One selected layer drives the table, the marks in the plots, and the histograms.
class ReportView : public QWidget {
    Q_OBJECT

public:
    explicit ReportView(QWidget* parent = nullptr);

    /// Keeps the selected layer if the new report has one of that name, and else selects the worst.
    void display(std::shared_ptr<const Report> report);

    [[nodiscard]] int selectedLayer() const { return m_selected; }
    void selectLayer(int index);

signals:
    void ruleRequested(const quantscope::LayerRule& rule);

private:
    QWidget* createLists();
    QWidget* createDetails();
    void showLayer();
    [[nodiscard]] int indexOf(const std::string& layer) const;

    std::shared_ptr<const Report> m_report = std::make_shared<Report>();
    int m_selected = -1;

    SummaryView* m_summary;
    QTabWidget* m_lists;
    LayerTable* m_table;
    FindingsView* m_findings;
    ChartView* m_errors;
    ChartView* m_saturation;
    QLabel* m_layerName;
    QTabBar* m_operand;
    QPushButton* m_keepFloat;
    std::array<ChartView*, 4> m_details;
};

} // namespace quantscope
