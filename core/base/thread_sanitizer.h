#pragma once

// The thread sanitizer cannot see into oneTBB, so the places where it hands work to another thread tell it.

#ifdef QUANTSCOPE_THREAD_SANITIZER
#include <sanitizer/tsan_interface.h>
#endif

namespace quantscope {

/// All that one thread did before `give` happens before all that another does after `take`.
struct HandOver {
#ifdef QUANTSCOPE_THREAD_SANITIZER
    void give() { __tsan_release(this); }
    void take() { __tsan_acquire(this); }
#else
    void give() {}
    void take() {}
#endif
};

struct GivenAtExit {
    HandOver& handOver;
    ~GivenAtExit() { handOver.give(); }
};

struct TakenAtExit {
    HandOver& handOver;
    ~TakenAtExit() { handOver.take(); }
};

} // namespace quantscope
