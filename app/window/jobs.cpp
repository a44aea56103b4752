#include "app/window/jobs.h"

#include <QElapsedTimer>
#include <mutex>
#include <utility>

#include "core/base/parallel.h"
#include "core/base/text.h"

namespace quantscope {

namespace {

// Qt orders its own queues, but the thread sanitizer cannot see that. It can see this lock.
std::mutex queueing;

void send(const std::function<void()>& queue) {
    const std::scoped_lock lock(queueing);
    queue();
}

void receive() {
    const std::scoped_lock lock(queueing);
}

} // namespace

Jobs::Jobs() {
    m_thread.setMaxThreadCount(1); // each job spreads over the cores itself
}

Jobs::~Jobs() {
    m_stop.request_stop();
    m_thread.waitForDone();
    receive();
}

void Jobs::cancel() {
    m_stop.request_stop();
    m_isBusy = false;
}

void Jobs::start(const Job& job) {
    m_stop.request_stop();
    m_stop = {};
    m_isBusy = true;
    auto run = [this, job, stop = m_stop.get_token(), threads = threadCount()] {
        receive();
        const auto post = [this, stop](const Outcome& action) {
            auto news = [stop, action] {
                receive();
                if (!stop.stop_requested()) action();
            };
            send([&] { QMetaObject::invokeMethod(this, std::move(news)); });
        };
        std::pair<QString, int> last;
        QElapsedTimer clock;
        const auto listen = [&](std::string_view stage, size_t done, size_t total) {
            const std::pair now(QString::fromUtf8(stage), total > 0 ? static_cast<int>(100 * done / total) : -1);
            if (now.first != last.first || now.second < last.second) clock.start();
            const bool canTell = now.second > 0 && clock.elapsed() > 500;
            const int secondsLeft = canTell ? static_cast<int>(clock.elapsed() * (total - done) / done / 1000 + 1) : -1;
            if (std::exchange(last, now) != now)
                post([this, now, secondsLeft] { emit progressed(now.first, now.second, secondsLeft); });
        };
        Outcome outcome;
        try {
            if (!stop.stop_requested()) withThreads(threads, [&] { outcome = job({listen, stop}); });
        } catch (const std::exception& error) {
            outcome = [this, message = QString::fromStdString(messageOf(error))] { emit failed(message); };
        }
        post([this, outcome] {
            m_isBusy = false;
            if (outcome) outcome();
            emit finished();
        });
    };
    send([&] { m_thread.start(std::move(run)); });
}

} // namespace quantscope
