// Drives the window as a user does: by its actions, dialogs and clicks.

#include <QAbstractItemModelTester>
#include <QApplication>
#include <QComboBox>
#include <QFileDialog>
#include <QHeaderView>
#include <QLabel>
#include <QLineEdit>
#include <QListWidget>
#include <QMessageBox>
#include <QPlainTextEdit>
#include <QPushButton>
#include <QSettings>
#include <QSignalSpy>
#include <QTabBar>
#include <QTabWidget>
#include <QTimer>

#include "app/window/main_window.h"
#include "core/base/files.h"
#include "core/model/onnx_file.h"
#include "tests/support/support.h"
#include "widgets/plots/chart_view.h"
#include "widgets/text.h"
#include "widgets/views/graph_view.h"
#include "widgets/views/layer_table.h"
#include "widgets/views/report_view.h"

using namespace quantscope;
using namespace quantscope::test;

class WindowTest : public QObject {
    Q_OBJECT

    Folder m_folder;
    Tensor m_samples = Random().normal({12, 3, 8, 8}); // too few to hold any out
    Path m_model = m_folder.save("it's $float.onnx", smallCnn());
    Path m_data = m_folder.save("data.npz", {{"x", m_samples}});
    std::unique_ptr<MainWindow> m_window;

    template <class Widget>
    Widget* child(const QString& name = {}) {
        return m_window->findChild<Widget*>(name);
    }

    const Report& report() { return m_window->workspace().analysis()->report; }
    bool finishes() {
        return QTest::qWaitFor([&] { return !m_window->workspace().isBusy(); }, 60'000);
    }

    void inDialog(const char* action, const std::function<void(QWidget*)>& use) {
        QTimer::singleShot(0, this, [&] {
            QWidget* dialog = QApplication::activeModalWidget();
            use(dialog);
            if (QTest::currentTestFailed()) dialog->close();
        });
        child<QAction>(action)->trigger();
    }

    /// Triggers an action, types into a field of the dialog that it opens, and presses Return.
    bool answer(const char* action, const char* field, const Path& text) {
        inDialog(action, [&](QWidget* dialog) {
            auto* edit = dialog->findChild<QLineEdit*>(field);
            edit->setText(toQt(text));
            QTest::keyClick(edit, Qt::Key_Return);
        });
        return finishes();
    }

    /// What the dialog then says, and its equal command.
    std::pair<QString, QString> exportTo(const Path& file) {
        std::pair<QString, QString> said;
        inDialog("export", [&](QWidget* dialog) {
            dialog->findChild<QLineEdit*>("file")->setText(toQt(file));
            QTest::keyClick(dialog, Qt::Key_Return);
            finishes();
            said = {dialog->findChild<QLabel*>("result")->text(),
                    dialog->findChild<QPlainTextEdit*>("command")->toPlainText()};
            dialog->close();
        });
        return said;
    }

    bool changeLayer(int layer, const char* operand, const QString& format) {
        child<ReportView>()->selectLayer(layer);
        auto* box = child<QComboBox>(operand);
        box->setCurrentIndex(box->findData(format));
        emit box->activated(box->currentIndex());
        return finishes();
    }

    bool openWithData() { return answer("open", "fileNameEdit", m_model) && answer("data", "data", m_data); }

    bool choose(const char* setting, const QString& value) {
        auto* box = child<QComboBox>(setting);
        box->setCurrentText(value);
        emit box->textActivated(value);
        return finishes();
    }

private slots:
    void initTestCase() {
        QSettings::setPath(QSettings::NativeFormat, QSettings::UserScope, toQt(m_folder / "settings"));
    }

    void init() {
        m_window = std::make_unique<MainWindow>();
        m_window->show();
        QVERIFY(QTest::qWaitForWindowExposed(m_window.get()));
    }

    void cleanup() { m_window.reset(); }

    void showsWeightsAtOnceAndEverythingWithData() {
        const QAbstractItemModelTester tester(child<LayerModel>());
        QVERIFY(!child<QAction>("export")->isEnabled());
        QVERIFY(answer("open", "fileNameEdit", m_model));
        QCOMPARE(child<LayerTable>()->model()->rowCount(), 3);
        QVERIFY(child<ChartView>("errors")->chart().series[2].x.isEmpty());

        const QSignalSpy progress(&m_window->workspace(), &Workspace::progressed);
        QVERIFY(answer("data", "data", m_data));
        QVERIFY(progress.contains(QVariantList{"Comparing", 100, -1}));
        QCOMPARE(child<ChartView>("errors")->chart().series[2].y[3],
                 layerNamed(report(), "classifier").activity.cumulative.sqnrDb());
        for (const int operand : {0, 1, 2}) {
            child<QTabBar>("topic")->setCurrentIndex(operand);
            for (const char* name : {"first", "second", "third"}) {
                for (const Series& series : child<ChartView>(name)->chart().series) QVERIFY2(!series.x.isEmpty(), name);
            }
        }
    }

    void oneSelectionDrivesTableAndPlots() {
        QVERIFY(openWithData());
        auto* table = child<LayerTable>();
        const QHeaderView* header = table->horizontalHeader();
        const int cumulative = LayerModel::firstFigure + 2;
        QTest::mouseClick(header->viewport(), Qt::LeftButton, {},
                          {header->sectionViewportPosition(cumulative) + 20, 5});
        const auto cell = [&](int row, int column) { return table->model()->index(row, column); };
        for (int row = 1; row < 4; ++row)
            QVERIFY(cell(row - 1, cumulative).data().toDouble() <= cell(row, cumulative).data().toDouble());

        QTest::mouseClick(table->viewport(), Qt::LeftButton, {}, table->visualRect(cell(3, 1)).center());
        VERIFY_CONTAINS(child<QLabel>("layerName")->text(), cell(3, 1).data().toString());
        const Chart before = child<ChartView>("second")->chart();

        auto* errors = child<ChartView>("errors");
        QTest::qWait(50); // for the queued replot to lay out the axes
        QTest::mouseClick(errors->childAt(errors->positionOf(4)), Qt::LeftButton, {}, errors->positionOf(4));
        QCOMPARE(child<ReportView>()->selectedLayer(), 3);
        QCOMPARE(table->currentIndex().siblingAtColumn(1).data().toString(), "classifier");
        QVERIFY(child<ChartView>("second")->chart().series[0].y != before.series[0].y);

        auto* graph = child<GraphView>();
        child<QTabWidget>("lists")->setCurrentWidget(graph);
        QCOMPARE(report().layers[2].parents, (std::vector<std::string>{"first", "second"}));
        QTest::mouseClick(graph->viewport(), Qt::LeftButton, {}, graph->boxOf(2).center());
        QCOMPARE(table->currentIndex().siblingAtColumn(1).data().toString(), "sum");
    }

    void exportsTheModelThatItShows() {
        QVERIFY(openWithData() && choose("granularity", "tensor"));
        QVERIFY(changeLayer(0, "layer-activations", "int8"));
        const auto [result, command] = exportTo(m_folder / "exported");
        VERIFY_CONTAINS(result, "passed the onnx checker");
        const std::string bytes = File::open(m_folder / "exported.onnx").readAll();
        std::filesystem::remove(m_folder / "exported.onnx");
        QCOMPARE(runProgram("/bin/sh", {"-c", BINARY_FOLDER "/" + command.toStdString()}).status, 0);
        QVERIFY(File::open(m_folder / "exported.onnx").readAll() == bytes);
        const Model exported = loadModel(m_folder / "exported.onnx");
        QCOMPARE(exported.graph.constants.at("w1_s").size(), 1);
        VERIFY_NEAR(stockSqnr(smallCnn(), exported, datasetOf({{m_samples}})), report().outputs[0].error.sqnrDb(),
                    0.01);
    }

    void showsWhereAQuantizedModelSaturatesAndRepairsIt() {
        const Path risky = m_folder / "risky.onnx";
        QCOMPARE(
            run({"quantize", m_model, "--data", m_data, "--allow-pair-saturation", "--style", "qoperator", "-o", risky})
                .status,
            0);
        QVERIFY(answer("open", "fileNameEdit", risky) && answer("data", "data", m_data) &&
                choose("target", "ort-avx2"));
        QVERIFY(!child<ChartView>("saturation")->chart().series[1].x.isEmpty());
        QCOMPARE(verdictOf(report()).figure, "Fails");
        child<ReportView>()->selectLayer(report().findings[0].layer.empty() ? report().layers[0].name
                                                                            : report().findings[0].layer);
        child<QTabBar>("topic")->setCurrentIndex(3);
        QVERIFY(!child<ChartView>("third")->chart().isEmpty());
        QTest::mouseClick(child<QPushButton>("apply"), Qt::LeftButton);
        QVERIFY(finishes());
        QCOMPARE(report().riskyPairs(), 0);
        QCOMPARE(child<QComboBox>("pair-repair")->currentText(), "always");
        exportTo(m_folder / "repaired.onnx");
        QCOMPARE(
            run({"validate", m_model, m_folder / "repaired.onnx", "--data", m_data, "--target", "ort-avx2"}).status, 0);
    }

    void checksPhotosBeforeItRuns() {
        std::filesystem::create_directory(m_folder / "photos");
        for (int i = 0; i < 5; ++i) {
            const Tensor pixels = Random(i).bytes(DataType::UInt8, {16 * 16 * 4});
            QImage(pixels.values<uint8_t>().data(), 16, 16, QImage::Format_RGBX8888)
                .save(toQt(m_folder / "photos" / (std::to_string(i) + ".png")));
        }
        QVERIFY(answer("open", "fileNameEdit", m_model));
        inDialog("data", [&](QWidget* dialog) {
            const auto says = [&](const char* text) {
                return QTest::qWaitFor([&] { return dialog->findChild<QLabel*>("fit")->text().contains(text); });
            };
            auto* field = dialog->findChild<QLineEdit*>("data");
            field->setText(toQt(m_folder / "photos"));
            QTest::keyClick(field, Qt::Key_Return);
            QVERIFY(says("Not ready") && dialog->isVisible());
            dialog->findChild<QComboBox*>("preset")->setCurrentIndex(2);
            QVERIFY(says("5 samples fit") && !dialog->findChild<QLabel*>("preview")->pixmap().isNull());
            QTest::keyClick(field, Qt::Key_Return);
        });
        QVERIFY(finishes());
        QCOMPARE(report().samples, 5);
        VERIFY_CONTAINS(report().layers[0].activity.worstSamples.at(0).name.c_str(), ".png");
        VERIFY_CONTAINS(exportTo(m_folder / "photos.onnx").first, "ran a sample as predicted");
    }

    void aChangeIsEstimatedUndoneAndRedone() {
        m_window->workspace().run({m_model, {.data = m_data}, {}, {{{"tune", "none"}}}}); // as the estimate is
        QVERIFY(finishes());
        const auto first = m_window->workspace().analysis();
        child<QAction>("pin")->trigger();
        QSignalSpy estimates(&m_window->whatIf(), &WhatIf::estimated);
        child<ReportView>()->selectLayer(3);
        m_window->whatIf().tryOut({{}, {{"classifier", {{"weights", "int4"}}}}});
        QVERIFY(estimates.wait() && changeLayer(3, "layer-weights", "int4"));
        VERIFY_NEAR(estimates[0][0].toDouble(), first->report.layers[3].activity.local.sqnrDb(), 5);
        VERIFY_NEAR(estimates[0][1].toDouble(), layerNamed(report(), "classifier").activity.local.sqnrDb(), 5);
        QCOMPARE(child<ChartView>("errors")->chart().series[3].y.back(),
                 first->report.layers[3].activity.cumulative.sqnrDb());
        QCOMPARE(child<ChartView>("bits")->chart().series[1].name, "int4");

        const auto second = m_window->workspace().analysis();
        child<QAction>("undo")->trigger();
        QVERIFY(m_window->workspace().analysis() == first && m_window->workspace().request().recipe.rules.empty());
        child<QAction>("redo")->trigger();
        QCOMPARE(m_window->workspace().analysis(), second);
    }

    void draggingALimitClips() {
        QVERIFY(openWithData() && choose("calibration", "minmax"));
        child<ReportView>()->selectLayer(1);
        child<QTabBar>("topic")->setCurrentIndex(1);
        QTest::qWait(50);
        auto* values = child<ChartView>("first");
        const QVector<double> limits = values->chart().limits;
        QWidget* plot = values->childAt(values->positionOf(limits[1]));
        QTest::mousePress(plot, Qt::LeftButton, {}, values->positionOf(limits[1]));
        QTest::mouseMove(plot, values->positionOf(limits[1] / 3));
        QTest::mouseRelease(plot, Qt::LeftButton, {}, values->positionOf(limits[1] / 3));
        QVERIFY(finishes());
        VERIFY_NEAR(values->chart().limits[1] / limits[1], 1.0 / 3, 0.08);
        VERIFY_ABOVE(report().layers[1].clippedPercent().value_or(0), 1);
    }

    void findsAMixAndMeasuresSensitivity() {
        QVERIFY(openWithData() && choose("weights", "int4") && answer("goal", "sqnr", "30"));
        QVERIFY(report().passed() && !child<ChartView>("mixes")->chart().isEmpty());
        child<QAction>("sensitivity")->trigger();
        QVERIFY(finishes() && !child<ChartView>("sensitivity")->chart().isEmpty());
        QVERIFY(answer("limits", "min-sqnr", "90"));
        QCOMPARE(verdictOf(report()).figure, "Fails");
    }

    void savedWorkOpensAfterItsFolderHasMoved() {
        std::filesystem::create_directory(m_folder / "here");
        QVERIFY(answer("open", "fileNameEdit", m_folder.save("here/model.onnx", smallCnn())));
        QVERIFY(answer("data", "data", m_folder.save("here/data.npz", {{"x", m_samples}})) &&
                changeLayer(3, "layer-weights", "nf4"));
        const Request request = m_window->workspace().request();
        Report before = report();
        inDialog("quit",
                 [](QWidget* question) { qobject_cast<QMessageBox*>(question)->button(QMessageBox::Cancel)->click(); });
        QVERIFY(m_window->isVisible() && m_window->isWindowModified());
        QVERIFY(answer("saveWork", "fileNameEdit", m_folder / "here/work") && !m_window->isWindowModified());

        std::filesystem::rename(m_folder / "here", m_folder / "there");
        init();
        QVERIFY(answer("open", "fileNameEdit", m_folder / "there/work.quantscope"));
        QCOMPARE(m_window->workspace().request().recipe, request.recipe);
        before.model = m_folder / "there/model.onnx";
        QCOMPARE(toJson(report()), toJson(before));
        const QSignalSpy progress(&m_window->workspace(), &Workspace::progressed);
        QVERIFY(choose("target", "tflite") && report().target == "tflite");
        QVERIFY(std::ranges::none_of(progress, [](const QVariantList& news) { return news[0] == "Calibrating"; }));
        VERIFY_CONTAINS(child<QListWidget>("recent")->item(0)->text(), "there/work.quantscope");

        QVERIFY(m_window->workspace().analysis() &&
                answer("open", "fileNameEdit", m_folder.write("bad.quantscope", "PK")));
        VERIFY_CONTAINS(child<QLabel>("error")->text(), "bad.quantscope");
    }

    void plotsSaveInEveryForm() {
        QVERIFY(openWithData());
        for (const auto& [kind, sign] :
             {std::pair{"png", "PNG"}, {"svg", "cumulative</text>"}, {"pdf", "%PDF"}, {"csv", "cumulative,4,"}})
            QVERIFY2(child<ChartView>("errors")->rendered(kind, {600, 300}).contains(sign), kind);
    }

    void comparesFormatsAndExportsAMix() {
        m_window->workspace().run({m_model, {.data = m_data}, {}, {{{"tune", "none"}}}}); // as the survey is
        QVERIFY(finishes());
        child<QTabWidget>("pages")->setCurrentIndex(2);
        QVERIFY(finishes());
        auto* map = child<QTableView>("formatErrors");
        const QModelIndex cell = map->model()->index(3, static_cast<int>(WeightFormat::Nf4));
        QTest::mouseClick(map->viewport(), Qt::LeftButton, {}, map->visualRect(cell).center());
        QCOMPARE(child<QLabel>("packedBytes")->text().split(' ').size(), 32);
        QCOMPARE(child<ChartView>("bySize")->chart().series.size(), 6);

        QTest::mouseClick(child<QPushButton>("useFormat"), Qt::LeftButton);
        QVERIFY(finishes());
        VERIFY_CONTAINS(child<QLabel>("layerName")->toolTip(), "classifier");
        exportTo(m_folder / "mix.onnx");
        VERIFY_NEAR(layerNamed(report(), "classifier").weights.sqnrDb(), cell.data().toDouble(), 0.051);
        QCOMPARE(countOf(loadModel(m_folder / "mix.onnx"), "MatMulBnb4"), 1);
    }

    void anErrorKeepsWhatWasThere() {
        QVERIFY(openWithData());
        const auto shown = m_window->workspace().analysis();
        const Path broken = m_folder.write("<b>broken.onnx", "not a model");
        QVERIFY(answer("open", "fileNameEdit", broken));
        QVERIFY(child<QLabel>("error")->isVisible());
        QCOMPARE("quantscope: " + child<QLabel>("error")->text() + "\n", run({"analyze", broken}).errors);
        QCOMPARE(m_window->workspace().analysis(), shown);
        QCOMPARE(m_window->workspace().request().model, m_model);
        QVERIFY(choose("calibration", "minmax") && !child<QLabel>("error")->isVisible());
    }

    void cancelKeepsWhatWasThereAndDropsTheRun() {
        QVERIFY(openWithData());
        Workspace& workspace = m_window->workspace();
        const QSignalSpy changes(&workspace, &Workspace::analysisChanged);
        QSignalSpy progress(&workspace, &Workspace::progressed);
        child<QAction>("sample")->trigger();
        QVERIFY(progress.wait());
        child<QAction>("cancel")->trigger();
        QCOMPARE(child<QLabel>("status")->text(), "Cancelled.");
        QVERIFY(!workspace.isBusy() && !child<QLabel>("error")->isVisible());

        QVERIFY(choose("calibration", "minmax")); // it queues behind the cancelled job, so that one is over
        QCOMPARE(changes.size(), 1);
        QCOMPARE(report().model, m_model.string());
    }

    void closingInMidRunIsSafe() {
        QSignalSpy progress(&m_window->workspace(), &Workspace::progressed);
        child<QAction>("sample")->trigger();
        QVERIFY(progress.wait() && m_window->workspace().isBusy());
        m_window.reset();
        QCoreApplication::processEvents();
    }
};

QTEST_MAIN(WindowTest)
#include "window_test.moc"
