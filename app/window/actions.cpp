#include "app/window/actions.h"

#include <QActionGroup>
#include <QEventLoop>
#include <QMainWindow>
#include <QMenuBar>
#include <QMessageBox>
#include <QToolBar>
#include <QToolButton>

#include "app/input/work_file.h"
#include "app/window/data_dialog.h"
#include "app/window/dialogs.h"
#include "app/window/export_dialog.h"
#include "app/window/preferences.h"
#include "core/analysis/infer.h"
#include "core/analysis/selftest.h"
#include "core/base/files.h"
#include "core/base/text.h"
#include "widgets/report_files.h"
#include "widgets/text.h"

namespace quantscope {

Actions::Actions(QMainWindow* window, Workspace& workspace)
    : QObject(window), m_window(window), m_workspace(workspace) {
    createFileMenu();
    QMenu* edit = m_window->menuBar()->addMenu(tr("&Edit"));
    add(edit, "undo", tr("&Undo"), QKeySequence::Undo, Needs::Nothing, [this] { m_workspace.undo(); });
    add(edit, "redo", tr("&Redo"), tr("Ctrl+Shift+Z"), Needs::Nothing, [this] { m_workspace.redo(); });
    add(edit, "pin", tr("&Pin this run"), tr("Ctrl+P"), Needs::Results, [this] {
        m_workspace.pin(action("pin")->isChecked());
    })->setCheckable(true);
    action("pin")->setToolTip(tr("Keep these results in the cards and plots, to compare the next ones with"));
    createRunMenu();
    createOtherMenus();
    createToolBar();
    connect(&workspace, &Workspace::stateChanged, this, &Actions::showState);
    showState();
}

QAction* Actions::add(QMenu* menu, const char* name, const QString& text, const QKeySequence& keys, Needs needs,
                      const std::function<void()>& slot) {
    QAction* added = menu->addAction(text, keys, this, [this, slot] {
        try {
            slot();
        } catch (const std::exception& error) {
            emit failed(toQt(messageOf(error)));
        }
    });
    added->setObjectName(name);
    m_actions.emplace_back(added, needs);
    return added;
}

QAction* Actions::action(const char* name) const {
    return m_window->findChild<QAction*>(name);
}

void Actions::createFileMenu() {
    QMenu* menu = m_window->menuBar()->addMenu(tr("&File"));
    add(menu, "open", tr("&Open…"), QKeySequence::Open, Needs::Nothing, [this] {
        open(askForFile(m_window, tr("Open a model or saved work"),
                        {tr("Models and saved work (*.onnx *.quantscope)"), tr("All files (*)")}, folder()));
    });
    add(menu, "sample", tr("Open the s&ample"), {}, Needs::Nothing, [this] {
        if (mayDropWork()) m_workspace.run(sampleRequest());
    });
    add(menu, "data", tr("Choose &data…"), tr("Ctrl+D"), Needs::Model,
        [this] { chooseData(m_workspace.request().data); });
    add(menu, "against", tr("&Compare with…"), {}, Needs::Model, [this] { chooseTwin(); })->setCheckable(true);
    action("against")->setToolTip(tr("Measure a quantized model from a file, in place of the recipe's"));
    add(menu, "loadRecipe", tr("&Load recipe…"), {}, Needs::Model, [this] { chooseRecipe(); });
    add(menu, "loadCalibration", tr("Add a saved cali&bration…"), {}, Needs::Model, [this] {
        Request request = m_workspace.request();
        if (!request.data.calibrations
                 .emplace_back(askForFile(m_window, tr("Add a calibration"), {tr("Calibrations (*.json)")}, folder()))
                 .empty())
            m_workspace.run(request);
    });
    menu->addSeparator();
    add(menu, "export", tr("&Export model…"), tr("Ctrl+E"), Needs::Results,
        [this] { ExportDialog(m_workspace, folder(), m_window).exec(); });
    add(menu, "saveWork", tr("Save &work…"), tr("Ctrl+Shift+S"), Needs::Results, [this] { saveWork(); });
    add(menu, "report", tr("Save &report…"), QKeySequence::Save, Needs::Results, [this] { saveReport(); });
    add(menu, "saveRecipe", tr("Save reci&pe…"), {}, Needs::Results, [this] {
        saveAs(tr("Save the recipe"), tr("Recipes (*.json)"), "recipe.json",
               [](const Path& file, Study&, const Request& request, const Analysis& analysis, const Progress&) {
                   replaceFile(file, toJson(withRule(request, analysis, {"*"}).recipe.spelledOut()));
               });
    });
    add(menu, "saveCalibration", tr("Save cal&ibration…"), {}, Needs::Samples, [this] {
        saveAs(tr("Save the calibration"), tr("Calibrations (*.json)"), "calibration.json",
               [](const Path& file, Study& study, const Request& request, const Analysis&, const Progress& progress) {
                   study.saveCalibration(request.recipe, file, progress);
               });
    });
    add(menu, "infer", tr("Save the model's o&utputs…"), {}, Needs::Samples, [this] {
        saveAs(tr("Save the quantized model's outputs"), tr("Arrays (*.npz)"), "outputs.npz",
               [](const Path& file, Study& study, const Request& request, const Analysis& analysis,
                  const Progress& progress) {
                   infer(analysis.quantized, openData(request.data, study.model()), targetOf(request), false, file,
                         progress);
               });
    });
    menu->addSeparator();
    add(menu, "quit", tr("&Quit"), tr("Ctrl+Q"), Needs::Nothing, [this] { m_window->close(); });
}

void Actions::createRunMenu() {
    QMenu* menu = m_window->menuBar()->addMenu(tr("&Run"));
    add(menu, "run", tr("&Run again"), QKeySequence::Refresh, Needs::Model, [this] { m_workspace.reload(); });
    add(menu, "sensitivity", tr("Measure &sensitivity"), {}, Needs::Samples,
        [this] { m_workspace.measureSensitivity(); });
    add(menu, "goal", tr("Find a &mix…"), {}, Needs::Samples, [this] { chooseGoal(); });
    add(menu, "limits", tr("Check against &limits…"), {}, Needs::Samples, [this] { chooseLimits(); });
    add(menu, "selftest", tr("Self-&test"), {}, Needs::Results, [this] {
        m_workspace.perform([this](Study&, const Request&, const Analysis&, const Progress& progress) {
            const SelfTest result = runSelfTest(progress);
            QMetaObject::invokeMethod(
                this, [this, text = toQt(toText(result))] { showText(m_window, tr("Self-test"), text); });
            return result.passed() ? "The self-test passed." : "The self-test failed.";
        });
    });
    add(menu, "cancel", tr("&Cancel"), Qt::Key_Escape, Needs::Nothing, [this] { m_workspace.cancel(); });
}

void Actions::createOtherMenus() {
    QMenu* view = m_window->menuBar()->addMenu(tr("&View"));
    auto* themes = new QActionGroup(this);
    for (const auto& [theme, name, text] : {std::tuple{Theme::System, "system", tr("&System colours")},
                                            {Theme::Light, "light", tr("&Light")},
                                            {Theme::Dark, "dark", tr("&Dark")}}) {
        QAction* added =
            themes->addAction(add(view, name, text, {}, Needs::Nothing, [theme = theme] { chooseTheme(theme); }));
        added->setCheckable(true);
        added->setChecked(theme == chosenTheme());
    }
    QMenu* help = m_window->menuBar()->addMenu(tr("&Help"));
    add(help, "guide", tr("Reading the &plots"), QKeySequence::HelpContents, Needs::Nothing,
        [this] { showGuide(m_window); });
    add(help, "about", tr("&About"), {}, Needs::Nothing, [this] {
        QMessageBox::about(m_window, tr("About Quantscope"),
                           tr("Quantscope %1 inspects, exports and validates quantized ONNX models.\n\nIts plots use "
                              "QCustomPlot, so this program is under the GNU GPL, version 3 or later.")
                               .arg(QUANTSCOPE_VERSION));
    });
}

void Actions::createToolBar() {
    QToolBar* tools = m_window->addToolBar(tr("Actions"));
    tools->setMovable(false);
    for (const auto& group :
         {std::vector{"open", "data", "against"}, {"undo", "redo", "pin", "goal"}, {"export", "saveWork", "report"}}) {
        if (!tools->actions().isEmpty()) tools->addSeparator();
        for (const char* name : group) {
            tools->addAction(action(name));
            qobject_cast<QToolButton*>(tools->widgetForAction(action(name)))->setAutoRaise(false);
        }
    }
}

void Actions::showState() {
    const bool hasResults = m_workspace.analysis() && !m_workspace.isBusy();
    const std::array has{true, !m_workspace.request().model.empty(), hasResults,
                         hasResults && m_workspace.analysis()->report.samples > 0};
    for (const auto& [each, needs] : m_actions) each->setEnabled(has.at(static_cast<size_t>(needs)));
    action("cancel")->setEnabled(m_workspace.isBusy());
    action("undo")->setEnabled(m_workspace.canUndo());
    action("redo")->setEnabled(m_workspace.canRedo());
    action("pin")->setChecked(m_workspace.pinned() != nullptr);
    action("against")->setChecked(!m_workspace.request().against.empty());
}

Path Actions::folder() const {
    const Path& model = m_workspace.request().model;
    return model.empty() || model == sampleRequest().model ? std::filesystem::current_path() : model.parent_path();
}

void Actions::open(const Path& file) {
    if (file.empty() || !mayDropWork()) return;
    if (extensionOf(file) == workExtension) return m_workspace.openWork(file);
    m_workspace.run({.model = file, .target = m_workspace.request().target, .device = m_workspace.request().device});
}

void Actions::takeDropped(const Path& path) {
    const bool isData =
        extensionOf(path) != ".onnx" && extensionOf(path) != workExtension && !m_workspace.request().model.empty();
    isData ? chooseData({.data = path, .images = m_workspace.request().data.images}) : open(path);
}

bool Actions::mayDropWork() {
    if (!m_workspace.hasUnsavedWork()) return true;
    const auto answer =
        QMessageBox::warning(m_window, tr("Unsaved work"), tr("The recipe has changed. Save the work first?"),
                             QMessageBox::Save | QMessageBox::Discard | QMessageBox::Cancel);
    if (answer != QMessageBox::Save || !saveWork()) return answer == QMessageBox::Discard;
    QEventLoop saving;
    connect(&m_workspace, &Workspace::stateChanged, &saving, &QEventLoop::quit);
    saving.exec(QEventLoop::ExcludeUserInputEvents);
    return !m_workspace.hasUnsavedWork();
}

void Actions::chooseData(const DataRequest& start) {
    const std::shared_ptr<const Analysis> analysis = m_workspace.analysis();
    Request request = m_workspace.request();
    const bool inputsKnown = analysis && analysis->report.model == request.model;
    DataDialog dialog(start, inputsKnown ? analysis->quantized.graph.inputs : std::vector<Value>(), m_window);
    if (dialog.exec() != QDialog::Accepted) return;
    request.data = dialog.request();
    m_workspace.run(request);
}

void Actions::chooseTwin() {
    Request request = m_workspace.request();
    request.against = request.against.empty() ? askForFile(m_window, tr("Open the quantized model"),
                                                           {tr("ONNX models (*.onnx)"), tr("All files (*)")}, folder())
                                              : Path();
    request == m_workspace.request() ? showState() : m_workspace.run(request);
}

void Actions::chooseRecipe() {
    const Path file = askForFile(m_window, tr("Load a recipe"), {tr("Recipes (*.json)")}, folder());
    if (file.empty()) return;
    Request request = m_workspace.request();
    request.recipe = loadRecipe(file);
    request.against.clear();
    m_workspace.run(request);
}

void Actions::chooseGoal() {
    Request request = m_workspace.request();
    Goal& goal = request.goal;
    std::optional<double> megabytes =
        goal.maxBytes ? std::optional(static_cast<double>(*goal.maxBytes) / 1e6) : std::nullopt;
    if (!askForNumbers(m_window, tr("Find a mix"),
                       tr("Gives more bits to the layers that need them most. Fill in any of these."),
                       {{"sqnr", tr("Least SQNR of the worst output, in dB"), &goal.minSqnr},
                        {"top1", tr("Largest fall in top-1, in points"), &goal.maxTop1Drop},
                        {"size", tr("Largest size, in MB"), &megabytes}}))
        return;
    goal.maxBytes = megabytes ? std::optional(static_cast<uint64_t>(*megabytes * 1e6)) : std::nullopt;
    request.against.clear();
    m_workspace.run(request);
}

void Actions::chooseLimits() {
    std::vector<NumberField> fields;
    for (const LimitOption& limit : limitOptions())
        fields.push_back(
            {toQt(limit.key), toQt(limit.help + " (" + lowercase(limit.unit) + ")"), &(m_limits.*limit.field)});
    if (askForNumbers(m_window, tr("Check against limits"),
                      tr("As quantscope validate does. With none, its defaults apply."), fields))
        m_workspace.checkLimits(m_limits);
}

bool Actions::saveWork() {
    const Path file = askForFile(m_window, tr("Save the work"), {tr("Saved work (*.quantscope)")}, folder(),
                                 m_workspace.request().model.stem() += workExtension);
    if (!file.empty()) m_workspace.saveWork(file);
    return !file.empty();
}

void Actions::saveReport() {
    const Path file = askForFile(
        m_window, tr("Save the report"),
        {tr("Web page (*.html)"), tr("JSON (*.json)"), tr("Table (*.csv)"), tr("JUnit (*.xml)")}, folder(), "report");
    if (file.empty()) return;
    const std::string extension = extensionOf(file);
    const std::string kind = extension == ".xml"                           ? "junit"
                             : extension == ".json" || extension == ".csv" ? extension.substr(1)
                                                                           : "html";
    // A page's plots are widgets, so it must be made on this thread.
    const std::string page = kind == "html" ? renderReport(m_workspace.analysis()->report, kind) : "";
    m_workspace.perform([=](Study&, const Request& request, const Analysis& analysis, const Progress&) {
        checkOutputPath(file, request.inputs());
        replaceFile(file, kind == "html" ? page : renderReport(analysis.report, kind));
        return "Wrote " + file.string() + ".";
    });
}

void Actions::saveAs(const QString& title, const QString& filter, const Path& suggestion, const Writer& write) {
    const Path file = askForFile(m_window, title, {filter}, folder(), suggestion);
    if (file.empty()) return;
    m_workspace.perform([=](Study& study, const Request& request, const Analysis& analysis, const Progress& progress) {
        checkOutputPath(file, request.inputs());
        write(file, study, request, analysis, progress);
        return "Wrote " + file.string() + ".";
    });
}

} // namespace quantscope
