#pragma once

// What the window remembers from one start to the next.

#include <QStringList>

#include "core/base/error.h"

class QMainWindow;

namespace quantscope {

enum class Theme : std::uint8_t { System, Light, Dark };
Theme chosenTheme();
void chooseTheme(Theme theme);

void saveLayout(const QMainWindow& window);
void restoreLayout(QMainWindow& window);

/// The latest first.
QStringList recentFiles();
void addRecentFile(const Path& file);

} // namespace quantscope
