#include "widgets/views/formats_view.h"

#include <QPushButton>
#include <QTabWidget>
#include <QVBoxLayout>
#include <numeric>

#include "widgets/layout.h"
#include "widgets/plots/chart_view.h"
#include "widgets/plots/heat_map.h"
#include "widgets/plots/layer_charts.h"
#include "widgets/text.h"
#include "widgets/views/block_inspector.h"

namespace quantscope {

FormatsView::FormatsView(QWidget* parent)
    : QWidget(parent),
      m_errors(new HeatMap("formatErrors")),
      m_exponents(new HeatMap("exponents")),
      m_bySize(new ChartView("bySize")),
      m_amax(new ChartView),
      m_e8m0(new ChartView),
      m_inspector(new BlockInspector),
      m_use(new QPushButton) {
    auto* maps = new QTabWidget;
    maps->addTab(m_errors, tr("SQNR in dB, by format"));
    maps->addTab(m_exponents, tr("% of blocks, by E8M0 code"));
    maps->setCornerWidget(m_use);
    m_use->setObjectName("useFormat");
    auto* layout = new QVBoxLayout(this);
    layout->setContentsMargins({});
    QSplitter* plots = split("formatPlots", Qt::Horizontal, {{m_bySize, 4}, {m_amax, 3}, {m_e8m0, 3}});
    layout->addWidget(split("formats", Qt::Vertical,
                            {{split("formatMaps", Qt::Horizontal, {{maps, 7}, {m_inspector, 3}}), 9}, {plots, 5}}));

    connect(m_errors->selectionModel(), &QItemSelectionModel::currentChanged, this, &FormatsView::showCell);
    connect(m_exponents->selectionModel(), &QItemSelectionModel::currentRowChanged, this,
            [this](const QModelIndex& current) {
                if (current.isValid())
                    m_errors->setCurrentIndex(m_errors->currentIndex().siblingAtRow(current.row() + 1));
            });
    connect(m_use, &QPushButton::clicked, this, &FormatsView::useCell);
    display(nullptr);
}

void FormatsView::display(std::shared_ptr<const Survey> survey) {
    if (survey ? survey == m_survey : m_survey && m_survey->report.layers.empty()) return;
    m_survey = survey ? std::move(survey) : std::make_shared<Survey>();
    m_totals = m_survey->report.formatTotals();
    showErrors();
    showExponents();
    const std::string chosen = m_chosen;
    const QSignalBlocker quiet(this);
    m_errors->setCurrentIndex(m_errors->model()->index(1, static_cast<int>(WeightFormat::Int4)));
    selectLayer(chosen);
    showCell();
}

void FormatsView::selectLayer(const std::string& name) {
    m_chosen = name;
    const std::vector<LayerComparison>& layers = m_survey->report.layers;
    const auto found = std::ranges::find(layers, name, &LayerComparison::name);
    if (found != layers.end())
        m_errors->setCurrentIndex(m_errors->currentIndex().siblingAtRow(static_cast<int>(found - layers.begin()) + 1));
}

// The first row is the whole model.
void FormatsView::showErrors() {
    QStringList rows{tr("All weights")};
    for (const LayerComparison& layer : m_survey->report.layers) rows << toQt(layer.name);
    QStringList columns;
    for (size_t i = 0; i < m_totals.size(); ++i)
        columns << tr("%1\n%2 bits").arg(toQt(blockFormats.at(i).name)).arg(m_totals[i].bitsPerWeight, 0, 'f', 1);
    m_errors->display(rows, columns, [survey = m_survey, totals = m_totals](int row, int column) -> HeatMap::Cell {
        const std::vector<FormatFigures>& formats = row == 0 ? totals : survey->report.layers[row - 1].formats;
        if (formats.empty()) return {"-", tr("Its weights hold NaN or infinity.")};
        const FormatFigures& figures = formats[column];
        return {QString::number(figures.error.sqnrDb(), 'f', 1),
                tr("%1 bits for each weight\n%2 of %3 weights clipped\n%4 flushed to zero")
                    .arg(figures.bitsPerWeight, 0, 'f', 2)
                    .arg(figures.clipped)
                    .arg(figures.error.count)
                    .arg(figures.flushed),
                std::max((45 - figures.error.sqnrDb()) / 32, 0.0)};
    });
}

void FormatsView::showExponents() {
    QStringList rows;
    BlockHistogram all;
    for (const LayerComparison& layer : m_survey->report.layers) {
        rows << toQt(layer.name);
        all.merge(layer.weightBlocks.reference);
    }
    QStringList codes;
    for (const auto& [code, count] : all.e8m0Counts()) codes << QString::number(code);
    m_exponents->display(rows, codes, [survey = m_survey, codes](int row, int column) -> HeatMap::Cell {
        const std::map<int, uint64_t>& counts = survey->report.layers[row].weightBlocks.reference.e8m0Counts();
        const auto found = counts.find(codes[column].toInt());
        if (found == counts.end()) return {};
        const double blocks = std::accumulate(counts.begin(), counts.end(), 0.0, [](double sum, const auto& entry) {
            return sum + static_cast<double>(entry.second);
        });
        const double share = static_cast<double>(found->second) / blocks;
        return {share < 0.005 ? "<1" : QString::number(100 * share, 'f', 0),
                tr("%1 blocks have the MXFP8 scale 2^%2").arg(found->second).arg(found->first - 127), share};
    });
}

void FormatsView::showCell() {
    const QModelIndex cell = m_errors->currentIndex();
    LayerComparison whole{.formats = m_totals};
    for (size_t i = 0; cell.row() == 0 && i < m_survey->report.layers.size(); ++i)
        whole.weightBlocks.merge(m_survey->report.layers[i].weightBlocks);
    const LayerComparison& layer = cell.row() > 0 ? m_survey->report.layers[cell.row() - 1] : whole;
    m_bySize->display(errorByBlockSize(layer.formats));
    m_amax->display(amaxHistogram(layer, Operand::Weights));
    m_e8m0->display(e8m0Histogram(layer, Operand::Weights));

    const BlockFormat& format = blockFormats.at(std::max(cell.column(), 0));
    m_use->setEnabled(cell.isValid());
    m_use->setText(
        (cell.row() > 0 ? tr("&Use %1 for this layer") : tr("&Use %1 for all layers")).arg(toQt(format.name)));
    if (cell.row() <= 0) return m_inspector->display({});
    emit layerSelected(m_chosen = layer.name);
    m_inspector->display([survey = m_survey, &layer, &format](int64_t row, int64_t block) {
        return inspectBlock(survey->model, layer, surveyedSpec(format, survey->recipe), row, block);
    });
}

void FormatsView::useCell() {
    const QModelIndex cell = m_errors->currentIndex();
    const BlockSpec spec = surveyedSpec(blockFormats.at(cell.column()), m_survey->recipe);
    LayerRule rule{cell.row() > 0 ? m_survey->report.layers[cell.row() - 1].name : "*",
                   {{"weights", std::string(spec.format->name)}}};
    if (spec.blockSize != spec.format->usualBlockSize) rule.settings["block-size"] = std::to_string(spec.blockSize);
    emit ruleRequested(rule);
}

} // namespace quantscope
