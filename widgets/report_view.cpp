#include "widgets/report_view.h"

#include <QLineEdit>
#include <QPushButton>
#include <QShortcut>
#include <QTabBar>
#include <QTabWidget>
#include <QVBoxLayout>
#include <algorithm>

#include "widgets/chart_view.h"
#include "widgets/findings_view.h"
#include "widgets/layer_table.h"
#include "widgets/layout.h"
#include "widgets/summary_view.h"
#include "widgets/text.h"

namespace quantscope {
namespace {

bool hasWeights(const LayerComparison& layer) {
    return !layer.weightBlocks.reference.e8m0Counts().empty();
}

} // namespace

ReportView::ReportView(QWidget* parent)
    : QWidget(parent),
      m_summary(new SummaryView),
      m_lists(new QTabWidget),
      m_table(new LayerTable),
      m_findings(new FindingsView),
      m_errors(new ChartView("errors")),
      m_saturation(new ChartView("saturation")),
      m_layerName(plainLabel({})),
      m_operand(new QTabBar),
      m_keepFloat(new QPushButton(tr("&Keep in float"))),
      m_details{new ChartView("values"), new ChartView("amax"), new ChartView("e8m0"), new ChartView("channels")} {
    QSplitter* byLayer = split(Qt::Vertical, {{m_errors, 6}, {m_saturation, 5}});
    QSplitter* top = split(Qt::Horizontal, {{createLists(), 11}, {byLayer, 9}});
    auto* layout = new QVBoxLayout(this);
    layout->setContentsMargins({});
    layout->addWidget(m_summary);
    layout->addWidget(split(Qt::Vertical, {{top, 8}, {createDetails(), 5}}), 1);

    connect(m_table, &LayerTable::layerSelected, this, &ReportView::selectLayer);
    connect(m_errors, &ChartView::layerClicked, this, &ReportView::selectLayer);
    connect(m_saturation, &ChartView::layerClicked, this, &ReportView::selectLayer);
    connect(m_findings, &FindingsView::layerRequested, this,
            [this](const std::string& name) { selectLayer(indexOf(name)); });
    connect(m_findings, &FindingsView::ruleRequested, this, &ReportView::ruleRequested);
    connect(m_keepFloat, &QPushButton::clicked, this,
            [this] { emit ruleRequested(keepFloat(m_report->layers[m_selected].name)); });
    connect(m_operand, &QTabBar::currentChanged, this, &ReportView::showLayer);
    m_errors->display({.title = tr("Error by layer"), .whyEmpty = tr("Open a model, or drop one here.")});
    showLayer();
}

QWidget* ReportView::createLists() {
    auto* filter = new QLineEdit;
    filter->setPlaceholderText(tr("Filter by name"));
    filter->setAccessibleName(tr("Filter layers by name"));
    filter->setClearButtonEnabled(true);
    connect(filter, &QLineEdit::textChanged, m_table, &LayerTable::setFilter);
    connect(new QShortcut(QKeySequence::Find, this), &QShortcut::activated, filter, qOverload<>(&QWidget::setFocus));
    m_lists->addTab(m_table, tr("Layers"));
    m_lists->addTab(m_findings, tr("Findings"));
    m_lists->setCornerWidget(filter);
    return m_lists;
}

QWidget* ReportView::createDetails() {
    m_operand->setObjectName("operand");
    m_operand->addTab(tr("&Weights"));
    m_operand->addTab(tr("&Activations"));
    m_operand->setDrawBase(false);
    m_layerName->setObjectName("layerName");
    m_layerName->setSizePolicy(QSizePolicy::Ignored, QSizePolicy::Preferred);
    m_layerName->setIndent(8);
    auto* header = new QHBoxLayout;
    header->addWidget(m_operand);
    header->addWidget(m_layerName, 1);
    header->addWidget(m_keepFloat);

    auto* details = new QWidget;
    auto* layout = new QVBoxLayout(details);
    layout->setContentsMargins({});
    layout->setSpacing(0);
    layout->addLayout(header);
    layout->addWidget(
        split(Qt::Horizontal, {{m_details[0], 1}, {m_details[1], 1}, {m_details[2], 1}, {m_details[3], 1}}), 1);
    return details;
}

int ReportView::indexOf(const std::string& layer) const {
    const auto found = std::ranges::find(m_report->layers, layer, &LayerComparison::name);
    return found == m_report->layers.end() ? -1 : static_cast<int>(found - m_report->layers.begin());
}

void ReportView::display(std::shared_ptr<const Report> report) {
    const std::string previous =
        m_selected >= 0 && report->model == m_report->model ? m_report->layers[m_selected].name : "";
    m_report = std::move(report);
    m_selected = -1;
    m_summary->display(*m_report);
    m_table->display(m_report);
    m_findings->display(m_report);
    m_lists->setTabText(1, tr("Findings (%1)").arg(m_report->findings.size()));
    m_errors->display(errorByLayer(*m_report));
    m_saturation->display(saturationByLayer(*m_report));

    // A layer with weights fills every plot, so it makes the better start.
    std::vector<const LayerComparison*> worst = m_report->worstLayers(m_report->layers.size());
    std::ranges::stable_partition(worst, [](const LayerComparison* layer) { return hasWeights(*layer); });
    selectLayer(indexOf(indexOf(previous) >= 0 || worst.empty() ? previous : worst[0]->name));
    if (m_selected < 0) showLayer();
}

void ReportView::selectLayer(int index) {
    if (index < 0 || index == m_selected) return;
    m_selected = index;
    m_table->selectLayer(index);
    m_errors->markLayer(index);
    m_saturation->markLayer(index);
    if (!hasWeights(m_report->layers[index]) && m_report->samples > 0) m_operand->setCurrentIndex(1);
    showLayer();
}

void ReportView::showLayer() {
    const LayerComparison none;
    const LayerComparison& layer = m_selected >= 0 ? m_report->layers[m_selected] : none;
    QString caption = m_selected >= 0 ? toQt(layer.name + " (" + layer.op + ")") : "";
    if (const std::optional<Affine>& format = layer.activity.output.format) {
        caption += tr(": output scale %1, zero point %2").arg(format->scale, 0, 'g', 4).arg(format->zeroPoint);
    }
    m_layerName->setText(caption);
    m_keepFloat->setEnabled(m_selected >= 0 && m_report->recipe && m_report->quantizedModel.empty());

    const Operand operand = m_operand->currentIndex() == 0 ? Operand::Weights : Operand::Activations;
    std::array charts{valueHistogram(layer, operand), amaxHistogram(layer, operand), e8m0Histogram(layer, operand),
                      saturationByChannel(layer)};
    for (size_t i = 0; i < charts.size(); ++i) {
        if (m_selected < 0) charts[i].whyEmpty = tr("No layer is selected.");
        m_details[i]->display(charts[i]);
    }
    m_details.back()->setVisible(m_report->saturatedPairs() > 0);
}

} // namespace quantscope
