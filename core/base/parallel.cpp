#include "core/base/parallel.h"

#include <tbb/global_control.h>
#include <tbb/parallel_for.h>
#include <tbb/parallel_pipeline.h>
#include <tbb/task_arena.h>

#include <utility>
#include <vector>

#include "core/base/thread_sanitizer.h"

namespace quantscope {

void withThreads(int count, const std::function<void()>& work) {
    if (count == 0) return work();
    const tbb::global_control evenBeyondTheCores(tbb::global_control::max_allowed_parallelism, count);
    tbb::task_arena(count).execute(work);
}

int threadCount() {
    return tbb::this_task_arena::max_concurrency();
}

void parallelFor(int64_t count, int64_t grain, const std::function<void(int64_t, int64_t)>& body) {
    if (count <= 0) return;
    if (count <= grain || threadCount() == 1) return body(0, count);
    using Range = tbb::blocked_range<int64_t>;
    HandOver forked;
    HandOver joined;
    forked.give();
    const TakenAtExit taken{joined};
    tbb::this_task_arena::isolate([&] {
        // Its own context: when an outer task fails, this loop still finishes the data that its caller will read.
        tbb::task_group_context context(tbb::task_group_context::isolated);
        tbb::parallel_for(
            Range(0, count, std::max<int64_t>(grain, 1)),
            [&](const Range& range) {
                forked.take();
                const GivenAtExit given{joined};
                body(range.begin(), range.end());
            },
            context);
    });
}

void runInOrder(size_t count, const std::function<std::function<void()>(size_t)>& start) {
    std::vector<std::function<void()>> finishes(2 * static_cast<size_t>(threadCount())); // one for each index in flight
    size_t next = 0;
    const auto takeIndex = [&](tbb::flow_control& control) {
        if (next == count) control.stop();
        return next < count ? next++ : count;
    };
    HandOver forked;
    HandOver done;
    forked.give();
    const auto map = [&](size_t index) {
        forked.take();
        const GivenAtExit given{done};
        std::function<void()> finish = start(index);
        done.take();
        finishes[index % finishes.size()] = std::move(finish);
        return index;
    };
    const auto reduce = [&](size_t index) {
        done.take();
        const GivenAtExit given{done};
        std::exchange(finishes[index % finishes.size()], {})();
    };
    const TakenAtExit taken{done};
    tbb::parallel_pipeline(finishes.size(),
                           tbb::make_filter<void, size_t>(tbb::filter_mode::serial_in_order, takeIndex) &
                               tbb::make_filter<size_t, size_t>(tbb::filter_mode::parallel, map) &
                               tbb::make_filter<size_t, void>(tbb::filter_mode::serial_in_order, reduce));
}

} // namespace quantscope
