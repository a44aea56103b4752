// Times each format's encoder, packing included, and prints the rates as JSON for peers.py.

#include <fmt/format.h>

#include <random>

#include "core/base/parallel.h"
#include "core/kernels/blocks.h"
#include "core/kernels/nibbles.h"
#include "core/kernels/statistics.h"
#include "tests/benchmarks/workloads.h"

using namespace quantscope;
using namespace quantscope::benchmark;

int main() {
    const Tensor weights(DataType::Float32, {4096, 4096});
    std::mt19937 random(1);
    std::normal_distribution<float> normal;
    std::ranges::generate(weights.values<float>(), [&] { return normal(random); });
    const auto rate = [&](const std::function<void()>& call) {
        return static_cast<double>(weights.byteSize()) / bestSeconds(call) / 1e9;
    };

    fmt::print("{{\"read\": {}", rate([&] {
                   parallelFor(4096, 64, [&](int64_t begin, int64_t end) {
                       extentOf(weights.values<const float>().subspan(begin * 4096, (end - begin) * 4096));
                   });
               }));
    for (const BlockFormat& format : blockFormats) {
        fmt::print(", \"{}\": {}", format.name,
                   rate([&] { packedAs(quantizeBlocks(weights, {&format}).codes, format.element.type); }));
    }
    fmt::print("}}\n");
}
