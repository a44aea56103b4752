#pragma once

#include <QSplitter>

namespace quantscope {

/// Widgets side by side, each with its share of the room. The name is that under which the shares are remembered.
inline QSplitter* split(const char* name, Qt::Orientation orientation,
                        std::initializer_list<std::pair<QWidget*, int>> parts) {
    auto* splitter = new QSplitter(orientation);
    splitter->setObjectName(name);
    QList<int> sizes;
    for (const auto& [widget, share] : parts) {
        splitter->addWidget(widget);
        sizes << 1000 * share;
    }
    splitter->setSizes(sizes);
    return splitter;
}

} // namespace quantscope
