#pragma once

#include <cstddef>
#include <functional>
#include <stop_token>
#include <string_view>

#include "core/base/error.h"

namespace quantscope {

/// A long job's line to whoever started it: news goes out, and a request to stop comes in.
struct Progress {
    /// Called from worker threads, one call at a time. `total` is 0 for a stage of unknown length.
    std::function<void(std::string_view stage, size_t done, size_t total)> listener;
    std::stop_token stop;

    void checkpoint() const {
        if (stop.stop_requested()) throw Cancelled();
    }

    void report(std::string_view stage, size_t done = 0, size_t total = 0) const {
        checkpoint();
        if (listener) listener(stage, done, total);
    }
};

} // namespace quantscope
