#pragma once

#include <QWidget>

#include "core/base/error.h"

class QListWidget;

namespace quantscope {

class StartPage : public QWidget {
    Q_OBJECT

public:
    explicit StartPage(QWidget* parent = nullptr);

    /// Reads the recent files again.
    void refresh();

signals:
    void actionRequested(const QString& name);
    void fileRequested(const quantscope::Path& file);

private:
    QListWidget* m_recent;
};

} // namespace quantscope
