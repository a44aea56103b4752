#pragma once

#include <QAbstractScrollArea>
#include <memory>

#include "core/report/report.h"

namespace quantscope {

/// The layers as a graph that runs downward, each shaded by its local error.
class GraphView : public QAbstractScrollArea {
    Q_OBJECT

public:
    explicit GraphView(QWidget* parent = nullptr);

    void display(std::shared_ptr<const Report> report);
    void selectLayer(int index);

    /// Where a layer is drawn, in the viewport.
    [[nodiscard]] QRect boxOf(int index) const;

signals:
    void layerSelected(int index);

protected:
    void paintEvent(QPaintEvent* event) override;
    void resizeEvent(QResizeEvent* event) override;
    void mousePressEvent(QMouseEvent* event) override;
    void keyPressEvent(QKeyEvent* event) override;
    bool viewportEvent(QEvent* event) override;

private:
    [[nodiscard]] QSize cell() const;
    [[nodiscard]] int layerAt(QPoint position) const;
    void fitScrollBars();
    void paintLegend(QPainter& painter) const;

    std::shared_ptr<const Report> m_report = std::make_shared<Report>();
    std::vector<QPoint> m_places; ///< lane and row
    std::vector<std::pair<int, int>> m_edges;
    QSize m_grid;
    int m_selected = -1;
};

} // namespace quantscope
