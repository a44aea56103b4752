#include "app/cli/commands.h"

#include <fmt/format.h>

#include <QApplication>
#include <QLoggingCategory>
#include <algorithm>

#include "app/cli/options.h"
#include "app/cli/terminal.h"
#include "app/input/work_file.h"
#include "app/window/main_window.h"
#include "app/window/preferences.h"
#include "core/analysis/infer.h"
#include "core/analysis/selftest.h"
#include "core/base/files.h"
#include "core/base/parallel.h"
#include "core/base/text.h"
#include "core/gpu/vulkan.h"
#include "core/model/onnx_file.h"
#include "widgets/report_files.h"

namespace quantscope {
namespace {

void print(const std::string& text) {
    clearProgress();
    fmt::print("{}", text);
}

void checkOutputs(const Options& options) {
    std::vector<Path> used = options.request.inputs();
    used.insert(used.end(), options.settingsFiles.begin(), options.settingsFiles.end());
    used.push_back(options.baseline);
    const auto check = [&](const Path& output) {
        checkOutputPath(output, used);
        used.push_back(output);
    };
    for (const Path& output : {options.output, options.savedCalibration}) {
        if (!output.empty()) check(output);
    }
    for (const auto& [kind, file] : options.reports) check(file);
}

/// Plots are widgets, and need an application even with no screen.
void startQt(const char* platform) {
    static std::array<std::string, 3> arguments{"quantscope", "-platform", platform == nullptr ? "" : platform};
    static std::array pointers{arguments[0].data(), arguments[1].data(), arguments[2].data()};
    static int count = platform == nullptr ? 1 : 3;
    if (qEnvironmentVariableIsEmpty("XDG_RUNTIME_DIR"))
        QLoggingCategory::setFilterRules("default.warning=false"); // Qt nags about it
    new QApplication(count, pointers.data()); // NOLINT(*-unused-raii): it lasts as long as the process
}

void publish(const Report& report, const Options& options) {
    if (options.reports.contains("html")) startQt("offscreen");
    for (const auto& [kind, file] : options.reports) replaceFile(file, renderReport(report, kind));
    print(toText(report));
}

Study studyFor(const Options& options) {
    Study study = openStudy(options.request);
    if (options.savedCalibration.empty()) study.commitTo(options.request.recipe);
    return study;
}

ExitStatus analyze(const Options& options, const Progress& progress) {
    Study study = studyFor(options);
    const Report report = analyse(study, options.request, progress).report;
    if (!options.savedCalibration.empty())
        study.saveCalibration(options.request.recipe, options.savedCalibration, progress);
    publish(report, options);
    return report.passed() ? Done : LimitFailed;
}

ExitStatus formats(const Options& options, const Progress& progress) {
    publish(openStudy(options.request).survey(options.request.recipe, progress), options);
    return Done;
}

ExitStatus validate(const Options& options, const Progress& progress) {
    const Request& request = options.request;
    if (options.limits.maxTop1Drop && request.data.labels.empty()) throw InputError("--max-top1-drop needs --labels");
    if (!options.baseline.empty()) File::open(options.baseline);
    Study study = studyFor(options);
    Report report = analyse(study, request, progress).report;
    if (options.baseline.empty() || options.limits != Limits()) report.verdicts = judge(report, options.limits);
    if (!options.baseline.empty())
        std::ranges::move(judgeAgainst(report, options.baseline, options.baselineToleranceDb),
                          std::back_inserter(report.verdicts));
    publish(report, options);
    return report.passed() ? Done : LimitFailed;
}

ExitStatus quantize(const Options& options, const Progress& progress) {
    Study study = studyFor(options);
    const Target target = targetOf(options.request);
    Candidate candidate;
    std::optional<Report> report;
    if (options.request.goal == Goal()) {
        candidate = study.quantize(options.request.recipe, target, progress);
        // Measuring takes longer than quantizing, so it is done only for a report or for labels.
        if (!options.reports.empty() || !options.request.data.labels.empty() ||
            !options.request.data.evaluation.empty())
            report = study.analyse(candidate, target, progress);
    } else {
        Analysis found = analyse(study, options.request, progress);
        candidate.model = found.quantized;
        report = std::move(found.report);
    }
    if (report && !report->passed()) {
        publish(*report, options);
        print("No model was written.\n");
        return LimitFailed;
    }
    if (!options.savedCalibration.empty())
        study.saveCalibration(options.request.recipe, options.savedCalibration, progress);
    const Saved saved = study.save(candidate.model, options.style, options.output, progress);
    if (report) {
        report->quantizedBytes = saved.bytes;
        report->notes.push_back(saved.checks);
        publish(*report, options);
    }
    for (const std::string& note : report ? std::vector<std::string>() : candidate.notes) print(printable(note) + "\n");
    print(fmt::format("Wrote {}: {}, from {}.{}\n", printable(options.output.string()), describeBytes(saved.bytes),
                      describeBytes(study.model().fileBytes), report ? "" : " " + saved.checks));
    return Done;
}

ExitStatus infer(const Options& options, const Progress& progress) {
    const Model model = loadModel(options.request.model);
    const Dataset data = openData(options.request.data, model);
    const Report report =
        infer(model, data, targetOf(options.request), !options.reports.empty(), options.output, progress);
    publish(report, options);
    print(fmt::format("Wrote {}.\n", printable(options.output.string())));
    return Done;
}

ExitStatus selftest(const Options& /*options*/, const Progress& progress) {
    const SelfTest result = runSelfTest(progress);
    print(toText(result));
    return result.passed() ? Done : LimitFailed;
}

ExitStatus devices(const Options& /*options*/, const Progress& /*progress*/) {
    std::vector<std::vector<std::string>> rows{{"--device", "Kind", "Name"}, {"cpu", "processor", "the default"}};
    for (const VulkanInfo& device : vulkanDevices())
        rows.push_back({fmt::format("vulkan:{}", rows.size() - 2), device.kind,
                        device.name + (device.hasPackedDot ? ", with packed dot products" : "")});
    print(alignedTable(rows, 3));
    return Done;
}

int openWindow(const Request& request) {
    startQt(nullptr);
    QApplication::setApplicationName("Quantscope");
    QApplication::setWindowIcon(QIcon(":/quantscope.png"));
    chooseTheme(chosenTheme());
    MainWindow window;
    window.show();
    extensionOf(request.model) == workExtension ? window.workspace().openWork(request.model)
                                                : window.workspace().run(request);
    return QApplication::exec();
}

bool hasDisplay() {
    return !std::ranges::all_of(std::array{"DISPLAY", "WAYLAND_DISPLAY", "QT_QPA_PLATFORM"},
                                qEnvironmentVariableIsEmpty);
}

int run(Options options) {
    if (options.command.empty()) {
        Request& request = options.request;
        if (request.model.empty() && request.data.data.empty()) request.data = sampleRequest().data;
        if (request.model.empty()) request.model = sampleRequest().model;
        if (hasDisplay()) return openWindow(request);
        options.command = "analyze";
    }
    using Command = ExitStatus (*)(const Options&, const Progress&);
    const std::map<std::string, Command> commands{{"analyze", analyze}, {"validate", validate}, {"quantize", quantize},
                                                  {"formats", formats}, {"infer", infer},       {"selftest", selftest},
                                                  {"devices", devices}};
    checkOutputs(options);
    (void)targetOf(options.request); // a device that is absent is refused before any work
    return commands.at(options.command)(options, terminalProgress());
}

} // namespace

int runCommandLine(int argc, char** argv) {
    try {
        const std::variant<Options, ExitStatus> parsed = parseOptions(argc, argv);
        if (const auto* status = std::get_if<ExitStatus>(&parsed)) return *status;
        int status = Done;
        withThreads(std::get<Options>(parsed).threads, [&] { status = run(std::get<Options>(parsed)); });
        return status;
    } catch (const Cancelled&) {
        clearProgress();
        fmt::print(stderr, "quantscope: stopped; nothing was written\n");
        return Interrupted;
    } catch (const std::exception& error) {
        clearProgress();
        fmt::print(stderr, "quantscope: {}\n", messageOf(error));
        return BadInput;
    }
}

} // namespace quantscope
