#pragma once

#include <QAbstractTableModel>
#include <QTableView>
#include <memory>

#include "core/report/report.h"

class QSortFilterProxyModel;

namespace quantscope {

/// A report's layers: number, name, operator, and then layerColumns().
class LayerModel : public QAbstractTableModel {
    Q_OBJECT

public:
    enum Role : std::uint16_t { SortRole = Qt::UserRole, BarRole };
    static constexpr int nameColumn = 1;
    static constexpr int firstFigure = 3;

    using QAbstractTableModel::QAbstractTableModel;
    void display(std::shared_ptr<const Report> report);

    [[nodiscard]] int rowCount(const QModelIndex& parent) const override;
    [[nodiscard]] int columnCount(const QModelIndex& parent) const override;
    [[nodiscard]] QVariant data(const QModelIndex& index, int role) const override;
    [[nodiscard]] QVariant headerData(int section, Qt::Orientation orientation, int role) const override;

private:
    std::shared_ptr<const Report> m_report = std::make_shared<Report>();
    std::vector<double> m_largest; ///< for each figure
};

/// The sortable table. It speaks of layers by their place in the report, however it is sorted or filtered.
class LayerTable : public QTableView {
    Q_OBJECT

public:
    explicit LayerTable(QWidget* parent = nullptr);

    void display(const std::shared_ptr<const Report>& report);
    void selectLayer(int index);
    void setFilter(const QString& text);

signals:
    void layerSelected(int index);

protected:
    void keyPressEvent(QKeyEvent* event) override;

private:
    LayerModel* m_model;
    QSortFilterProxyModel* m_sorted;
};

} // namespace quantscope
