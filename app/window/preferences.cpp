#include "app/window/preferences.h"

#include <QApplication>
#include <QFileInfo>
#include <QMainWindow>
#include <QSettings>
#include <QSplitter>

#include "widgets/text.h"

namespace quantscope {
namespace {

QSettings settings() {
    return QSettings("quantscope", "quantscope");
}

/// By name, since the order of children changes as pages are raised.
QList<QSplitter*> splittersOf(const QMainWindow& window) {
    QList<QSplitter*> splitters = window.findChildren<QSplitter*>();
    std::ranges::sort(splitters, {}, &QObject::objectName);
    return splitters;
}

QPalette paletteOf(Theme theme) {
    const bool isDark = theme == Theme::Dark;
    QPalette palette(isDark ? QColor(0x35, 0x38, 0x3C) : QColor(0xEF, 0xEF, 0xEF));
    const QColor text = isDark ? QColor(0xE8, 0xEA, 0xED) : QColor(Qt::black);
    for (const auto role : {QPalette::WindowText, QPalette::Text, QPalette::ButtonText, QPalette::ToolTipText}) {
        palette.setColor(role, text);
        palette.setColor(QPalette::Disabled, role, QColor(0x8C, 0x8C, 0x8C));
    }
    for (const auto role : {QPalette::Base, QPalette::ToolTipBase})
        palette.setColor(role, isDark ? QColor(0x20, 0x22, 0x25) : QColor(Qt::white));
    palette.setColor(QPalette::PlaceholderText, QColor(0x8C, 0x8C, 0x8C));
    palette.setColor(QPalette::Highlight, QColor(0x00, 0x72, 0xB2));
    palette.setColor(QPalette::HighlightedText, Qt::white);
    palette.setColor(QPalette::Link, isDark ? QColor(0x7C, 0xC4, 0xF0) : QColor(0x00, 0x5A, 0x9E));
    return palette;
}

} // namespace

Theme chosenTheme() {
    return static_cast<Theme>(std::clamp(settings().value("theme").toInt(), 0, 2));
}

void chooseTheme(Theme theme) {
    static const QPalette system = QApplication::palette();
    if (theme != chosenTheme()) settings().setValue("theme", static_cast<int>(theme));
    QApplication::setPalette(theme == Theme::System ? system : paletteOf(theme));
}

void saveLayout(const QMainWindow& window) {
    QVariantList splitters;
    for (const QSplitter* splitter : splittersOf(window)) splitters << splitter->saveState();
    settings().setValue("geometry", window.saveGeometry());
    settings().setValue("splitters", splitters);
}

void restoreLayout(QMainWindow& window) {
    window.restoreGeometry(settings().value("geometry").toByteArray());
    const QVariantList states = settings().value("splitters").toList();
    const QList<QSplitter*> splitters = splittersOf(window);
    for (qsizetype i = 0; states.size() == splitters.size() && i < states.size(); ++i)
        splitters[i]->restoreState(states[i].toByteArray());
}

QStringList recentFiles() {
    return settings().value("recent").toStringList();
}

void addRecentFile(const Path& file) {
    QStringList files = QStringList{QFileInfo(toQt(file)).absoluteFilePath()} + recentFiles();
    files.removeDuplicates();
    settings().setValue("recent", files.mid(0, 8));
}

} // namespace quantscope
