#pragma once

// Users' text, such as layer names and paths, must never be read as markup.

#include <QLabel>
#include <string_view>

#include "core/base/error.h"

namespace quantscope {

inline QString toQt(std::string_view text) {
    return QString::fromUtf8(text);
}

inline QString toQt(const std::same_as<Path> auto& path) {
    return toQt(path.native());
}

inline QLabel* plainLabel(const QString& text) {
    auto* label = new QLabel(text);
    label->setTextFormat(Qt::PlainText);
    label->setTextInteractionFlags(Qt::TextSelectableByMouse);
    return label;
}

/// Tooltips guess whether they are HTML, so they are always given HTML.
inline QString plainToolTip(const QString& text) {
    return "<qt>" + text.toHtmlEscaped().replace('\n', "<br>") + "</qt>";
}

} // namespace quantscope
