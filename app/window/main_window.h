#pragma once

#include <QMainWindow>

#include "app/window/what_if.h"
#include "app/window/workspace.h"

class QLabel;
class QProgressBar;
class QTabWidget;

namespace quantscope {

class Actions;
class RecipeBar;
class ReportView;
class StartPage;

/// Wires the controls and the report's views to the workspace.
class MainWindow : public QMainWindow {
    Q_OBJECT

public:
    MainWindow();

    Workspace& workspace() { return m_workspace; }
    WhatIf& whatIf() { return m_whatIf; }

protected:
    void dragEnterEvent(QDragEnterEvent* event) override;
    void dropEvent(QDropEvent* event) override;
    void closeEvent(QCloseEvent* event) override;

private:
    void createPages();
    void createStatusBar();
    void connectViews();
    void showState();
    void showAnalysis();
    void showError(const QString& message);
    void applyRule(const LayerRule& rule);

    Workspace m_workspace;
    WhatIf m_whatIf;
    Actions* m_actions;
    RecipeBar* m_recipeBar;
    QTabWidget* m_pages;
    StartPage* m_start;
    ReportView* m_view;
    FormatsView* m_formats;
    QLabel* m_error;
    QLabel* m_status;
    QProgressBar* m_progress;
};

} // namespace quantscope
