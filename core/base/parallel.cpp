#include "core/base/parallel.h"

#include <tbb/global_control.h>
#include <tbb/parallel_for.h>
#include <tbb/parallel_pipeline.h>
#include <tbb/task_arena.h>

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
    using Finish = std::function<void()>;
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
        return start(index);
    };
    const auto reduce = [&](const Finish& finish) {
        done.take();
        const GivenAtExit given{done};
        finish();
    };
    const TakenAtExit taken{done};
    tbb::parallel_pipeline(2 * static_cast<size_t>(threadCount()),
                           tbb::make_filter<void, size_t>(tbb::filter_mode::serial_in_order, takeIndex) &
                               tbb::make_filter<size_t, Finish>(tbb::filter_mode::parallel, map) &
                               tbb::make_filter<Finish, void>(tbb::filter_mode::serial_in_order, reduce));
}

} // namespace quantscope
