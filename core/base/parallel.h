#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <utility>

namespace quantscope {

/// Runs `work` with this many worker threads, the caller included. 0 means one for each core.
void withThreads(int count, const std::function<void()>& work);

int threadCount();

/// Covers [0, count) with calls `body(begin, end)`, not splitting ranges of `grain` or fewer. While it waits,
/// the calling thread takes no unrelated work, so its thread-local state stays its own.
void parallelFor(int64_t count, int64_t grain, const std::function<void(int64_t, int64_t)>& body);

/// Calls `start(i)` side by side, and the function that each call returns one at a time, in order of i.
void runInOrder(size_t count, const std::function<std::function<void()>(size_t)>& start);

/// Calls `map(i)` side by side and `reduce(i, result)` in order, so that sums do not depend on the thread
/// count. Only a few results exist at a time.
template <class Map, class Reduce>
void mapReduce(size_t count, const Map& map, const Reduce& reduce) {
    runInOrder(count, [&](size_t index) -> std::function<void()> {
        auto result = std::make_shared<decltype(map(index))>(map(index));
        return [&reduce, index, result] { reduce(index, std::move(*result)); };
    });
}

} // namespace quantscope
