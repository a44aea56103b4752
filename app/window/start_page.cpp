#include "app/window/start_page.h"

#include <QListWidget>
#include <QPushButton>
#include <QVBoxLayout>

#include "app/window/preferences.h"
#include "widgets/text.h"

namespace quantscope {

StartPage::StartPage(QWidget* parent) : QWidget(parent), m_recent(new QListWidget) {
    QLabel* title = plainLabel(tr("Drop an ONNX model here"));
    QFont large = font();
    large.setPointSizeF(2 * large.pointSizeF());
    title->setFont(large);
    auto* buttons = new QHBoxLayout;
    for (const auto& [name, text] : {std::pair{"open", tr("Open a model or saved work…")},
                                     {"sample", tr("Try the sample")},
                                     {"guide", tr("How to read the plots")}}) {
        auto* button = new QPushButton(text);
        button->setMinimumHeight(2 * button->sizeHint().height());
        connect(button, &QPushButton::clicked, this, [this, name = name] { emit actionRequested(name); });
        buttons->addWidget(button);
    }
    buttons->itemAt(0)->widget()->setFocus();
    m_recent->setObjectName("recent");
    m_recent->setAccessibleName(tr("Recent files"));
    m_recent->setTextElideMode(Qt::ElideMiddle);
    m_recent->setHorizontalScrollBarPolicy(Qt::ScrollBarAlwaysOff);
    connect(m_recent, &QListWidget::itemActivated, this,
            [this](const QListWidgetItem* item) { emit fileRequested(item->text().toStdString()); });

    auto* column = new QVBoxLayout;
    column->addStretch(1);
    column->addWidget(title);
    column->addWidget(plainLabel(
        tr("Its weights are analysed at once. Then drop samples, to see what quantization does to its outputs.")));
    column->addSpacing(16);
    column->addLayout(buttons);
    column->addSpacing(16);
    column->addWidget(plainLabel(tr("Recent")));
    column->addWidget(m_recent, 2);
    column->addStretch(1);
    auto* row = new QHBoxLayout(this);
    row->addStretch(1);
    row->addLayout(column, 3);
    row->addStretch(1);
    refresh();
}

void StartPage::refresh() {
    m_recent->clear();
    m_recent->addItems(recentFiles());
    if (m_recent->count() == 0)
        (new QListWidgetItem(tr("Nothing has been opened yet."), m_recent))->setFlags(Qt::NoItemFlags);
}

} // namespace quantscope
