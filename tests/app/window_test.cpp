// Drives the window as a user does: by its actions, dialogs and clicks.

#include <QAbstractItemModelTester>
#include <QApplication>
#include <QComboBox>
#include <QFileDialog>
#include <QHeaderView>
#include <QLabel>
#include <QLineEdit>
#include <QPushButton>
#include <QSignalSpy>
#include <QTabBar>
#include <QTabWidget>
#include <QTextBrowser>
#include <QTimer>

#include "app/window/main_window.h"
#include "core/model/onnx_file.h"
#include "tests/support/support.h"
#include "widgets/chart_view.h"
#include "widgets/layer_table.h"
#include "widgets/report_view.h"
#include "widgets/text.h"

using namespace quantscope;
using namespace quantscope::test;

class WindowTest : public QObject {
    Q_OBJECT

    Folder m_folder;
    Tensor m_samples = Random().normal({12, 3, 8, 8}); // too few to hold any out
    Path m_model = m_folder.save("float.onnx", smallCnn());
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

    /// Triggers an action, types into a field of the dialog that it opens, and presses Return.
    bool answer(const char* action, const char* field, const Path& text) {
        QTimer::singleShot(0, this, [&] {
            auto* edit = QApplication::activeModalWidget()->findChild<QLineEdit*>(field);
            edit->setText(toQt(text));
            QTest::keyClick(edit, Qt::Key_Return);
        });
        child<QAction>(action)->trigger();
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
        QVERIFY(progress.contains(QVariantList{"Comparing", 100}));
        QCOMPARE(child<ChartView>("errors")->chart().series[2].y[3],
                 layerNamed(report(), "classifier").activity.cumulative.sqnrDb());
        for (const int operand : {0, 1}) {
            child<QTabBar>("operand")->setCurrentIndex(operand);
            for (const char* name : {"values", "amax", "e8m0"}) {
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
        const Chart before = child<ChartView>("amax")->chart();

        auto* errors = child<ChartView>("errors");
        QTest::qWait(50); // for the queued replot to lay out the axes
        QTest::mouseClick(errors->childAt(errors->positionOfLayer(3)), Qt::LeftButton, {}, errors->positionOfLayer(3));
        QCOMPARE(child<ReportView>()->selectedLayer(), 3);
        QCOMPARE(table->currentIndex().siblingAtColumn(1).data().toString(), "classifier");
        QVERIFY(child<ChartView>("amax")->chart().series[0].y != before.series[0].y);
    }

    void exportsTheModelThatItShows() {
        QVERIFY(openWithData() && choose("granularity", "tensor"));
        QVERIFY(answer("export", "fileNameEdit", m_folder / "exported"));
        VERIFY_CONTAINS(child<QLabel>("status")->text(), "passed the onnx checker");
        const Model exported = loadModel(m_folder / "exported.onnx");
        QCOMPARE(exported.graph.constants.at("w1_s").size(), 1);
        VERIFY_NEAR(stockSqnr(smallCnn(), exported, datasetOf({{m_samples}})), report().outputs[0].error.sqnrDb(),
                    0.01);
    }

    void showsSaturationAndAppliesItsFix() {
        QVERIFY(openWithData() && choose("pair-repair", "none") && choose("target", "ort-avx2"));
        QVERIFY(!child<ChartView>("saturation")->chart().series[1].x.isEmpty());
        QVERIFY(child<ChartView>("channels")->isVisible());
        emit child<QTextBrowser>() -> anchorClicked(QUrl("apply:0"));
        QVERIFY(finishes());
        QCOMPARE(report().riskyPairs(), 0);
        QCOMPARE(child<QComboBox>("pair-repair")->currentText(), "always");
    }

    void comparesFormatsAndExportsAMix() {
        QVERIFY(openWithData());
        child<QTabWidget>("pages")->setCurrentIndex(1);
        QVERIFY(finishes());
        auto* map = child<QTableView>("formatErrors");
        const QModelIndex cell = map->model()->index(3, static_cast<int>(WeightFormat::Nf4));
        QTest::mouseClick(map->viewport(), Qt::LeftButton, {}, map->visualRect(cell).center());
        QCOMPARE(child<QLabel>("packedBytes")->text().split(' ').size(), 32);
        QCOMPARE(child<ChartView>("bySize")->chart().series.size(), 6);

        QTest::mouseClick(child<QPushButton>("useFormat"), Qt::LeftButton);
        QVERIFY(finishes() && answer("export", "fileNameEdit", m_folder / "mix.onnx"));
        VERIFY_NEAR(layerNamed(report(), "classifier").weights.sqnrDb(), cell.data().toDouble(), 1);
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
