// Times what a user waits for in the window.
//
// usage: window_benchmark [MODEL.onnx DATA.npz]

#include <fmt/format.h>

#include <QApplication>
#include <QComboBox>
#include <QElapsedTimer>
#include <QSettings>
#include <QSignalSpy>
#include <QTabWidget>
#include <QTimer>

#include "app/window/main_window.h"
#include "core/model/operators.h"
#include "tests/support/support.h"
#include "widgets/views/report_view.h"

using namespace quantscope;
using namespace quantscope::test;

namespace {

double millisecondsOf(const std::function<void()>& work) {
    QElapsedTimer clock;
    clock.start();
    work();
    return static_cast<double>(clock.nsecsElapsed()) / 1e6;
}

void settle(MainWindow& window) {
    (void)QTest::qWaitFor([&] { return !window.workspace().isBusy() && !window.whatIf().isBusy(); }, INT_MAX / 2);
}

/// Convolutions in a row, which keep the size of their signal.
Model chainOf(int layers) {
    Random random;
    std::string nodes;
    Arrays weights;
    for (int i = 0; i < layers; ++i) {
        nodes += fmt::format("[layer{0}] t{1} = Conv(t{0}, w{0}) ", i, i + 1);
        const Tensor& filters = weights[fmt::format("w{}", i)] = random.normal({8, 8, 1, 1}, 0.005F);
        for (size_t channel = 0; channel < 8; ++channel) filters.values<float>()[9 * channel] += 1;
    }
    return modelOf(fmt::format("(float[1, 8, 8, 8] t0) => (float[1, 8, 8, 8] t{}) {{ {} }}", layers, nodes), weights);
}

void timeManyLayers(MainWindow& window, int layers) {
    const Folder folder;
    double longestStall = 0;
    QElapsedTimer sinceTick;
    QTimer ticks;
    QObject::connect(&ticks, &QTimer::timeout,
                     [&] { longestStall = std::max(longestStall, static_cast<double>(sinceTick.restart())); });
    const Request request{folder.save("chain.onnx", chainOf(layers)),
                          {.data = folder.save("data.npz", {{"t0", Random().normal({8, 8, 8, 8})}})},
                          {},
                          {{{"tune", "none"}}}};
    sinceTick.start();
    ticks.start(1);
    const double run = millisecondsOf([&] { window.workspace().run(request), settle(window); });

    double slowest = 0;
    Random random;
    for (int i = 0; i < 40; ++i) {
        window.findChild<QTabWidget*>("lists")->setCurrentIndex(i / 20);
        QTest::qWait(20);
        slowest =
            std::max(slowest, millisecondsOf([&] {
                         window.findChild<ReportView*>()->selectLayer(static_cast<int>(random.between(0, layers - 1)));
                         for (int round = 0; round < 3; ++round)
                             QApplication::processEvents(); // replots are queued, and then paint
                     }));
    }
    fmt::print("{} layers: analysis {:.0f} ms, slowest selection {:.0f} ms, longest stall {:.0f} ms\n", layers, run,
               slowest, longestStall);
}

void timeChanges(MainWindow& window, const Request& request) {
    Workspace& workspace = window.workspace();
    fmt::print("{}: weights alone {:.0f} ms", request.model.filename().string(),
               millisecondsOf([&] { workspace.run({request.model}), settle(window); }));
    const double whole = millisecondsOf([&] { workspace.run(request), settle(window); });
    fmt::print(", with data {:.0f} ms\n", whole);

    const std::shared_ptr<const Analysis> analysis = workspace.analysis();
    std::vector<int> weighted;
    for (int i = 0; i < std::ssize(analysis->report.layers); ++i) {
        const LayerComparison& layer = analysis->report.layers[i];
        if (layer.weights.count > 0 && isProduct(layer.op)) weighted.push_back(i);
    }
    QObject::connect(&window.whatIf(), &WhatIf::failed,
                     [](const QString& message) { qFatal("%s", qPrintable(message)); });
    double slowest = 0;
    for (size_t i = 0; i < weighted.size(); i += weighted.size() / 8 + 1) {
        window.findChild<ReportView*>()->selectLayer(weighted[i]);
        settle(window);
        QSignalSpy estimates(&window.whatIf(), &WhatIf::estimated);
        auto* formats = window.findChild<QComboBox*>("layer-weights");
        formats->setCurrentIndex(formats->findData("int4"));
        slowest = std::max(slowest, millisecondsOf([&] { emit formats->activated(0), estimates.wait(10'000); }));
        if (estimates.empty()) qFatal("no estimate came");
        workspace.cancel();
        QTest::qWait(1000);
    }
    fmt::print("  a layer's new local error: at most {:.0f} ms\n", slowest);

    // The window answers a cancel at once. This is how long the worker then takes to be free.
    slowest = 0;
    for (int step = 1; step < 8; ++step) {
        workspace.reload();
        QTest::qWait(static_cast<int>(whole * step * step / 64));
        QSignalSpy announcements(&workspace, &Workspace::announced);
        workspace.perform([](Study&, const Request&, const Analysis&, const Progress&) { return ""; });
        slowest = std::max(slowest, millisecondsOf([&] { announcements.wait(60'000); }));
    }
    fmt::print("  a cancel frees the worker: at most {:.0f} ms\n", slowest);
}

} // namespace

int main(int argc, char** argv) {
    const Folder settings;
    QSettings::setPath(QSettings::NativeFormat, QSettings::UserScope, (settings / "").c_str());
    const QApplication application(argc, argv);
    std::unique_ptr<MainWindow> window;
    fmt::print("The window appears in {:.0f} ms\n", millisecondsOf([&] {
                   window = std::make_unique<MainWindow>(), window->show(),
                   (void)QTest::qWaitForWindowExposed(&*window);
               }));
    for (const int layers : argc > 2 ? std::vector<int>() : std::vector{500, 5000}) timeManyLayers(*window, layers);
    timeChanges(*window, argc > 2 ? Request{argv[1], {.data = argv[2]}} : sampleRequest());
}
