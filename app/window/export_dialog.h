#pragma once

#include <QDialog>

#include "app/window/workspace.h"

class QComboBox;
class QLabel;
class QLineEdit;
class QPlainTextEdit;

namespace quantscope {

/// Exports the model that is shown. It stays open to say how the check went.
class ExportDialog : public QDialog {
    Q_OBJECT

public:
    ExportDialog(Workspace& workspace, const Path& folder, QWidget* parent);

private:
    [[nodiscard]] Path file() const;
    [[nodiscard]] Style chosenStyle() const;
    void showCommand();
    void start();

    Workspace& m_workspace;
    QLineEdit* m_file;
    QComboBox* m_style;
    QPlainTextEdit* m_command;
    QLabel* m_result;
};

} // namespace quantscope
