#include "widgets/views/report_view.h"

#include <QLineEdit>
#include <QPushButton>
#include <QShortcut>
#include <QTabWidget>
#include <QVBoxLayout>
#include <algorithm>

#include "widgets/layout.h"
#include "widgets/plots/chart_view.h"
#include "widgets/plots/model_charts.h"
#include "widgets/views/findings_view.h"
#include "widgets/views/graph_view.h"
#include "widgets/views/layer_table.h"
#include "widgets/views/layer_view.h"
#include "widgets/views/summary_view.h"

namespace quantscope {

ReportView::ReportView(QWidget* parent)
    : QWidget(parent),
      m_summary(new SummaryView),
      m_lists(new QTabWidget),
      m_table(new LayerTable),
      m_graph(new GraphView),
      m_findings(new FindingsView),
      m_plots(new QTabWidget),
      m_measure(new QPushButton(tr("Measure"))),
      m_layer(new LayerView) {
    QSplitter* top = split("lists", Qt::Horizontal, {{createLists(), 11}, {createPlots(), 9}});
    auto* layout = new QVBoxLayout(this);
    layout->setContentsMargins({});
    layout->addWidget(m_summary);
    layout->addWidget(split("report", Qt::Vertical, {{top, 7}, {m_layer, 5}}), 1);

    connect(m_table, &LayerTable::layerSelected, this, qOverload<int>(&ReportView::selectLayer));
    connect(m_graph, &GraphView::layerSelected, this, qOverload<int>(&ReportView::selectLayer));
    connect(m_findings, &FindingsView::layerRequested, this, qOverload<const std::string&>(&ReportView::selectLayer));
    connect(m_summary, &SummaryView::layerRequested, this, qOverload<const std::string&>(&ReportView::selectLayer));
    connect(m_findings, &FindingsView::ruleRequested, this, &ReportView::ruleRequested);
    connect(m_summary, &SummaryView::ruleRequested, this, &ReportView::ruleRequested);
    connect(m_layer, &LayerView::ruleRequested, this, &ReportView::ruleRequested);
}

QWidget* ReportView::createLists() {
    auto* filter = new QLineEdit;
    filter->setPlaceholderText(tr("Filter by name"));
    filter->setAccessibleName(tr("Filter layers by name"));
    filter->setClearButtonEnabled(true);
    connect(filter, &QLineEdit::textChanged, m_table, &LayerTable::setFilter);
    connect(filter, &QLineEdit::textChanged, this, [this] { m_lists->setCurrentWidget(m_table); });
    connect(new QShortcut(QKeySequence::Find, this), &QShortcut::activated, filter, qOverload<>(&QWidget::setFocus));
    m_lists->setObjectName("lists");
    m_lists->addTab(m_table, tr("&Layers"));
    m_lists->addTab(m_graph, tr("&Graph"));
    m_lists->addTab(m_findings, {});
    m_lists->setCornerWidget(filter);
    return m_lists;
}

QWidget* ReportView::createPlots() {
    m_plots->setObjectName("plots");
    for (const auto& [name, title] : {std::pair{"errors", tr("Error")},
                                      {"saturation", tr("Saturation")},
                                      {"sensitivity", tr("Sensitivity")},
                                      {"bits", tr("Bits")},
                                      {"mixes", tr("Mixes")}}) {
        m_plots->addTab(m_charts[name] = new ChartView(name), title);
        connect(m_charts[name], &ChartView::layerClicked, this, qOverload<int>(&ReportView::selectLayer));
    }
    m_measure->setObjectName("measure");
    m_measure->setToolTip(tr("Run the model with each layer quantized alone"));
    m_plots->setCornerWidget(m_measure);
    m_measure->hide();
    connect(m_measure, &QPushButton::clicked, this, &ReportView::sensitivityRequested);
    connect(m_plots, &QTabWidget::currentChanged, this,
            [this] { m_measure->setVisible(m_plots->currentWidget() == m_charts["sensitivity"]); });
    return m_plots;
}

void ReportView::display(std::shared_ptr<const Report> report, const std::shared_ptr<const Report>& pinned) {
    const std::string previous =
        m_selected >= 0 && report->model == m_report->model ? m_report->layers[m_selected].name : "";
    if (!report->mixes.empty() && m_report->mixes.empty()) m_plots->setCurrentWidget(m_charts["mixes"]);
    m_report = std::move(report);
    m_selected = -1;
    m_summary->display(*m_report, pinned.get());
    m_table->display(m_report);
    m_graph->display(m_report);
    m_findings->display(m_report);
    m_lists->setTabText(m_lists->indexOf(m_findings), tr("F&indings (%1)").arg(m_report->findings.size()));
    m_measure->setEnabled(m_report->samples > 0);
    m_charts["errors"]->display(errorByLayer(*m_report, pinned.get()));
    m_charts["saturation"]->display(saturationByLayer(*m_report));
    m_charts["sensitivity"]->display(sensitivityByLayer(*m_report));
    m_charts["bits"]->display(bitsByLayer(*m_report));
    m_charts["mixes"]->display(qualityBySize(*m_report));

    // A layer with weights fills every plot, so it makes the better start.
    std::vector<const LayerComparison*> worst = m_report->worstLayers(m_report->layers.size());
    std::ranges::stable_partition(worst, [](const LayerComparison* layer) { return layer->weights.count > 0; });
    selectLayer(previous);
    if (m_selected < 0 && !worst.empty()) selectLayer(worst[0]->name);
    if (m_selected < 0) m_layer->display(m_report, -1);
}

void ReportView::selectLayer(const std::string& name) {
    const auto found = std::ranges::find(m_report->layers, name, &LayerComparison::name);
    if (found != m_report->layers.end()) selectLayer(static_cast<int>(found - m_report->layers.begin()));
}

void ReportView::selectLayer(int index) {
    if (index < 0 || index == m_selected) return;
    m_selected = index;
    m_table->selectLayer(index);
    m_graph->selectLayer(index);
    for (const auto& [name, chart] : m_charts) chart->markLayer(index);
    m_layer->display(m_report, index);
    emit layerSelected(m_report->layers[index].name);
}

void ReportView::showEstimate(double beforeDb, double afterDb) {
    m_layer->showEstimate(beforeDb, afterDb);
}

} // namespace quantscope
