#include "app/window/main_window.h"

#include <QDragEnterEvent>
#include <QMimeData>
#include <QProgressBar>
#include <QStatusBar>
#include <QTabWidget>
#include <QToolButton>
#include <QVBoxLayout>

#include "app/window/actions.h"
#include "app/window/preferences.h"
#include "app/window/recipe_bar.h"
#include "app/window/start_page.h"
#include "widgets/text.h"
#include "widgets/views/report_view.h"

namespace quantscope {

MainWindow::MainWindow()
    : m_actions(new Actions(this, m_workspace)),
      m_recipeBar(new RecipeBar(this)),
      m_pages(new QTabWidget),
      m_start(new StartPage),
      m_view(new ReportView),
      m_formats(new FormatsView),
      m_error(plainLabel({})),
      m_status(plainLabel({})),
      m_progress(new QProgressBar) {
    setWindowTitle("Quantscope[*]");
    resize(1280, 800);
    setAcceptDrops(true);
    setContextMenuPolicy(Qt::NoContextMenu);
    addToolBarBreak();
    addToolBar(m_recipeBar);
    createPages();
    createStatusBar();
    connectViews();
    restoreLayout(*this);
    showState();
}

void MainWindow::createPages() {
    m_error->setObjectName("error");
    m_error->setWordWrap(true);
    m_error->setStyleSheet(
        "background: #fde7dc; color: #6b1d00; border: 1px solid #d55e00; border-radius: 4px; padding: 8px");
    m_error->hide();
    setCentralWidget(new QWidget);
    auto* layout = new QVBoxLayout(centralWidget());
    layout->setContentsMargins(6, 6, 6, 0);
    layout->addWidget(m_error);
    layout->addWidget(m_pages, 1);
    m_pages->setObjectName("pages");
    m_pages->setTabPosition(QTabWidget::West);
    m_pages->setDocumentMode(true);
    for (const auto& [page, title] : std::initializer_list<std::pair<QWidget*, QString>>{
             {m_start, tr("Start")}, {m_view, tr("Analysis")}, {m_formats, tr("Formats")}}) {
        const int index = m_pages->addTab(page, title);
        addAction(title, QKeySequence(Qt::CTRL | static_cast<Qt::Key>(Qt::Key_1 + index)), this, [this, index] {
            if (m_pages->isTabEnabled(index)) m_pages->setCurrentIndex(index);
        });
    }
}

void MainWindow::createStatusBar() {
    auto* cancel = new QToolButton;
    cancel->setDefaultAction(findChild<QAction*>("cancel"));
    m_status->setObjectName("status");
    m_status->setSizePolicy(QSizePolicy::Ignored, QSizePolicy::Preferred);
    m_progress->setFixedWidth(220);
    statusBar()->addWidget(m_status, 1);
    statusBar()->addPermanentWidget(m_progress);
    statusBar()->addPermanentWidget(cancel);
    connect(&m_workspace, &Workspace::progressed, this, [this](const QString& stage, int percent, int secondsLeft) {
        m_status->setText(stage + "…" + (secondsLeft >= 0 ? tr(" about %1 s left").arg(secondsLeft) : ""));
        m_progress->setRange(0, percent < 0 ? 0 : 100);
        m_progress->setValue(percent);
    });
}

void MainWindow::connectViews() {
    connect(&m_workspace, &Workspace::stateChanged, this, &MainWindow::showState);
    connect(&m_workspace, &Workspace::analysisChanged, this, &MainWindow::showAnalysis);
    connect(&m_workspace, &Workspace::failed, this, &MainWindow::showError);
    connect(&m_workspace, &Workspace::announced, m_status,
            [this](const QString& text) { m_status->setText(text.section('\n', 0, 0)); });
    connect(&m_workspace, &Workspace::opened, this, [this](const Path& file) {
        addRecentFile(file);
        m_start->refresh();
    });
    connect(m_actions, &Actions::failed, this, &MainWindow::showError);
    connect(m_start, &StartPage::actionRequested, this,
            [this](const QString& name) { findChild<QAction*>(name)->trigger(); });
    connect(m_start, &StartPage::fileRequested, m_actions, &Actions::open);
    connect(m_recipeBar, &RecipeBar::edited, &m_workspace, &Workspace::run);

    // The survey is made when it is first looked at.
    const auto surveyIfShown = [this] {
        if (m_pages->currentWidget() == m_formats) m_workspace.surveyFormats();
    };
    connect(m_pages, &QTabWidget::currentChanged, this, surveyIfShown);
    connect(&m_workspace, &Workspace::analysisChanged, this, surveyIfShown, Qt::QueuedConnection);

    connect(m_view, &ReportView::layerSelected, this, [this](const std::string& layer) {
        m_formats->selectLayer(layer);
        m_whatIf.watch(m_workspace.request(), m_workspace.analysis(), layer);
    });
    connect(m_formats, &FormatsView::layerSelected, m_view, qOverload<const std::string&>(&ReportView::selectLayer));
    connect(m_view, &ReportView::ruleRequested, this, &MainWindow::applyRule);
    connect(m_formats, &FormatsView::ruleRequested, this, &MainWindow::applyRule);
    connect(m_view, &ReportView::sensitivityRequested, findChild<QAction*>("sensitivity"), &QAction::trigger);
    connect(&m_whatIf, &WhatIf::estimated, m_view, &ReportView::showEstimate);
}

void MainWindow::showState() {
    const std::shared_ptr<const Analysis> analysis = m_workspace.analysis();
    if (m_workspace.isBusy()) m_error->hide();
    m_progress->setVisible(m_workspace.isBusy());
    for (int page = 1; page < m_pages->count(); ++page) m_pages->setTabEnabled(page, analysis != nullptr);
    m_formats->display(m_workspace.survey());
    m_recipeBar->display(m_workspace.request(), analysis && analysis->report.isRepairOnly);
    setWindowModified(m_workspace.hasUnsavedWork());
}

void MainWindow::showAnalysis() {
    const std::shared_ptr<const Analysis> analysis = m_workspace.analysis();
    const std::shared_ptr<const Analysis> pinned = m_workspace.pinned();
    const Report& report = analysis->report;
    m_view->display({analysis, &report}, {pinned, pinned && pinned != analysis ? &pinned->report : nullptr});
    m_pages->setTabEnabled(1, true);
    if (m_pages->currentWidget() == m_start) m_pages->setCurrentWidget(m_view);
    setWindowTitle(toQt(Path(report.model).filename()) +
                   (report.quantizedModel.empty() ? "" : " / " + toQt(Path(report.quantizedModel).filename())) +
                   "[*] – Quantscope");
    const QString calibrated =
        report.calibrationSamples > 0 ? tr(", calibrated on %1").arg(report.calibrationSamples) : "";
    m_status->setText(report.samples > 0
                          ? tr("Measured on %1 samples of %2").arg(report.samples).arg(toQt(report.data)) + calibrated
                          : tr("Only weights are measured. Choose data to see activations and outputs."));
}

void MainWindow::showError(const QString& message) {
    m_error->setText(message);
    m_error->show();
    m_status->clear();
}

void MainWindow::applyRule(const LayerRule& rule) {
    const Request request = withRule(m_workspace.request(), *m_workspace.analysis(), rule);
    m_whatIf.tryOut(request.recipe);
    m_workspace.run(request);
}

void MainWindow::dragEnterEvent(QDragEnterEvent* event) {
    if (event->mimeData()->urls().value(0).isLocalFile()) event->acceptProposedAction();
}

void MainWindow::dropEvent(QDropEvent* event) {
    // A dialog waits until the drop is over, or the other application would hang in it.
    const Path path = event->mimeData()->urls().value(0).toLocalFile().toStdString();
    QMetaObject::invokeMethod(this, [this, path] { m_actions->takeDropped(path); }, Qt::QueuedConnection);
}

void MainWindow::closeEvent(QCloseEvent* event) {
    event->setAccepted(m_actions->mayDropWork());
    saveLayout(*this);
}

} // namespace quantscope
