#pragma once

#include <chrono>
#include <functional>
#include <string>
#include <vector>

#include "core/base/error.h"
#include "core/base/tensor.h"
#include "core/conv/operands.h"

namespace quantscope::benchmark {

/// One uint8 by int8 layer with per-channel scales and zero points of 0, at batch 1. With one axis it is a matrix
/// product.
struct Workload {
    std::string family;
    std::vector<Axis> axes;
    FilterShape shape;
    Tensor weights; ///< int8 rows as plain rounding gives them, risky pairs included

    [[nodiscard]] bool isMatrixProduct() const { return axes.size() == 1; }
    [[nodiscard]] int64_t inChannels() const { return shape.groups * shape.groupChannels; }
    [[nodiscard]] bool isDense() const { return !shape.isDepthwise() && inChannels() > 4; }
    [[nodiscard]] double products() const;
    [[nodiscard]] std::string describe() const;
};

/// Layers of ResNet-50, MobileNetV2 and transformers, and shapes drawn from `seed`, with normal weights.
std::vector<Workload> standardWorkloads(unsigned seed);

/// The distinct integer convolutions of a quantized image model, with its trained weights.
std::vector<Workload> workloadsOf(const Path& model);

/// The best time of a call, in seconds.
inline double bestSeconds(const std::function<void()>& call) {
    using Clock = std::chrono::steady_clock;
    std::chrono::duration<double> best = std::chrono::hours(1);
    const auto end = Clock::now() + std::chrono::milliseconds(60);
    for (int round = 0; round < 5 || Clock::now() < end; ++round) {
        const auto start = Clock::now();
        call();
        best = std::min<std::chrono::duration<double>>(best, Clock::now() - start);
    }
    return best.count();
}

/// On one thread, with channels last and weights reordered beforehand.
double oneDnnSeconds(const Workload& workload);

/// The same with oneDNN held to AVX2. It runs in a child process, because a process can choose its instruction set only
/// once, before its first use of oneDNN.
std::vector<double> oneDnnAvx2Seconds(const std::vector<Workload>& workloads);

} // namespace quantscope::benchmark
