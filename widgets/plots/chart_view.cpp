#include "widgets/plots/chart_view.h"

#include <qcustomplot.h>

#include <QBuffer>
#include <QFileDialog>
#include <QMenu>
#include <QMessageBox>
#include <QPdfWriter>
#include <QSvgGenerator>
#include <QToolTip>
#include <QVBoxLayout>
#include <algorithm>
#include <utility>

#include "core/base/files.h"
#include "widgets/text.h"

namespace quantscope {
namespace {

using Scale = Chart::Scale;

bool isLogarithmic(Scale scale) {
    return scale == Scale::Logarithmic || scale == Scale::Octaves;
}

void setScale(QCPAxis* axis, Scale scale, const QString& title) {
    axis->setLabel(title);
    axis->setScaleType(isLogarithmic(scale) ? QCPAxis::stLogarithmic : QCPAxis::stLinear);
    axis->setNumberFormat("g");
    axis->setNumberPrecision(isLogarithmic(scale) ? 3 : 5);
    axis->setSubTicks(false);
    if (isLogarithmic(scale)) {
        const auto powers = QSharedPointer<QCPAxisTickerLog>::create();
        powers->setLogBase(scale == Scale::Octaves ? 2 : 10);
        return axis->setTicker(powers);
    }
    if (scale == Scale::Linear) return axis->setTicker(QSharedPointer<QCPAxisTicker>::create());
    const auto whole = QSharedPointer<QCPAxisTickerFixed>::create();
    whole->setScaleStrategy(QCPAxisTickerFixed::ssMultiples);
    axis->setTicker(whole);
}

/// Never of zero width, which QCustomPlot would ignore, leaving the last chart's range.
QCPRange padded(QVector<double> values, Scale scale, bool fromZero) {
    if (isLogarithmic(scale)) values.removeIf([](double value) { return value <= 0; });
    if (values.isEmpty()) return {1, 10};
    const auto [low, high] = std::ranges::minmax(values);
    if (isLogarithmic(scale)) { // wide enough for two powers to carry labels
        const double margin =
            std::max(scale == Scale::Octaves ? 1.15 : 2, std::sqrt((scale == Scale::Octaves ? 4.2 : 12) * low / high));
        return {low / margin, high * margin};
    }
    const double margin = std::max({0.04 * (high - low), scale == Scale::Whole ? 0.7 : 0.0,
                                    high == low ? std::max(0.1 * std::abs(high), 1e-3) : 0.0});
    return {fromZero ? 0 : low - margin, high + margin};
}

void addSeries(QCustomPlot* plot, const Series& series, int barIndex, int barCount, bool logarithmic) {
    QColor faint = series.colour;
    faint.setAlpha(130);
    constexpr qsizetype mostBars = 600; // QCustomPlot draws each on its own, and more would be thinner than a pixel
    if (series.kind == Series::Kind::Bars && series.x.size() <= mostBars) {
        const double width = 0.8 / barCount;
        QVector<double> x = series.x;
        for (double& value : x) value += (barIndex + 0.5) * width - 0.4;
        auto* bars = new QCPBars(plot->xAxis, plot->yAxis);
        bars->setData(x, series.y, true);
        bars->setWidth(width);
        bars->setBaseValue(logarithmic ? 1e-3 : 0);
        bars->setAntialiased(false);
        bars->setPen(QPen(series.colour, 0));
        bars->setBrush(series.colour);
        return bars->setName(series.name);
    }
    QCPGraph* graph = plot->addGraph();
    QVector<double> y = series.y;
    if (logarithmic) std::ranges::replace(y, 0.0, 1e-100); // empty bins go below the axis
    graph->setData(series.x, y, true);
    graph->setName(series.name);
    graph->setPen(QPen(series.colour, 1));
    graph->setAntialiased(series.x.size() < 300);
    if (series.kind == Series::Kind::Dashes) return graph->setPen(QPen(series.colour, 1, Qt::DashLine));
    if (series.kind == Series::Kind::Bars) return graph->setLineStyle(QCPGraph::lsImpulse);
    if (series.kind == Series::Kind::Points) {
        graph->setLineStyle(QCPGraph::lsNone);
        graph->setAntialiasedScatters(graph->antialiased());
        return graph->setScatterStyle({QCPScatterStyle::ssDisc, graph->antialiased() ? 6.0 : 3.0});
    }
    if (series.kind == Series::Kind::Line)
        return graph->setScatterStyle({graph->antialiased() ? QCPScatterStyle::ssDisc : QCPScatterStyle::ssNone, 5});
    graph->setLineStyle(QCPGraph::lsStepLeft);
    graph->setAntialiased(false);
    if (series.kind == Series::Kind::Area) graph->setBrush(faint);
}

void moveVerticalLine(QCPItemStraightLine* line, double x) {
    line->point1->setCoords(x, 1);
    line->point2->setCoords(x, 2);
}

/// Long names keep their ends, which tell files apart.
QSharedPointer<QCPAxisTicker> namedTicks(const QStringList& names) {
    constexpr int longest = 7;
    const auto ticker = QSharedPointer<QCPAxisTickerText>::create();
    for (int i = 0; i < names.size(); ++i) {
        const QString name = names[i].contains('.') ? names[i].section('.', 0, -2) : names[i].section(' ', -1);
        ticker->addTick(i + 1, name.size() > longest + 1 ? "…" + name.last(longest) : name);
    }
    return ticker;
}

QCPItemStraightLine* addVerticalLine(QCustomPlot* plot, double x, const QPen& pen) {
    auto* line = new QCPItemStraightLine(plot);
    moveVerticalLine(line, x);
    line->setPen(pen);
    return line;
}

} // namespace

ChartView::ChartView(const char* name, QWidget* parent)
    : QWidget(parent), m_plot(new QCustomPlot), m_title(new QCPTextElement(m_plot)) {
    setObjectName(name);
    setMinimumSize(200, 130);
    auto* layout = new QVBoxLayout(this);
    layout->setContentsMargins({});
    layout->addWidget(m_plot);

    // The title and the legend get rows of their own, so that they never cover data.
    m_title->setTextFlags(Qt::AlignLeft | Qt::AlignVCenter);
    m_title->setMargins({8, 4, 8, 0});
    m_plot->legend->setFillOrder(QCPLegend::foColumnsFirst);
    m_plot->legend->setBorderPen(Qt::NoPen);
    m_plot->legend->setBrush(Qt::NoBrush);
    m_plot->legend->setIconSize(14, 9);
    m_plot->legend->setMargins({8, 0, 8, 0});
    auto* legendRow = new QCPLayoutGrid;
    QCPLayoutGrid* grid = m_plot->plotLayout();
    grid->setRowSpacing(0);
    grid->insertRow(0);
    grid->addElement(0, 0, legendRow);
    legendRow->addElement(0, 0, m_plot->legend);
    legendRow->addElement(0, 1, new QCPLayoutElement(m_plot));
    legendRow->setColumnStretchFactor(0, 1e-3);
    grid->insertRow(0);
    grid->addElement(0, 0, m_title);
    grid->setRowStretchFactors({1e-3, 1e-3, 1});
    m_plot->axisRect()->setMinimumMargins({8, 4, 14, 4});

    m_plot->setInteractions(QCP::iRangeDrag | QCP::iRangeZoom);
    m_plot->axisRect()->setRangeDrag(Qt::Horizontal);
    m_plot->axisRect()->setRangeZoom(Qt::Horizontal);
    m_plot->setFocusProxy(this);
    setFocusPolicy(Qt::StrongFocus);
    connectMouse();
    display({});
}

void ChartView::connectMouse() {
    const auto valueAt = [this](const QMouseEvent* event) { return m_plot->xAxis->pixelToCoord(event->pos().x()); };
    connect(m_plot, &QCustomPlot::mouseDoubleClick, this, &ChartView::resetZoom);
    connect(m_plot, &QCustomPlot::mousePress, this, [=, this](const QMouseEvent* event) {
        if (event->button() != Qt::LeftButton) return;
        m_dragged = limitNear(event->pos());
        m_plot->setInteraction(QCP::iRangeDrag, m_dragged < 0);
        const int index = m_chart.layers.isEmpty() ? -1 : qRound(valueAt(event)) - 1;
        if (index >= 0 && index < m_chart.layers.size()) emit layerClicked(index);
    });
    connect(m_plot, &QCustomPlot::mouseMove, this, [=, this](const QMouseEvent* event) {
        m_plot->setCursor(m_dragged >= 0 || limitNear(event->pos()) >= 0 ? Qt::SizeHorCursor : Qt::ArrowCursor);
        if (m_dragged < 0) return showValuesAt(event->pos());
        moveVerticalLine(m_limits[m_dragged], valueAt(event));
        replot();
    });
    connect(m_plot, &QCustomPlot::mouseRelease, this, [=, this](const QMouseEvent* event) {
        const int limit = std::exchange(m_dragged, -1);
        if (limit >= 0 && m_limits[limit]->point1->key() != m_chart.limits[limit])
            emit limitMoved(limit, valueAt(event));
    });
}

/// A limit at zero stays there, since a range always holds zero.
int ChartView::limitNear(QPoint position) const {
    for (int i = 0; m_chart.limitsMove && i < m_limits.size(); ++i) {
        if (m_chart.limits[i] != 0 && std::abs(positionOf(m_chart.limits[i]).x() - position.x()) <= 6) return i;
    }
    return -1;
}

void ChartView::replot() {
    if (isVisible()) m_plot->replot(QCustomPlot::rpQueuedReplot);
}

void ChartView::display(Chart chart) {
    m_chart = std::move(chart);
    setAccessibleName(m_chart.title);
    m_plot->clearPlottables();
    m_plot->clearItems();
    m_limits.clear();
    m_dragged = -1;
    m_plot->legend->simplify();
    m_title->setText(m_chart.title);
    setScale(m_plot->xAxis, m_chart.xScale, m_chart.xTitle);
    setScale(m_plot->yAxis, m_chart.yScale, m_chart.yTitle);
    if (!m_chart.ticks.isEmpty()) m_plot->xAxis->setTicker(namedTicks(m_chart.ticks));
    m_plot->xAxis->setVisible(!m_chart.isEmpty());
    m_plot->yAxis->setVisible(!m_chart.isEmpty());
    m_plot->legend->setVisible(!m_chart.isEmpty());

    QVector<Series> drawn = m_chart.series;
    drawn.removeIf([](const Series& series) { return series.x.isEmpty(); });
    for (int i = 0; i < drawn.size(); ++i)
        addSeries(m_plot, drawn[i], i, static_cast<int>(drawn.size()), m_chart.yScale == Scale::Logarithmic);
    QColor ink = palette().color(QPalette::Active, QPalette::Text);
    ink.setAlpha(170);
    for (const double limit : m_chart.isEmpty() ? QVector<double>() : m_chart.limits)
        m_limits << addVerticalLine(m_plot, limit, QPen(ink, m_chart.limitsMove ? 2 : 1, Qt::DashLine));
    if (m_chart.isEmpty()) {
        auto* reason = new QCPItemText(m_plot);
        reason->position->setType(QCPItemPosition::ptAxisRectRatio);
        reason->position->setCoords(0.5, 0.45);
        reason->setText(m_chart.whyEmpty);
        reason->setFont(font());
        reason->setColor(ink);
    }
    QColor highlight = palette().color(QPalette::Active, QPalette::Highlight);
    highlight.setAlpha(70);
    m_mark = addVerticalLine(m_plot, 0, QPen(highlight, 9));
    m_mark->setLayer("grid");
    markLayer(m_marked);
    applyPalette();
    resetZoom();
}

void ChartView::applyPalette() {
    const QColor text = palette().color(QPalette::Active, QPalette::Text);
    QColor faint = text;
    faint.setAlpha(28);
    QFont small = font();
    small.setPointSizeF(small.pointSizeF() * 0.9);
    QFont bold = font();
    bold.setBold(true);
    m_plot->setBackground(palette().brush(QPalette::Active, QPalette::Base));
    m_title->setFont(bold);
    m_title->setTextColor(text);
    m_plot->legend->setFont(small);
    m_plot->legend->setTextColor(text);
    for (QCPAxis* axis : {m_plot->xAxis, m_plot->yAxis}) {
        axis->setBasePen(text);
        axis->setTickPen(text);
        axis->setLabelColor(text);
        axis->setTickLabelColor(text);
        axis->setLabelFont(small);
        axis->setTickLabelFont(small);
        axis->setLabelPadding(2);
        axis->grid()->setPen(faint);
        axis->grid()->setZeroLinePen(faint);
    }
}

void ChartView::resetZoom() {
    QVector<double> x =
        m_chart.layers.isEmpty() ? m_chart.limits : QVector<double>{1, static_cast<double>(m_chart.layers.size())};
    QVector<double> y;
    for (const Series& series : m_chart.series) {
        x += series.x;
        y += series.y;
    }
    const bool counts = !m_chart.series.isEmpty() && m_chart.series[0].kind >= Series::Kind::Bars;
    if (counts && m_chart.yScale == Scale::Logarithmic && !m_chart.layers.isEmpty()) y << 1;
    m_plot->xAxis->setRange(padded(x, m_chart.xScale, false));
    m_plot->yAxis->setRange(padded(y, m_chart.yScale, counts));
    replot();
}

void ChartView::markLayer(int index) {
    m_marked = index;
    m_mark->setVisible(index >= 0 && !m_chart.layers.isEmpty() && !m_chart.isEmpty());
    moveVerticalLine(m_mark, index + 1);
    replot();
}

QPoint ChartView::positionOf(double x) const {
    return {qRound(m_plot->xAxis->coordToPixel(x)), m_plot->axisRect()->center().y()};
}

void ChartView::showValuesAt(QPoint position) {
    if (m_chart.isEmpty() || !m_plot->axisRect()->rect().contains(position)) return QToolTip::hideText();
    const double pointed = m_plot->xAxis->pixelToCoord(position.x());
    const bool isWhole = m_chart.xScale == Scale::Whole;
    const double x = isWhole ? std::round(pointed) : pointed;
    QString text = (m_chart.layers + m_chart.ticks).value(static_cast<qsizetype>(x) - 1, QString::number(x, 'g', 4));
    for (const Series& series : m_chart.series) {
        const qsizetype at = std::ranges::upper_bound(series.x, x) - series.x.begin() - 1;
        const auto isNear = [&](double value) { return std::abs(positionOf(value).x() - position.x()) <= 6; };
        const qsizetype near = std::ranges::find_if(series.x, isNear) - series.x.begin();
        const bool isBinned = series.kind >= Series::Kind::Area;
        if (isWhole    ? at >= 0 && series.x[at] == x
            : isBinned ? at >= 0 && at + 1 < series.x.size()
                       : near < series.x.size())
            text += QString("\n%1: %2").arg(series.name).arg(series.y[isWhole || isBinned ? at : near], 0, 'g', 4);
    }
    QToolTip::showText(m_plot->mapToGlobal(position), plainToolTip(text), m_plot);
}

QByteArray ChartView::rendered(const std::string& kind, QSize size) const {
    if (kind == "csv") return QByteArray::fromStdString(m_chart.toCsv());
    QByteArray bytes;
    QBuffer buffer(&bytes);
    buffer.open(QIODevice::WriteOnly);
    const auto paintOn = [&](QPaintDevice& device) {
        QCPPainter painter(&device);
        painter.setMode(QCPPainter::pmVectorized);
        m_plot->toPainter(&painter, size.width(), size.height());
    };
    if (kind == "svg") {
        QSvgGenerator svg;
        svg.setOutputDevice(&buffer);
        svg.setViewBox(QRect({}, size));
        svg.setResolution(logicalDpiY());
        paintOn(svg);
    } else if (kind == "pdf") {
        QPdfWriter pdf(&buffer);
        pdf.setResolution(logicalDpiY());
        pdf.setPageSize(QPageSize(QSizeF(size) / logicalDpiY(), QPageSize::Inch, {}, QPageSize::ExactMatch));
        pdf.setPageMargins({});
        paintOn(pdf);
    } else {
        m_plot->toPixmap(size.width(), size.height(), 2).save(&buffer, "PNG");
    }
    return bytes;
}

void ChartView::save(const std::string& kind) {
    QFileDialog dialog(this, tr("Save the plot"), "plot." + toQt(kind), "*." + toQt(kind));
    dialog.setAcceptMode(QFileDialog::AcceptSave);
    dialog.setDefaultSuffix(toQt(kind));
    try {
        if (dialog.exec() == QDialog::Accepted)
            replaceFile(dialog.selectedFiles()[0].toStdString(), rendered(kind, size()).toStdString());
    } catch (const InputError& error) {
        QMessageBox::warning(this, tr("Save the plot"), plainToolTip(error.what()));
    }
}

void ChartView::changeEvent(QEvent* event) {
    if (event->type() == QEvent::PaletteChange) display(m_chart);
    QWidget::changeEvent(event);
}

void ChartView::showEvent(QShowEvent* /*event*/) {
    m_plot->setBufferDevicePixelRatio(devicePixelRatio());
    replot();
}

void ChartView::keyPressEvent(QKeyEvent* event) {
    QCPAxis* axis = m_plot->xAxis;
    const int step = event->key() == Qt::Key_Right ? 1 : event->key() == Qt::Key_Left ? -1 : 0;
    if (step != 0 && !m_chart.layers.isEmpty()) {
        emit layerClicked(std::min<int>(m_marked + step, static_cast<int>(m_chart.layers.size()) - 1));
    } else if (step != 0) {
        const QRect area = m_plot->axisRect()->rect().translated(30 * step, 0);
        axis->setRange(axis->pixelToCoord(area.left()), axis->pixelToCoord(area.left() + area.width()));
    } else if (event->key() == Qt::Key_Plus || event->key() == Qt::Key_Minus) {
        axis->scaleRange(event->key() == Qt::Key_Plus ? 0.8 : 1.25);
    } else {
        event->key() == Qt::Key_0 ? resetZoom() : QWidget::keyPressEvent(event);
    }
    replot();
}

void ChartView::contextMenuEvent(QContextMenuEvent* event) {
    QMenu menu;
    menu.addAction(tr("Reset zoom"), this, &ChartView::resetZoom);
    for (const char* kind : {"png", "svg", "pdf", "csv"})
        menu.addAction(tr("Save as %1…").arg(QString(kind).toUpper()), this, [this, kind] { save(kind); });
    menu.exec(event->globalPos());
}

} // namespace quantscope
