#pragma once

#include <QWidget>

#include "widgets/plots/chart.h"

class QCPItemStraightLine;
class QCPTextElement;
class QCustomPlot;

namespace quantscope {

/// Draws a Chart. The wheel zooms, dragging pans, a double click resets, and the context menu saves. With the
/// focus, + and - zoom, 0 resets, and the arrows pan, or step through the layers.
class ChartView : public QWidget {
    Q_OBJECT

public:
    explicit ChartView(const char* name = "", QWidget* parent = nullptr);

    void display(Chart chart);
    [[nodiscard]] const Chart& chart() const { return m_chart; }

    /// Marks one layer of a chart by layer; -1 for none.
    void markLayer(int index);

    /// Where an x value is drawn, in this widget.
    [[nodiscard]] QPoint positionOf(double x) const;

    /// As a file of this kind: "png", "svg", "pdf" or "csv".
    [[nodiscard]] QByteArray rendered(const std::string& kind, QSize size) const;

signals:
    void layerClicked(int index);
    void limitMoved(int limit, double value);

protected:
    void changeEvent(QEvent* event) override;
    void showEvent(QShowEvent* event) override;
    void keyPressEvent(QKeyEvent* event) override;
    void contextMenuEvent(QContextMenuEvent* event) override;

private:
    void applyPalette();
    void resetZoom();
    void showValuesAt(QPoint position);
    void save(const std::string& kind);
    void connectMouse();
    void replot();
    [[nodiscard]] int limitNear(QPoint position) const;

    Chart m_chart;
    QCustomPlot* m_plot;
    QCPTextElement* m_title;
    QCPItemStraightLine* m_mark = nullptr;
    QList<QCPItemStraightLine*> m_limits;
    int m_dragged = -1;
    int m_marked = -1;
};

} // namespace quantscope
