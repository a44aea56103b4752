#include "widgets/views/layer_view.h"

#include <QComboBox>
#include <QPushButton>
#include <QTabBar>
#include <QVBoxLayout>

#include "widgets/layout.h"
#include "widgets/plots/chart_view.h"
#include "widgets/plots/layer_charts.h"
#include "widgets/text.h"

namespace quantscope {
namespace {

enum Topic : std::uint8_t { OfWeights, OfActivations, OfErrors, OfChannels };

} // namespace

LayerView::LayerView(QWidget* parent)
    : QWidget(parent),
      m_topic(new QTabBar),
      m_caption(plainLabel({})),
      m_keepFloat(new QPushButton(tr("&Keep in float"))),
      m_charts{new ChartView("first"), new ChartView("second"), new ChartView("third")} {
    m_topic->setObjectName("topic");
    m_topic->setAccessibleName(tr("Plots of the selected layer"));
    m_topic->setDrawBase(false);
    for (const QString& title : {tr("&Weights"), tr("&Activations"), tr("Err&ors"), tr("&Channels")})
        m_topic->addTab(title);
    m_caption->setObjectName("layerName");
    m_caption->setSizePolicy(QSizePolicy::Ignored, QSizePolicy::Preferred);
    m_caption->setIndent(8);
    m_keepFloat->setObjectName("keepFloat");
    auto* header = new QHBoxLayout;
    header->setSpacing(4);
    header->addWidget(m_topic);
    header->addWidget(m_caption, 1);
    for (const std::string key : {"weights", "activations"}) {
        QComboBox* box = m_formats[key] = new QComboBox;
        box->setObjectName(toQt("layer-" + key));
        box->setAccessibleName(tr("This layer's %1").arg(toQt(key)));
        box->setToolTip(box->accessibleName());
        for (const std::string& choice : settingNamed(key).choices)
            box->addItem(toQt(key.substr(0, 1)).toUpper() + ": " + toQt(choice), toQt(choice));
        connect(box, &QComboBox::activated, this, [this, key, box] {
            emit ruleRequested({layer().name, {{key, box->currentData().toString().toStdString()}}});
        });
        header->addWidget(box);
    }
    header->addWidget(m_keepFloat);

    auto* layout = new QVBoxLayout(this);
    layout->setContentsMargins({});
    layout->setSpacing(0);
    layout->addLayout(header);
    layout->addWidget(split("layer", Qt::Horizontal, {{m_charts[0], 1}, {m_charts[1], 1}, {m_charts[2], 1}}), 1);
    connect(m_topic, &QTabBar::currentChanged, this, &LayerView::showCharts);
    connect(m_keepFloat, &QPushButton::clicked, this, [this] { emit ruleRequested(keepFloat(layer().name)); });
    connect(m_charts[0], &ChartView::limitMoved, this, &LayerView::moveLimit);
    display(m_report, -1);
}

const LayerComparison& LayerView::layer() const {
    static const LayerComparison none;
    return m_index >= 0 ? m_report->layers[m_index] : none;
}

bool LayerView::canChange() const {
    return m_index >= 0 && m_report->recipe && m_report->quantizedModel.empty() && !m_report->isRepairOnly;
}

void LayerView::display(std::shared_ptr<const Report> report, int index) {
    m_report = std::move(report);
    m_index = index;
    QString caption = index >= 0 ? toQt(layer().name + " (" + layer().op + ")") : "";
    if (const std::optional<Affine>& format = layer().activity.output.format)
        caption += tr(": output scale %1, zero point %2").arg(format->scale, 0, 'g', 4).arg(format->zeroPoint);
    m_caption->setText(caption);
    m_caption->setToolTip(plainToolTip(caption));
    m_keepFloat->setEnabled(canChange());
    for (const auto& [key, box] : m_formats) {
        box->setVisible(canChange());
        box->setEnabled(key != "weights" || layer().weights.count > 0);
        if (canChange()) box->setCurrentIndex(box->findData(toQt(settingNamed(key).get(m_report->schemeOf(layer())))));
    }
    if (index >= 0 && layer().weights.count == 0 && m_report->samples > 0 && m_topic->currentIndex() == OfWeights)
        m_topic->setCurrentIndex(OfActivations);
    showCharts();
}

void LayerView::showCharts() {
    const Operand operand = m_topic->currentIndex() == OfWeights ? Operand::Weights : Operand::Activations;
    std::array<Chart, 3> charts;
    if (m_topic->currentIndex() == OfErrors) {
        charts = {errorHistogram(layer(), Operand::Weights), errorHistogram(layer(), Operand::Activations),
                  worstSamples(layer())};
    } else if (m_topic->currentIndex() == OfChannels) {
        charts = {rangeByChannel(layer()), errorByChannel(layer()), saturationByChannel(layer())};
    } else {
        charts = {valueHistogram(layer(), operand), amaxHistogram(layer(), operand), e8m0Histogram(layer(), operand)};
    }
    charts[0].limitsMove = canChange() && !charts[0].limits.isEmpty();
    if (charts[0].limitsMove) charts[0].title += tr(" (drag a limit to clip)");
    for (size_t i = 0; i < charts.size(); ++i) {
        if (m_index < 0) charts[i].whyEmpty = tr("No layer is selected.");
        m_charts[i]->display(charts[i]);
    }
}

void LayerView::moveLimit(int end, double value) {
    const Scheme scheme = m_report->schemeOf(layer());
    const double share = (end == 0 ? scheme.lowShare : scheme.highShare) * value / m_charts[0]->chart().limits[end];
    emit ruleRequested(
        {layer().name,
         {{end == 0 ? "range-low" : "range-high",
           QString::number(std::clamp(share, leastRangeShare, largestRangeShare), 'g', 3).toStdString()}}});
}

void LayerView::showEstimate(double beforeDb, double afterDb) {
    m_caption->setText(tr("Local SQNR goes from about %1 to %2 dB, untuned, in %3")
                           .arg(beforeDb, 0, 'f', 1)
                           .arg(afterDb, 0, 'f', 1)
                           .arg(toQt(layer().name)));
}

} // namespace quantscope
