#pragma once

#include <QWidget>

#include "core/analysis/survey.h"

class QLabel;
class QSpinBox;

namespace quantscope {

class HeatMap;

/// One block of one layer in one format: its floats, codes, scale and packed bytes.
class BlockInspector : public QWidget {
public:
    using Reader = std::function<InspectedBlock(int64_t row, int64_t block)>;

    explicit BlockInspector(QWidget* parent = nullptr);
    void display(Reader reader);

private:
    void showBlock();

    Reader m_reader;
    QSpinBox* m_row;
    QSpinBox* m_block;
    QLabel* m_scale;
    QLabel* m_bytes;
    HeatMap* m_values;
};

} // namespace quantscope
