#pragma once

#include <QObject>
#include <QThreadPool>

#include "core/base/progress.h"

namespace quantscope {

/// Runs jobs one at a time on a thread of its own. A new job cancels the one before, whose late news is dropped.
class Jobs : public QObject {
    Q_OBJECT

public:
    /// A job runs on that thread, and the function that it returns on this object's.
    using Outcome = std::function<void()>;
    using Job = std::function<Outcome(const Progress&)>;

    Jobs();
    ~Jobs() override;

    void start(const Job& job);
    void cancel();
    [[nodiscard]] bool isBusy() const { return m_isBusy; }

signals:
    /// Either number is -1 where it is not known. The time is that left in this stage.
    void progressed(const QString& stage, int percent, int secondsLeft);
    void failed(const QString& message);
    void finished();

private:
    bool m_isBusy = false;
    std::stop_source m_stop;
    QThreadPool m_thread;
};

} // namespace quantscope
