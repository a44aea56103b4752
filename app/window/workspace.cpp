#include "app/window/workspace.h"

#include "core/base/files.h"
#include "core/base/parallel.h"
#include "core/base/text.h"

namespace quantscope {

Workspace::Workspace(QObject* parent) : QObject(parent) {
    m_worker.setMaxThreadCount(1); // jobs share a Study, and each one spreads over the cores itself
}

Workspace::~Workspace() {
    m_stop.request_stop();
    m_worker.waitForDone();
}

void Workspace::run(const Request& request) {
    const bool sameFiles = request.model == m_shown.request.model && request.data == m_shown.request.data;
    runOn(request, sameFiles ? m_shown.study : nullptr);
}

void Workspace::reload() {
    runOn(m_request, nullptr);
}

void Workspace::runOn(const Request& request, std::shared_ptr<Study> study) {
    m_request = request;
    start([this, request, reused = std::move(study)](const Progress& progress) {
        progress.report("Loading");
        Shown next{request, reused ? reused : std::make_shared<Study>(openStudy(request))};
        next.analysis = std::make_shared<Analysis>(analyse(*next.study, request, progress));
        return [this, next] {
            const std::shared_ptr<const Survey> kept = next.study == m_shown.study ? m_shown.survey : nullptr;
            m_shown = next;
            m_shown.survey = kept;
            emit analysisChanged();
        };
    });
}

void Workspace::surveyFormats() {
    Recipe recipe{m_shown.request.recipe.settings};
    std::erase_if(recipe.settings,
                  [](const auto& setting) { return setting.first != "block-size" && setting.first != "e8m0"; });
    if (m_isBusy || !m_shown.study || (m_shown.survey && m_shown.survey->recipe == recipe)) return;
    start([this, recipe, study = m_shown.study](const Progress& progress) {
        const auto survey =
            std::make_shared<Survey>(Survey{study->survey(recipe, progress), study->reference(), recipe});
        return [this, survey] {
            m_shown.survey = survey;
            emit announced(tr("Each figure is that of plain rounding, on the weights alone."));
        };
    });
}

void Workspace::exportModel(const Path& file, Style style) {
    m_request = m_shown.request;
    start([this, file, style, shown = m_shown](const Progress& progress) {
        const Request& request = shown.request;
        checkOutputPath(file, std::array{request.model, request.against, request.data.data, request.data.labels});
        // With no data the analysis showed weights alone, and quantizing says what an export needs.
        const bool isPreview = request.data.data.empty() && shown.analysis->report.recipe && request.against.empty();
        const Model model = isPreview
                                ? shown.study->quantize(request.recipe, targetNamed(request.target), progress).model
                                : shown.analysis->quantized;
        const Saved saved = shown.study->save(model, style, file, progress);
        const std::string message = "Wrote " + file.string() + ", " + describeBytes(saved.bytes) + ". " + saved.checks;
        return [this, message] { emit announced(QString::fromStdString(message)); };
    });
}

void Workspace::cancel() {
    if (!m_isBusy) return;
    m_stop.request_stop();
    finish();
    emit announced(tr("Cancelled."));
}

void Workspace::finish() {
    m_request = m_shown.request;
    m_isBusy = false;
    emit stateChanged();
}

void Workspace::start(const std::function<std::function<void()>(const Progress&)>& job) {
    m_stop.request_stop();
    m_stop = {};
    m_isBusy = true;
    emit stateChanged();

    m_worker.start([this, job, stop = m_stop.get_token(), threads = threadCount()] {
        const auto post = [this, stop](const std::function<void()>& action) {
            QMetaObject::invokeMethod(this, [stop, action] { stop.stop_requested() ? void() : action(); });
        };
        std::pair<QString, int> last;
        const auto listen = [&](std::string_view stage, size_t done, size_t total) {
            const std::pair now(QString::fromUtf8(stage), total > 0 ? static_cast<int>(100 * done / total) : -1);
            if (std::exchange(last, now) != now) post([this, now] { emit progressed(now.first, now.second); });
        };
        std::function<void()> outcome;
        try {
            withThreads(threads, [&] { outcome = job({listen, stop}); });
        } catch (const std::exception& error) {
            outcome = [this, message = QString::fromStdString(messageOf(error))] { emit failed(message); };
        }
        post([this, outcome] {
            outcome();
            finish();
        });
    });
}

} // namespace quantscope
