// Times ResNet-50's dense layers on a Vulkan device. It needs only the kernels, so it can be copied to another machine.
//
// usage: gpu_benchmark [BATCH [DEVICE]]

#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <random>

#include "core/cpu/cpu.h"
#include "core/gpu/vulkan.h"

using namespace quantscope;

namespace {

struct Layer {
    int64_t inChannels, outChannels, side, kernel;
};

/// In GMAC/s.
struct Rates {
    double alone = 0;
    double withTransfers = 0;
};

Rates measure(const VulkanDevice& device, const Layer& layer, int64_t batch, bool saturates) {
    std::mt19937 random(1);
    const FilterShape shape{layer.outChannels, layer.inChannels, layer.kernel * layer.kernel};
    std::vector<uint8_t> x(batch * layer.inChannels * layer.side * layer.side);
    std::vector<uint8_t> w(shape.outChannels * shape.depth());
    std::ranges::generate(x, random);
    std::normal_distribution<float> weight(0, 40); // as in trained weights, about 2% of the pairs are risky
    std::ranges::generate(w, [&] { return static_cast<int8_t>(std::clamp(weight(random), -127.0F, 127.0F)); });
    const Axis axis{layer.side, layer.kernel, 1, 1, layer.kernel / 2, layer.kernel / 2};
    const Activations input{{x}, 3, batch, {axis, axis}, Layout::ChannelsLast};
    const OutputStage stage{{}, Requantizer{Rounding::Float, {chooseMultiplier(1e-3, Rounding::Float)}, 128}};
    const Pairing pairing = saturates ? Pairing::AcrossTaps : Pairing::None;

    std::vector<uint8_t> found(batch * shape.outChannels * input.outputPixels());
    std::vector<uint8_t> expected(found.size());
    std::vector<uint64_t> counts(shape.outChannels);
    cpuDevice().load({{w, true}, shape}, pairing)->convolve(input, stage, {saturates}, expected.data());
    const auto filters = device.load({{w, true}, shape}, pairing);
    const auto products = static_cast<double>(found.size() * shape.depth()) / 1e9;
    Rates best;
    for (int run = 0; run < 5; ++run) {
        const double before = device.computeSeconds();
        const auto start = std::chrono::steady_clock::now();
        filters->convolve(input, stage, {saturates, counts}, found.data());
        const std::chrono::duration<double> whole = std::chrono::steady_clock::now() - start;
        best = {std::max(best.alone, products / (device.computeSeconds() - before)),
                std::max(best.withTransfers, products / whole.count())};
    }
    if (found != expected) throw std::runtime_error("the device's result differs from the processor's");
    return best;
}

void run(int64_t batch, size_t index) {
    const VulkanDevice tiled(index);
    const VulkanDevice plain(index, {.usesPackedDot = false, .isTiled = false});
    fmt::print("{}, batch {}, in GMAC/s without and with transfers\n", vulkanDevices()[index].name, batch);
    fmt::print("{:22}{:>20}{:>20}{:>24}\n", "in, out, side, kernel", "exact", "saturating", "one thread an output");
    const std::vector<Layer> layers{{64, 64, 56, 3},   {64, 256, 56, 1},   {128, 128, 28, 3}, {512, 128, 28, 1},
                                    {256, 256, 14, 3}, {1024, 256, 14, 1}, {512, 512, 7, 3},  {512, 2048, 7, 1}};
    std::array<Rates, 3> means{Rates{1, 1}, {1, 1}, {1, 1}};
    const auto print = [](const std::string& label, const std::array<Rates, 3>& rates) {
        fmt::print("{:22}", label);
        for (const Rates& rate : rates) fmt::print("{:11.2f}{:10.2f}", rate.alone, rate.withTransfers);
        fmt::print("\n");
    };
    for (const Layer& layer : layers) {
        const std::array rates{measure(tiled, layer, batch, false), measure(tiled, layer, batch, true),
                               measure(plain, layer, batch, true)};
        print(fmt::format("{}, {}, {}, {}", layer.inChannels, layer.outChannels, layer.side, layer.kernel), rates);
        const double share = 1 / static_cast<double>(layers.size());
        for (size_t i = 0; i < rates.size(); ++i)
            means[i] = {means[i].alone * std::pow(rates[i].alone, share),
                        means[i].withTransfers * std::pow(rates[i].withTransfers, share)};
    }
    print("geometric mean", means);
}

} // namespace

int main(int argc, char** argv) {
    try {
        run(argc > 1 ? std::stoll(argv[1]) : 32, argc > 2 ? std::stoull(argv[2]) : 0);
    } catch (const std::exception& error) {
        fmt::print(stderr, "gpu_benchmark: {}\n", error.what());
        return 1;
    }
}
