#include "app/window/main_window.h"

#include <QDragEnterEvent>
#include <QFileDialog>
#include <QLabel>
#include <QMenuBar>
#include <QMessageBox>
#include <QMimeData>
#include <QProgressBar>
#include <QStatusBar>
#include <QTabWidget>
#include <QToolButton>
#include <QVBoxLayout>

#include "app/window/data_dialog.h"
#include "app/window/recipe_bar.h"
#include "core/base/files.h"
#include "core/base/text.h"
#include "widgets/report_files.h"
#include "widgets/report_view.h"
#include "widgets/text.h"

namespace quantscope {

MainWindow::MainWindow()
    : m_recipeBar(new RecipeBar(this)),
      m_pages(new QTabWidget),
      m_view(new ReportView),
      m_formats(new FormatsView),
      m_error(plainLabel({})),
      m_status(plainLabel({})),
      m_progress(new QProgressBar) {
    resize(1280, 800);
    setAcceptDrops(true);
    setContextMenuPolicy(Qt::NoContextMenu);
    createActions();
    addToolBarBreak();
    addToolBar(m_recipeBar);
    createStatusBar();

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
    m_pages->addTab(m_view, tr("Analysis"));
    m_pages->addTab(m_formats, tr("Formats"));

    // The survey is made when it is first looked at.
    const auto surveyIfShown = [this] {
        if (m_pages->currentWidget() == m_formats) m_workspace.surveyFormats();
    };
    connect(m_pages, &QTabWidget::currentChanged, this, surveyIfShown);
    connect(&m_workspace, &Workspace::analysisChanged, this, surveyIfShown, Qt::QueuedConnection);
    connect(m_formats, &FormatsView::ruleRequested, this, &MainWindow::applyRule);

    connect(m_recipeBar, &RecipeBar::edited, &m_workspace, &Workspace::run);
    connect(m_view, &ReportView::ruleRequested, this, &MainWindow::applyRule);
    connect(&m_workspace, &Workspace::stateChanged, this, &MainWindow::showState);
    connect(&m_workspace, &Workspace::failed, this, &MainWindow::showError);
    connect(&m_workspace, &Workspace::announced, m_status, &QLabel::setText);
    connect(&m_workspace, &Workspace::analysisChanged, this, [this] {
        const std::shared_ptr<const Analysis> analysis = m_workspace.analysis();
        const Report& report = analysis->report;
        m_view->display({analysis, &report});
        setWindowTitle(toQt(Path(report.model).filename()) +
                       (report.quantizedModel.empty() ? "" : " / " + toQt(Path(report.quantizedModel).filename())) +
                       " – Quantscope");
        const QString calibrated =
            report.calibrationSamples > 0 ? tr(", calibrated on %1").arg(report.calibrationSamples) : "";
        m_status->setText(report.samples > 0
                              ? tr("Measured on %1 samples of %2").arg(report.samples).arg(toQt(report.data)) +
                                    calibrated
                              : tr("Only weights are measured. Choose data to see activations and outputs."));
    });
    showState();
}

void MainWindow::createActions() {
    QMenu* file = menuBar()->addMenu(tr("&File"));
    QMenu* run = menuBar()->addMenu(tr("&Run"));
    const auto add = [this](QMenu* menu, const char* name, const QString& text, const QKeySequence& keys,
                            const std::function<void()>& slot) {
        QAction* action = menu->addAction(text, keys, this, slot);
        action->setObjectName(name);
        return action;
    };
    QAction* open = add(file, "open", tr("&Open model…"), QKeySequence::Open, [this] {
        openModel(askForFile(tr("Open a model"), {tr("ONNX models (*.onnx)"), tr("All files (*)")}));
    });
    add(file, "sample", tr("Open the s&ample"), {}, [this] { m_workspace.run(sampleRequest()); });
    m_needModel = {add(file, "data", tr("Choose &data…"), tr("Ctrl+D"),
                       [this] { chooseData(m_lastTried.data.empty() ? m_workspace.request().data : m_lastTried); }),
                   add(file, "against", tr("&Compare with…"), {}, [this] { chooseTwin(); }),
                   add(file, "loadRecipe", tr("&Load recipe…"), {}, [this] { chooseRecipe(); }),
                   add(run, "run", tr("&Run again"), QKeySequence::Refresh, [this] { m_workspace.reload(); })};
    m_needModel[1]->setCheckable(true);
    m_needModel[1]->setToolTip(tr("Measure a quantized model from a file, in place of the recipe's"));
    file->addSeparator();
    m_needAnalysis = {add(file, "export", tr("&Export model…"), tr("Ctrl+E"), [this] { exportModel(); }),
                      add(file, "report", tr("Save &report…"), QKeySequence::Save, [this] { saveReport(); }),
                      add(file, "saveRecipe", tr("Save reci&pe…"), {}, [this] { saveRecipe(); })};
    file->addSeparator();
    add(file, "quit", tr("&Quit"), tr("Ctrl+Q"), [this] { close(); });
    m_cancel = add(run, "cancel", tr("&Cancel"), Qt::Key_Escape, [this] { m_workspace.cancel(); });
    add(menuBar()->addMenu(tr("&Help")), "about", tr("&About"), {}, [this] {
        QMessageBox::about(this, tr("About Quantscope"),
                           tr("Quantscope %1 inspects, exports and validates quantized ONNX models.\n\nIts plots use "
                              "QCustomPlot, so this program is under the GNU GPL, version 3 or later.")
                               .arg(QUANTSCOPE_VERSION));
    });

    QToolBar* tools = addToolBar(tr("Actions"));
    tools->setMovable(false);
    for (QAction* action :
         {open, m_needModel[0], m_needModel[1], m_needModel[3], m_needAnalysis[0], m_needAnalysis[1]}) {
        tools->addAction(action);
        qobject_cast<QToolButton*>(tools->widgetForAction(action))->setAutoRaise(false);
    }
}

void MainWindow::createStatusBar() {
    auto* cancel = new QToolButton;
    cancel->setDefaultAction(m_cancel);
    m_status->setObjectName("status");
    m_status->setSizePolicy(QSizePolicy::Ignored, QSizePolicy::Preferred);
    m_progress->setFixedWidth(220);
    statusBar()->addWidget(m_status, 1);
    statusBar()->addPermanentWidget(m_progress);
    statusBar()->addPermanentWidget(cancel);
    connect(&m_workspace, &Workspace::progressed, this, [this](const QString& stage, int percent) {
        m_status->setText(stage + "…");
        m_progress->setRange(0, percent < 0 ? 0 : 100);
        m_progress->setValue(percent);
    });
}

void MainWindow::showState() {
    const bool isBusy = m_workspace.isBusy();
    const std::shared_ptr<const Analysis> analysis = m_workspace.analysis();
    if (isBusy) m_error->hide();
    m_formats->display(m_workspace.survey());
    m_progress->setVisible(isBusy);
    m_cancel->setEnabled(isBusy);
    for (QAction* action : m_needModel) action->setEnabled(!m_workspace.request().model.empty());
    for (QAction* action : m_needAnalysis) action->setEnabled(analysis && !isBusy);
    m_needModel[1]->setChecked(!m_workspace.request().against.empty());
    m_recipeBar->display(m_workspace.request(), analysis && analysis->isRepairOnly);
}

void MainWindow::showError(const QString& message) {
    m_error->setText(message);
    m_error->show();
    m_status->clear();
}

void MainWindow::guarded(const std::function<void()>& action) {
    try {
        action();
    } catch (const std::exception& error) {
        showError(toQt(messageOf(error)));
    }
}

Path MainWindow::askForFile(const QString& title, const QStringList& filters, const Path& suggestion,
                            int* chosenFilter) {
    const Path folder =
        m_workspace.request().model == sampleRequest().model ? Path() : m_workspace.request().model.parent_path();
    QFileDialog dialog(this, title, toQt(folder));
    dialog.setNameFilters(filters);
    dialog.setFileMode(suggestion.empty() ? QFileDialog::ExistingFile : QFileDialog::AnyFile);
    if (!suggestion.empty()) {
        dialog.setAcceptMode(QFileDialog::AcceptSave);
        dialog.selectFile(toQt(suggestion));
        const auto follow = [&dialog](const QString& filter) {
            dialog.setDefaultSuffix(filter.section('.', -1).chopped(1));
        };
        connect(&dialog, &QFileDialog::filterSelected, &dialog, follow);
        follow(filters[0]);
    }
    if (dialog.exec() != QDialog::Accepted) return {};
    if (chosenFilter != nullptr) *chosenFilter = static_cast<int>(filters.indexOf(dialog.selectedNameFilter()));
    return dialog.selectedFiles()[0].toStdString();
}

void MainWindow::openModel(const Path& file) {
    if (file.empty()) return;
    m_lastTried = {};
    m_workspace.run({.model = file, .target = m_workspace.request().target});
}

void MainWindow::chooseData(const DataRequest& start) {
    const std::shared_ptr<const Analysis> analysis = m_workspace.analysis();
    Request request = m_workspace.request();
    const bool inputsKnown = analysis && analysis->report.model == request.model;
    DataDialog dialog(start, inputsKnown ? analysis->quantized.graph.inputs : std::vector<Value>(), this);
    if (dialog.exec() != QDialog::Accepted) return;
    request.data = m_lastTried = dialog.request();
    m_workspace.run(request);
}

void MainWindow::chooseTwin() {
    Request request = m_workspace.request();
    request.against = request.against.empty() ? askForFile(tr("Open the quantized model"),
                                                           {tr("ONNX models (*.onnx)"), tr("All files (*)")})
                                              : Path();
    request == m_workspace.request() ? showState() : m_workspace.run(request);
}

void MainWindow::chooseRecipe() {
    const Path file = askForFile(tr("Load a recipe"), {tr("Recipes (*.json)")});
    if (file.empty()) return;
    guarded([&] {
        Request request = m_workspace.request();
        request.recipe = loadRecipe(file);
        request.against.clear();
        m_workspace.run(request);
    });
}

void MainWindow::applyRule(const LayerRule& rule) {
    Request request = m_workspace.request();
    request.against.clear();
    request.recipe.add(rule);
    m_workspace.run(request);
}

void MainWindow::exportModel() {
    int style = 0;
    const Path file =
        askForFile(tr("Export the quantized model"), {tr("QDQ model (*.onnx)"), tr("QOperator model (*.onnx)")},
                   m_workspace.request().model.stem() += "_quantized.onnx", &style);
    if (!file.empty()) m_workspace.exportModel(file, style == 1 ? Style::QOperator : Style::Qdq);
}

void MainWindow::saveReport() {
    const Path file = askForFile(tr("Save the report"),
                                 {tr("Web page (*.html)"), tr("JSON (*.json)"), tr("Table (*.csv)")}, "report");
    if (file.empty()) return;
    guarded([&] {
        checkOutputPath(file, std::array{m_workspace.request().model, m_workspace.request().data.labels});
        replaceFile(file, renderReport(m_workspace.analysis()->report, extensionOf(file).substr(1)));
        m_status->setText(tr("Wrote %1.").arg(toQt(file)));
    });
}

void MainWindow::saveRecipe() {
    const Path file = askForFile(tr("Save the recipe"), {tr("Recipes (*.json)")}, "recipe.json");
    if (file.empty()) return;
    guarded([&] {
        replaceFile(file, toJson(m_workspace.request().recipe.spelledOut()));
        m_status->setText(tr("Wrote %1.").arg(toQt(file)));
    });
}

void MainWindow::dragEnterEvent(QDragEnterEvent* event) {
    if (event->mimeData()->urls().value(0).isLocalFile()) event->acceptProposedAction();
}

void MainWindow::dropEvent(QDropEvent* event) {
    const Path path = event->mimeData()->urls().value(0).toLocalFile().toStdString();
    if (extensionOf(path) == ".onnx" || m_workspace.request().model.empty()) return openModel(path);
    // The dialog waits until the drop is over, or the other application would hang in it.
    QMetaObject::invokeMethod(
        this, [this, path] { chooseData({.data = path, .images = m_workspace.request().data.images}); },
        Qt::QueuedConnection);
}

} // namespace quantscope
