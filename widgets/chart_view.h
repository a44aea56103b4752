#pragma once

#include <QWidget>

#include "widgets/chart.h"

class QCPItemStraightLine;
class QCPTextElement;
class QCustomPlot;

namespace quantscope {

/// Draws a Chart. The wheel zooms, dragging pans, a double click resets, and the context menu saves.
class ChartView : public QWidget {
    Q_OBJECT

public:
    explicit ChartView(const char* name = "", QWidget* parent = nullptr);

    void display(Chart chart);
    [[nodiscard]] const Chart& chart() const { return m_chart; }

    /// Marks one layer of a chart by layer; -1 for none.
    void markLayer(int index);

    /// Where a layer is drawn, in this widget.
    [[nodiscard]] QPoint positionOfLayer(int index) const;

    [[nodiscard]] QByteArray toPng(QSize size) const;

signals:
    void layerClicked(int index);

protected:
    void changeEvent(QEvent* event) override;
    void contextMenuEvent(QContextMenuEvent* event) override;

private:
    void applyPalette();
    void resetZoom();
    void showValuesAt(QPoint position);
    void save();

    Chart m_chart;
    QCustomPlot* m_plot;
    QCPTextElement* m_title;
    QCPItemStraightLine* m_mark = nullptr;
    int m_marked = -1;
};

} // namespace quantscope
