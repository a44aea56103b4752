#pragma once

#include <QSplitter>

namespace quantscope {

/// Widgets side by side, each with its share of the room.
inline QSplitter* split(Qt::Orientation orientation, std::initializer_list<std::pair<QWidget*, int>> parts) {
    auto* splitter = new QSplitter(orientation);
    QList<int> sizes;
    for (const auto& [widget, share] : parts) {
        splitter->addWidget(widget);
        sizes << 1000 * share;
    }
    splitter->setSizes(sizes);
    return splitter;
}

} // namespace quantscope
