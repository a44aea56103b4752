#include "widgets/views/graph_view.h"

#include <QHelpEvent>
#include <QPainter>
#include <QPainterPath>
#include <QScrollBar>
#include <QToolTip>
#include <set>

#include "widgets/colours.h"
#include "widgets/text.h"

namespace quantscope {
namespace {

constexpr double cleanDb = 50;
constexpr double ruinedDb = 10;

std::optional<double> errorOf(const Report& report, const LayerComparison& layer) {
    return sqnrOf(report.samples > 0 ? layer.activity.local : layer.weights);
}

double shadeAt(double sqnrDb) {
    return std::clamp((cleanDb - sqnrDb) / (cleanDb - ruinedDb), 0.0, 1.0);
}

} // namespace

GraphView::GraphView(QWidget* parent) : QAbstractScrollArea(parent) {
    setAccessibleName(tr("Graph of the layers"));
    setFocusPolicy(Qt::StrongFocus);
}

void GraphView::display(std::shared_ptr<const Report> report) {
    m_report = std::move(report);
    m_places.clear();
    m_edges.clear();
    m_grid = {0, 0};
    m_selected = -1;
    std::map<std::string_view, int> indices;
    std::set<std::pair<int, int>> taken;
    for (const LayerComparison& layer : m_report->layers) {
        // One row below its lowest parent, and as near as it can be to the lane of its leftmost.
        const auto index = static_cast<int>(m_places.size());
        std::optional<int> lane;
        int row = 0;
        for (const std::string& name : layer.parents) {
            if (!indices.contains(name)) continue;
            const QPoint parent = m_places[m_edges.emplace_back(indices[name], index).first];
            row = std::max(row, parent.y() + 1);
            lane = std::min(lane.value_or(parent.x()), parent.x());
        }
        QPoint& place = m_places.emplace_back(lane.value_or(0), row);
        while (!taken.emplace(place.x(), row).second) ++place.rx();
        indices[layer.name] = index;
        m_grid = m_grid.expandedTo({place.x() + 1, row + 1});
    }
    fitScrollBars();
    viewport()->update();
}

QSize GraphView::cell() const {
    return {28 * fontMetrics().averageCharWidth(), 3 * fontMetrics().height()};
}

QRect GraphView::boxOf(int index) const {
    const QPoint corner(m_places[index].x() * cell().width() - horizontalScrollBar()->value(),
                        m_places[index].y() * cell().height() - verticalScrollBar()->value());
    return QRect(corner, cell()).adjusted(24, fontMetrics().height() * 3 / 4, 0, 0);
}

void GraphView::fitScrollBars() {
    const QSize beyond =
        QSize((m_grid.width() + 1) * cell().width(), (m_grid.height() + 1) * cell().height()) - viewport()->size();
    horizontalScrollBar()->setRange(0, beyond.width());
    verticalScrollBar()->setRange(0, beyond.height());
    horizontalScrollBar()->setPageStep(viewport()->width());
    verticalScrollBar()->setPageStep(viewport()->height());
    verticalScrollBar()->setSingleStep(cell().height());
}

void GraphView::selectLayer(int index) {
    m_selected = index;
    if (!viewport()->rect().contains(boxOf(index))) {
        const QPoint away = boxOf(index).center() - viewport()->rect().center();
        horizontalScrollBar()->setValue(horizontalScrollBar()->value() + away.x());
        verticalScrollBar()->setValue(verticalScrollBar()->value() + away.y());
    }
    viewport()->update();
}

void GraphView::paintEvent(QPaintEvent* /*event*/) {
    QPainter painter(viewport());
    painter.setRenderHint(QPainter::Antialiasing);
    const QRect visible = viewport()->rect();
    for (const auto& [from, to] : m_edges) {
        const QRect upper = boxOf(from);
        const QRect lower = boxOf(to);
        if (upper.bottom() > visible.bottom() || lower.top() < 0) continue;
        // An edge that skips rows goes down the gap beside the boxes.
        const bool skips = m_places[to].y() > m_places[from].y() + 1;
        QPainterPath path(skips ? QPoint(upper.left(), upper.center().y())
                                : QPoint(upper.center().x(), upper.bottom()));
        const int gap = upper.left() - 6 - 4 * (from % 4);
        if (skips) path.lineTo(gap, upper.center().y()), path.lineTo(gap, lower.top() - 6);
        path.lineTo(skips ? lower.left() + 16 : lower.center().x(), lower.top());
        painter.strokePath(
            path,
            QPen(palette().color(from == m_selected || to == m_selected ? QPalette::Link : QPalette::PlaceholderText),
                 1.2));
    }
    for (int i = 0; i < std::ssize(m_places); ++i) {
        const QRect box = boxOf(i);
        if (!box.intersects(visible)) continue;
        const LayerComparison& layer = m_report->layers[i];
        const std::optional<double> error = errorOf(*m_report, layer);
        painter.setPen(i == m_selected ? QPen(palette().color(QPalette::Link), 3)
                                       : QPen(palette().color(QPalette::PlaceholderText), 1));
        painter.setBrush(error ? heatColour(shadeAt(*error)) : palette().color(QPalette::Window));
        painter.drawRoundedRect(box, 4, 4);
        painter.setPen(error ? textOnHeat(shadeAt(*error)) : palette().color(QPalette::Text));
        painter.drawText(box, Qt::AlignCenter,
                         fontMetrics().elidedText(toQt(layer.name).simplified(), Qt::ElideMiddle, box.width() - 8) +
                             "\n" + toQt(layer.op) + (error ? tr(", %1 dB").arg(*error, 0, 'f', 1) : ""));
    }
    paintLegend(painter);
}

void GraphView::paintLegend(QPainter& painter) const {
    const int line = fontMetrics().height();
    QRect area(viewport()->width() - 6 * line - 8, 8, 6 * line, line);
    painter.fillRect(area.adjusted(-4, -4, 4, 5 * line + 4), palette().base());
    painter.setPen(palette().color(QPalette::Text));
    painter.drawText(area, Qt::AlignCenter, m_report->samples > 0 ? tr("Local SQNR") : tr("Weight SQNR"));
    for (int level = cleanDb; level >= ruinedDb; level -= 10) {
        area.translate(0, line);
        painter.fillRect(area, heatColour(shadeAt(level)));
        painter.setPen(textOnHeat(shadeAt(level)));
        painter.drawText(area, Qt::AlignCenter, tr("%1 dB").arg(level));
    }
}

int GraphView::layerAt(QPoint position) const {
    for (int i = 0; i < std::ssize(m_places); ++i) {
        if (boxOf(i).contains(position)) return i;
    }
    return -1;
}

void GraphView::resizeEvent(QResizeEvent* /*event*/) {
    fitScrollBars();
    if (m_selected >= 0) selectLayer(m_selected);
}

void GraphView::mousePressEvent(QMouseEvent* event) {
    emit layerSelected(layerAt(event->pos()));
}

void GraphView::keyPressEvent(QKeyEvent* event) {
    const int next = m_selected + (event->key() == Qt::Key_Down ? 1 : event->key() == Qt::Key_Up ? -1 : 0);
    if (next == m_selected) return QAbstractScrollArea::keyPressEvent(event);
    if (next < std::ssize(m_places)) emit layerSelected(next);
}

bool GraphView::viewportEvent(QEvent* event) {
    if (event->type() != QEvent::ToolTip) return QAbstractScrollArea::viewportEvent(event);
    const auto* help = static_cast<QHelpEvent*>(event);
    const int index = layerAt(help->pos());
    QToolTip::showText(help->globalPos(), index >= 0 ? plainToolTip(toQt(m_report->layers[index].name)) : "", this);
    return true;
}

} // namespace quantscope
