#include "widgets/plots/heat_map.h"

#include <QHeaderView>
#include <algorithm>

#include "widgets/colours.h"
#include "widgets/text.h"

namespace quantscope {
namespace {

class HeatModel : public QAbstractTableModel {
public:
    using QAbstractTableModel::QAbstractTableModel;

    void reset(const QStringList& rows, const QStringList& columns, const HeatMap::Cells& cells) {
        beginResetModel();
        std::tie(m_rows, m_columns, m_cells) = std::tie(rows, columns, cells);
        endResetModel();
    }

    [[nodiscard]] int rowCount(const QModelIndex& parent) const override {
        return parent.isValid() ? 0 : static_cast<int>(m_rows.size());
    }
    [[nodiscard]] int columnCount(const QModelIndex& parent) const override {
        return parent.isValid() ? 0 : static_cast<int>(m_columns.size());
    }

    [[nodiscard]] QVariant data(const QModelIndex& index, int role) const override {
        if (role == Qt::TextAlignmentRole) return Qt::AlignCenter;
        const HeatMap::Cell cell = m_cells(index.row(), index.column());
        if (role == Qt::DisplayRole) return cell.text;
        if (role == Qt::ToolTipRole) return plainToolTip(cell.toolTip);
        if (cell.shade < 0) return {};
        if (role == Qt::BackgroundRole) return heatColour(std::min(cell.shade, 1.0));
        return role == Qt::ForegroundRole ? textOnHeat(cell.shade) : QVariant();
    }

    [[nodiscard]] QVariant headerData(int section, Qt::Orientation orientation, int role) const override {
        constexpr int longest = 26;
        const QString text = (orientation == Qt::Horizontal ? m_columns : m_rows).value(section);
        if (role == Qt::ToolTipRole) return plainToolTip(text);
        return role == Qt::DisplayRole ? (text.size() > longest ? "…" + text.last(longest) : text) : QVariant();
    }

private:
    QStringList m_rows;
    QStringList m_columns;
    HeatMap::Cells m_cells;
};

} // namespace

HeatMap::HeatMap(const char* name, QWidget* parent) : QTableView(parent) {
    setObjectName(name);
    QTableView::setModel(new HeatModel(this));
    setSelectionMode(SingleSelection);
    setTabKeyNavigation(false);
    horizontalHeader()->setHighlightSections(false);
    horizontalHeader()->setSectionResizeMode(QHeaderView::Stretch);
    verticalHeader()->setHighlightSections(false);
    verticalHeader()->setDefaultSectionSize(fontMetrics().height() + 7);
}

void HeatMap::display(const QStringList& rows, const QStringList& columns, const Cells& cells) {
    static_cast<HeatModel*>(model())->reset(rows, columns, cells);
}

} // namespace quantscope
