#pragma once

#include <QWidget>
#include <memory>

#include "core/report/report.h"

class QPushButton;
class QTabWidget;

namespace quantscope {

class ChartView;
class FindingsView;
class GraphView;
class LayerTable;
class LayerView;
class SummaryView;

/// Every view of a report. One selected layer drives the table, the graph, the marks in the plots, and the histograms.
class ReportView : public QWidget {
    Q_OBJECT

public:
    explicit ReportView(QWidget* parent = nullptr);

    /// Keeps the selected layer if the new report has one of that name, and else selects the worst. `pinned` may be
    /// null.
    void display(std::shared_ptr<const Report> report, const std::shared_ptr<const Report>& pinned = {});

    [[nodiscard]] int selectedLayer() const { return m_selected; }
    void selectLayer(int index);
    void selectLayer(const std::string& name);
    void showEstimate(double beforeDb, double afterDb);

signals:
    void layerSelected(const std::string& name);
    void ruleRequested(const quantscope::LayerRule& rule);
    void sensitivityRequested();

private:
    QWidget* createLists();
    QWidget* createPlots();

    std::shared_ptr<const Report> m_report = std::make_shared<Report>();
    int m_selected = -1;

    SummaryView* m_summary;
    QTabWidget* m_lists;
    LayerTable* m_table;
    GraphView* m_graph;
    FindingsView* m_findings;
    QTabWidget* m_plots;
    QPushButton* m_measure;
    std::map<std::string, ChartView*> m_charts;
    LayerView* m_layer;
};

} // namespace quantscope
