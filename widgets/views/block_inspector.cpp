#include "widgets/views/block_inspector.h"

#include <QFormLayout>
#include <QSpinBox>

#include "widgets/plots/heat_map.h"
#include "widgets/text.h"

namespace quantscope {

BlockInspector::BlockInspector(QWidget* parent)
    : QWidget(parent),
      m_row(new QSpinBox),
      m_block(new QSpinBox),
      m_scale(plainLabel({})),
      m_bytes(plainLabel({})),
      m_values(new HeatMap("blockValues")) {
    m_bytes->setObjectName("packedBytes");
    m_bytes->setWordWrap(true);
    auto* form = new QFormLayout(this);
    form->addRow(tr("&Channel"), m_row);
    form->addRow(tr("&Block"), m_block);
    form->addRow(tr("Scale"), m_scale);
    form->addRow(tr("Bytes"), m_bytes);
    form->addRow(m_values);
    for (const QSpinBox* box : {m_row, m_block})
        connect(box, &QSpinBox::valueChanged, this, &BlockInspector::showBlock);
}

void BlockInspector::display(Reader reader) {
    m_reader = std::move(reader);
    showBlock();
}

void BlockInspector::showBlock() {
    const InspectedBlock block = m_reader ? m_reader(m_row->value(), m_block->value()) : InspectedBlock();
    for (const auto& [box, count] : {std::pair{m_row, block.rows}, {m_block, block.blocks}}) {
        const QSignalBlocker quiet(box);
        box->setMaximum(static_cast<int>(std::max<int64_t>(count - 1, 0)));
        box->setSuffix(tr("  (of %1)").arg(count));
    }
    QString scale = block.values.empty() ? QString() : QString::number(block.scale, 'g', 9);
    if (block.scaleCode) scale += tr(", stored as code %1").arg(*block.scaleCode);
    if (block.zeroPoint) scale += tr(", zero point %1").arg(*block.zeroPoint);
    m_scale->setText(scale);
    constexpr qsizetype mostBytes = 64;
    const QByteArray bytes(reinterpret_cast<const char*>(block.packed.data()), std::ssize(block.packed));
    m_bytes->setText(bytes.left(mostBytes).toHex(' ') + (bytes.size() > mostBytes ? " …" : ""));

    QStringList places;
    for (size_t i = 0; i < block.values.size(); ++i) places << QString::number(i);
    m_values->display(places, {tr("Float"), tr("Code"), tr("Decoded"), tr("Error")}, [block](int row, int column) {
        const std::array<float, 4> figures{block.values[row], static_cast<float>(block.codes[row]), block.decoded[row],
                                           block.decoded[row] - block.values[row]};
        return HeatMap::Cell{QString::number(figures[column], 'g', column == 3 ? 2 : 4),
                             QString::number(figures[column], 'g', 9)};
    });
}

} // namespace quantscope
