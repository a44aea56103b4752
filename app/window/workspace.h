#pragma once

#include <QObject>
#include <QThreadPool>
#include <memory>

#include "app/input/request.h"
#include "widgets/formats_view.h"

namespace quantscope {

/// The window's state, and the background jobs that change it. The state changes only when a job succeeds, so a
/// failure or a cancel keeps what was there. A new run cancels the one before, whose late results are dropped.
class Workspace : public QObject {
    Q_OBJECT

public:
    explicit Workspace(QObject* parent = nullptr);
    ~Workspace() override;

    /// What is being run or, when nothing is, what the analysis answers.
    [[nodiscard]] const Request& request() const { return m_request; }

    /// Null before the first run succeeds.
    [[nodiscard]] std::shared_ptr<const Analysis> analysis() const { return m_shown.analysis; }

    /// Null until surveyFormats has run for this model.
    [[nodiscard]] std::shared_ptr<const Survey> survey() const { return m_shown.survey; }
    [[nodiscard]] bool isBusy() const { return m_isBusy; }

    void run(const Request& request);

    /// Runs the same request on the files as they are now.
    void reload();

    /// Does nothing while a job runs, or if the survey is up to date.
    void surveyFormats();
    void exportModel(const Path& file, Style style);
    void cancel();

signals:
    void stateChanged();
    void analysisChanged();
    void progressed(const QString& stage, int percent); ///< -1 for a stage of unknown length
    void failed(const QString& message);
    void announced(const QString& message);

private:
    struct Shown {
        Request request;
        std::shared_ptr<Study> study; ///< used only on the worker thread
        std::shared_ptr<const Analysis> analysis;
        std::shared_ptr<const Survey> survey;
    };

    /// `job` runs on the worker thread, and the function that it returns on this one.
    void start(const std::function<std::function<void()>(const Progress&)>& job);
    void runOn(const Request& request, std::shared_ptr<Study> study);
    void finish();

    Shown m_shown;
    Request m_request;
    bool m_isBusy = false;
    std::stop_source m_stop;
    QThreadPool m_worker;
};

} // namespace quantscope
