#pragma once

#include <deque>
#include <memory>

#include "app/input/request.h"
#include "app/window/jobs.h"
#include "widgets/views/formats_view.h"

namespace quantscope {

/// The window's state, and the background jobs that change it. The state changes only when a job succeeds, so a
/// failure or a cancel keeps what was there.
class Workspace : public QObject {
    Q_OBJECT

public:
    Workspace();

    /// What is being run or, when nothing is, what the analysis answers.
    [[nodiscard]] const Request& request() const { return m_request; }

    /// Null before the first run succeeds.
    [[nodiscard]] std::shared_ptr<const Analysis> analysis() const { return m_shown.analysis; }
    [[nodiscard]] std::shared_ptr<const Analysis> pinned() const { return m_pinned; }

    /// Null until surveyFormats has run for this model.
    [[nodiscard]] std::shared_ptr<const Survey> survey() const { return m_shown.survey; }
    [[nodiscard]] bool isBusy() const { return m_jobs.isBusy(); }
    [[nodiscard]] bool canUndo() const { return !m_before.empty() || isChanging(); }
    [[nodiscard]] bool canRedo() const { return !m_undone.empty(); }

    /// Whether the recipe or the goal was changed since the model was opened, or the work was saved.
    [[nodiscard]] bool hasUnsavedWork() const;

    void run(const Request& request);

    /// Runs the same request on the files as they are now.
    void reload();
    void cancel();
    void undo();
    void redo();

    /// Keeps the results that are shown, to compare later ones with.
    void pin(bool keeps);

    /// Does nothing while a job runs, or if the survey is up to date.
    void surveyFormats();
    void measureSensitivity();
    void checkLimits(const Limits& limits);

    void openWork(const Path& file);
    void saveWork(const Path& file);
    void exportModel(const Path& file, Style style);

    /// Runs a job that leaves the state as it is, and announces what it returns.
    void perform(const std::function<std::string(Study&, const Request&, const Analysis&, const Progress&)>& job);

signals:
    void stateChanged();
    void analysisChanged();
    void progressed(const QString& stage, int percent, int secondsLeft);
    void failed(const QString& message);
    void announced(const QString& message);
    void opened(const quantscope::Path& file);
    void workSaved();

private:
    /// A request's files, opened when a job first needs them. Only jobs touch it.
    struct Files {
        Study& open(const Request& request);

        std::optional<Study> study;
        Study::Memory memory;
    };

    struct Shown {
        Request request;
        std::shared_ptr<Files> files;
        std::shared_ptr<const Analysis> analysis;
        std::shared_ptr<const Survey> survey;
    };

    [[nodiscard]] bool isChanging() const { return m_shown.analysis && m_request != m_shown.request; }
    void start(const Request& request, const Jobs::Job& job);
    void runOn(const Request& request, const std::shared_ptr<Files>& files);
    void amend(const Request& request, const std::function<void(Study&, Analysis&, const Progress&)>& change);
    void show(Shown next);
    void travel(std::deque<Shown>& from, std::deque<Shown>& to);
    void settle();

    Shown m_shown;
    std::deque<Shown> m_before;
    std::deque<Shown> m_undone;
    std::shared_ptr<const Analysis> m_pinned;
    Request m_request;
    Request m_saved;
    Jobs m_jobs; // last, so that no job outlives the state
};

} // namespace quantscope
