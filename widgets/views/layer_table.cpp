#include "widgets/views/layer_table.h"

#include <QClipboard>
#include <QGuiApplication>
#include <QHeaderView>
#include <QKeyEvent>
#include <QPainter>
#include <QSortFilterProxyModel>
#include <QStyledItemDelegate>
#include <algorithm>

#include "core/report/columns.h"
#include "widgets/text.h"

namespace quantscope {
namespace {

/// Draws a bar behind a number. A longer bar is always worse.
class BarDelegate : public QStyledItemDelegate {
public:
    using QStyledItemDelegate::QStyledItemDelegate;

    void paint(QPainter* painter, const QStyleOptionViewItem& option, const QModelIndex& index) const override {
        QRect bar = option.rect.adjusted(1, 3, -1, -3);
        bar.setWidth(qRound(bar.width() * index.data(LayerModel::BarRole).toDouble()));
        if (bar.width() > 0) painter->fillRect(bar, QColor(0xE6, 0x9F, 0x00, 90));
        QStyledItemDelegate::paint(painter, option, index);
    }
};

} // namespace

void LayerModel::display(std::shared_ptr<const Report> report) {
    beginResetModel();
    m_report = std::move(report);
    m_largest.clear();
    for (const Column& column : layerColumns()) {
        double& largest = m_largest.emplace_back(1);
        for (const LayerComparison& layer : m_report->layers)
            largest = std::max(largest, column.value(layer).value_or(0));
    }
    endResetModel();
}

int LayerModel::rowCount(const QModelIndex& parent) const {
    return parent.isValid() ? 0 : static_cast<int>(m_report->layers.size());
}

int LayerModel::columnCount(const QModelIndex& parent) const {
    return parent.isValid() ? 0 : firstFigure + static_cast<int>(layerColumns().size());
}

QVariant LayerModel::data(const QModelIndex& index, int role) const {
    if (!index.isValid()) return {};
    const LayerComparison& layer = m_report->layers[index.row()];
    if (index.column() < firstFigure) {
        if (role != Qt::DisplayRole && role != SortRole && role != Qt::ToolTipRole) return {};
        const QVariant value = index.column() == 0 ? QVariant(index.row() + 1)
                                                   : toQt(index.column() == nameColumn ? layer.name : layer.op);
        return role == Qt::ToolTipRole ? plainToolTip(value.toString()) : value;
    }

    const Column& column = layerColumns()[index.column() - firstFigure];
    if (role == Qt::DisplayRole) return toQt(column.text(layer));
    if (role == Qt::TextAlignmentRole) return (Qt::AlignRight | Qt::AlignVCenter).toInt();
    const std::optional<double> value = column.value(layer);
    if (!value) return {};
    if (role == SortRole) return *value;
    if (role != BarRole || column.kind == Column::Kind::Real) return {};
    constexpr double flawlessDb = 50;
    return column.kind == Column::Kind::Count ? *value / m_largest[index.column() - firstFigure]
                                              : std::clamp(1 - *value / flawlessDb, 0.0, 1.0);
}

QVariant LayerModel::headerData(int section, Qt::Orientation orientation, int role) const {
    if (orientation != Qt::Horizontal || section < 0 || section >= columnCount({})) return {};
    if (section < firstFigure)
        return role == Qt::DisplayRole ? std::array{tr("#"), tr("Layer"), tr("Op")}[section] : QVariant();
    const Column& column = layerColumns()[section - firstFigure];
    if (role == Qt::ToolTipRole) return plainToolTip(toQt(column.meaning));
    return role == Qt::DisplayRole ? toQt(column.title).replace(' ', '\n') : QVariant();
}

LayerTable::LayerTable(QWidget* parent)
    : QTableView(parent), m_model(new LayerModel(this)), m_sorted(new QSortFilterProxyModel(this)) {
    m_sorted->setSourceModel(m_model);
    m_sorted->setSortRole(LayerModel::SortRole);
    m_sorted->setFilterKeyColumn(LayerModel::nameColumn);
    m_sorted->setFilterCaseSensitivity(Qt::CaseInsensitive);
    QTableView::setModel(m_sorted);
    setItemDelegate(new BarDelegate(this));
    setAccessibleName(tr("Layers"));
    setSelectionBehavior(SelectRows);
    setSelectionMode(SingleSelection);
    setHorizontalScrollMode(ScrollPerPixel);
    setTextElideMode(Qt::ElideMiddle);
    setTabKeyNavigation(false);
    setWordWrap(false);
    setShowGrid(false);
    setSortingEnabled(true);
    sortByColumn(0, Qt::AscendingOrder);
    verticalHeader()->hide();
    verticalHeader()->setDefaultSectionSize(fontMetrics().height() + 7);
    horizontalHeader()->setHighlightSections(false);
    horizontalHeader()->setResizeContentsPrecision(30);
    connect(selectionModel(), &QItemSelectionModel::currentRowChanged, this, [this](const QModelIndex& current) {
        if (current.isValid()) emit layerSelected(m_sorted->mapToSource(current).row());
    });
}

void LayerTable::display(const std::shared_ptr<const Report>& report) {
    m_model->display(report);
    for (size_t i = 0; i < layerColumns().size(); ++i)
        setColumnHidden(LayerModel::firstFigure + static_cast<int>(i), !layerColumns()[i].appliesTo(*report));
    resizeColumnsToContents();
    for (int column = LayerModel::firstFigure; column < m_model->columnCount({});
         ++column) { // without room for a sort arrow in each
        const int title =
            fontMetrics().size(0, m_model->headerData(column, Qt::Horizontal, Qt::DisplayRole).toString()).width();
        setColumnWidth(column, std::max(sizeHintForColumn(column), title) + 16);
    }
    setColumnWidth(0, columnWidth(0) + 8); // the sort arrow would cover the title
    for (const auto& [column, letters] : {std::pair{LayerModel::nameColumn, 28}, {LayerModel::nameColumn + 1, 10}}) {
        setColumnWidth(column, std::min(columnWidth(column), letters * fontMetrics().averageCharWidth()));
    }
}

void LayerTable::selectLayer(int index) {
    const QModelIndex cell = m_sorted->mapFromSource(m_model->index(index, 0));
    if (cell.row() != currentIndex().row()) setCurrentIndex(cell);
}

void LayerTable::keyPressEvent(QKeyEvent* event) {
    if (!event->matches(QKeySequence::Copy)) return QTableView::keyPressEvent(event);
    QStringList cells;
    for (const QModelIndex& cell : selectedIndexes()) cells << cell.data().toString();
    QGuiApplication::clipboard()->setText(cells.join('\t'));
}

void LayerTable::setFilter(const QString& text) {
    m_sorted->setFilterFixedString(text);
}

} // namespace quantscope
