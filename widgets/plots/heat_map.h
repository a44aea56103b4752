#pragma once

#include <QTableView>
#include <functional>

namespace quantscope {

/// A table whose cells are shaded by their value. Cells are worked out when they are shown.
class HeatMap : public QTableView {
public:
    struct Cell {
        QString text;
        QString toolTip;
        double shade = -1; ///< from 0, pale, to 1, dark; negative for none
    };
    using Cells = std::function<Cell(int row, int column)>;

    explicit HeatMap(const char* name, QWidget* parent = nullptr);
    void display(const QStringList& rows, const QStringList& columns, const Cells& cells);
};

} // namespace quantscope
