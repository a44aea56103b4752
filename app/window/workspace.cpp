#include "app/window/workspace.h"

#include <utility>

#include "app/input/work_file.h"
#include "core/base/files.h"

namespace quantscope {

Study& Workspace::Files::open(const Request& request) {
    if (!study) study.emplace(openStudy(request)).recall(std::exchange(memory, {}));
    return *study;
}

Workspace::Workspace() {
    connect(&m_jobs, &Jobs::progressed, this, &Workspace::progressed);
    connect(&m_jobs, &Jobs::failed, this, &Workspace::failed);
    connect(&m_jobs, &Jobs::finished, this, &Workspace::settle);
}

bool Workspace::hasUnsavedWork() const {
    return m_shown.request.recipe != m_saved.recipe || m_shown.request.goal != m_saved.goal;
}

void Workspace::start(const Request& request, const Jobs::Job& job) {
    m_request = request;
    m_jobs.start(job);
    emit stateChanged();
}

void Workspace::settle() {
    if (!isBusy()) m_request = m_shown.request;
    emit stateChanged();
}

void Workspace::cancel() {
    if (!isBusy()) return;
    m_jobs.cancel();
    settle();
    emit announced(tr("Cancelled."));
}

void Workspace::run(const Request& request) {
    const bool sameFiles =
        m_shown.files && request.model == m_shown.request.model && request.data == m_shown.request.data;
    runOn(request, sameFiles ? m_shown.files : std::make_shared<Files>());
}

void Workspace::reload() {
    runOn(m_request, std::make_shared<Files>());
}

void Workspace::runOn(const Request& request, const std::shared_ptr<Files>& files) {
    start(request, [this, request, files](const Progress& progress) {
        progress.report("Loading");
        const Shown next{request, files, std::make_shared<Analysis>(analyse(files->open(request), request, progress))};
        return [this, next] {
            if (next.request.model != m_shown.request.model) emit opened(next.request.model);
            show(next);
        };
    });
}

void Workspace::show(Shown next) {
    constexpr size_t mostSteps = 20; // each holds a quantized model
    if (next.files == m_shown.files) next.survey = m_shown.survey;
    if (next.request.model != m_shown.request.model) {
        m_before.clear();
        m_pinned.reset();
        m_saved = next.request;
    } else if (next.request != m_shown.request) {
        m_before.push_back(m_shown);
        if (m_before.size() > mostSteps) m_before.pop_front();
    }
    m_undone.clear();
    m_shown = std::move(next);
    emit analysisChanged();
}

void Workspace::travel(std::deque<Shown>& from, std::deque<Shown>& to) {
    if (from.empty()) return;
    m_jobs.cancel();
    to.push_back(std::exchange(m_shown, from.back()));
    from.pop_back();
    emit analysisChanged();
    settle();
}

void Workspace::undo() {
    isChanging() ? cancel() : travel(m_before, m_undone);
}

void Workspace::redo() {
    travel(m_undone, m_before);
}

void Workspace::pin(bool keeps) {
    m_pinned = keeps ? m_shown.analysis : nullptr;
    emit analysisChanged();
}

void Workspace::surveyFormats() {
    Recipe recipe{m_shown.request.recipe.settings};
    std::erase_if(recipe.settings,
                  [](const auto& setting) { return setting.first != "block-size" && setting.first != "e8m0"; });
    if (isBusy() || !m_shown.files || (m_shown.survey && m_shown.survey->recipe == recipe)) return;
    start(m_shown.request, [this, recipe, shown = m_shown](const Progress& progress) {
        Study& study = shown.files->open(shown.request);
        const auto survey = std::make_shared<Survey>(Survey{study.survey(recipe, progress), study.reference(), recipe});
        return [this, survey] {
            m_shown.survey = survey;
            emit announced(tr("Each figure is that of plain rounding, on the weights alone."));
        };
    });
}

void Workspace::amend(const Request& request, const std::function<void(Study&, Analysis&, const Progress&)>& change) {
    start(request, [this, change, shown = m_shown](const Progress& progress) {
        const auto analysis = std::make_shared<Analysis>(*shown.analysis);
        change(shown.files->open(shown.request), *analysis, progress);
        return [this, analysis] {
            m_shown.analysis = analysis;
            emit analysisChanged();
        };
    });
}

void Workspace::measureSensitivity() {
    amend(m_shown.request, [request = m_shown.request](Study& study, Analysis& analysis, const Progress& progress) {
        addSensitivity(study, request, analysis, progress);
    });
}

void Workspace::checkLimits(const Limits& limits) {
    amend(m_shown.request, [limits](Study&, Analysis& analysis, const Progress&) {
        analysis.report.verdicts = judge(analysis.report, limits);
    });
}

void Workspace::openWork(const Path& file) {
    start(m_shown.request, [this, file](const Progress& progress) {
        progress.report("Loading");
        Work work = loadWork(file);
        const Shown next{work.request, std::make_shared<Files>(Files{{}, std::move(work.memory)}),
                         std::make_shared<Analysis>(std::move(work.analysis))};
        return [this, next, file] {
            m_shown = {};
            show(next);
            emit opened(file);
        };
    });
}

void Workspace::saveWork(const Path& file) {
    start(m_shown.request, [this, file, shown = m_shown](const Progress& progress) {
        progress.report("Saving");
        checkOutputPath(file, shown.request.inputs());
        const Files& files = *shown.files;
        quantscope::saveWork({shown.request, *shown.analysis, files.study ? files.study->memory() : files.memory},
                             file);
        return [this, file, request = shown.request] {
            m_saved = request;
            emit opened(file);
            emit announced(tr("Wrote %1.").arg(QString::fromStdString(file)));
            emit workSaved();
        };
    });
}

void Workspace::perform(
    const std::function<std::string(Study&, const Request&, const Analysis&, const Progress&)>& job) {
    start(m_shown.request, [this, job, shown = m_shown](const Progress& progress) {
        const std::string message = job(shown.files->open(shown.request), shown.request, *shown.analysis, progress);
        return [this, message] { emit announced(QString::fromStdString(message)); };
    });
}

void Workspace::exportModel(const Path& file, Style style) {
    perform([file, style](Study& study, const Request& request, const Analysis& analysis, const Progress& progress) {
        checkOutputPath(file, request.inputs());
        // With no data the analysis showed weights alone, and quantizing says what an export needs.
        const bool isPreview = request.data.data.empty() && analysis.report.recipe && request.against.empty();
        const Model model =
            isPreview ? study.quantize(request.recipe, targetOf(request), progress).model : analysis.quantized;
        const Saved saved = study.save(model, style, file, progress);
        return "Wrote " + file.string() + ", " + describeBytes(saved.bytes) + ". " + saved.checks;
    });
}

} // namespace quantscope
