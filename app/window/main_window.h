#pragma once

#include <QMainWindow>

#include "app/window/workspace.h"

class QLabel;
class QProgressBar;
class QTabWidget;

namespace quantscope {

class RecipeBar;
class ReportView;

/// Wires the controls and the report's views to the workspace.
class MainWindow : public QMainWindow {
    Q_OBJECT

public:
    MainWindow();

    Workspace& workspace() { return m_workspace; }

protected:
    void dragEnterEvent(QDragEnterEvent* event) override;
    void dropEvent(QDropEvent* event) override;

private:
    void createActions();
    void createStatusBar();
    void showState();
    void showError(const QString& message);

    void openModel(const Path& file);
    void chooseData(const DataRequest& start);
    void chooseTwin();
    void chooseRecipe();
    void exportModel();
    void saveReport();
    void saveRecipe();
    void applyRule(const LayerRule& rule);

    /// Runs a quick file operation, and shows its failure as any other.
    void guarded(const std::function<void()>& action);

    /// "" if the user backs out. A name with no extension gets that of the chosen filter.
    Path askForFile(const QString& title, const QStringList& filters, const Path& suggestion = {},
                    int* chosenFilter = nullptr);

    Workspace m_workspace;
    RecipeBar* m_recipeBar;
    QTabWidget* m_pages;
    ReportView* m_view;
    FormatsView* m_formats;
    QLabel* m_error;
    QLabel* m_status;
    QProgressBar* m_progress;
    QAction* m_cancel = nullptr;
    QList<QAction*> m_needModel;
    QList<QAction*> m_needAnalysis;
    DataRequest m_lastTried; ///< so that a mistake in the data dialog can be corrected, not typed again
};

} // namespace quantscope
