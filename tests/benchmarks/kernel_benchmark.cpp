// Times our integer kernels beside ONNX Runtime's and oneDNN's. Run it with OMP_NUM_THREADS=1, as `./run bench` does.
// usage: kernel_benchmark [QUANTIZED.onnx]    with a model, its layers and trained weights replace the standard ones

#include <fmt/format.h>
#include <hwy/timer.h>

#include <array>
#include <random>

#include "core/base/parallel.h"
#include "core/base/text.h"
#include "core/conv/target.h"
#include "core/cpu/cpu.h"
#include "core/cpu/packed_filters.h"
#include "core/kernels/transpose.h"
#include "core/model/graph_builder.h"
#include "core/model/weights.h"
#include "core/quantize/integer_weights.h"
#include "core/runtime/geometry.h"
#include "core/runtime/session.h"
#include "tests/benchmarks/workloads.h"

using namespace quantscope;
using namespace quantscope::benchmark;

namespace {

Tensor noise(const Shape& shape) {
    std::mt19937 random(shape.size());
    Tensor tensor(DataType::UInt8, shape);
    std::ranges::generate(tensor.values<uint8_t>(), std::ref(random));
    return tensor;
}

Pairing pairingOf(const Workload& workload) {
    return targetNamed("ort-avx2").pairing({workload.shape});
}

/// As a default export has them, so that every contender's sums are exact on every processor.
Tensor safeWeights(const Workload& workload) {
    const Tensor rows = dequantized(workload.weights, Tensor::scalar(1), {}, 0)
                            .reshaped({workload.shape.outChannels, workload.shape.depth()});
    return quantizeWeights(rows, workload.shape, {}, {}, pairsOf(workload.shape, std::array{pairingOf(workload)}))
        .codes;
}

/// Convolutions have channels first, as they do in our graphs.
double ourSeconds(const Workload& workload, const Tensor& weights, Pairing pairing, int threads) {
    const int64_t out = workload.shape.outChannels;
    Activations input{.axes = workload.axes,
                      .layout = workload.isMatrixProduct() ? Layout::ChannelsLast : Layout::ChannelsFirst};
    const Tensor x = noise({workload.inChannels(), input.inputPixels()});
    const Tensor y(DataType::UInt8, {out, input.outputPixels()});
    input.codes = codesOf(x);
    const auto filters = cpuDevice().load({codesOf(weights), workload.shape}, pairing);
    const OutputStage stage{std::vector<int32_t>(out),
                            Requantizer{Rounding::Float, std::vector(out, Multiplier{1e-3F})}};
    std::vector<uint64_t> counts(out);
    double seconds = 0;
    withThreads(threads, [&] {
        seconds = bestSeconds([&] { filters->convolve(input, stage, {true, counts}, y.values<uint8_t>().data()); });
    });
    return seconds;
}

/// With channels last, and weights packed beforehand.
double onnxRuntimeSeconds(const Workload& workload, const Tensor& weights) {
    const FilterShape& shape = workload.shape;
    const Axis& rows = workload.axes[0];
    const Axis& columns = workload.axes.back();
    const bool isConv = !workload.isMatrixProduct();
    const Tensor x =
        noise(isConv ? Shape{1, rows.input, columns.input, workload.inChannels()} : Shape{rows.input, shape.depth()});
    Model model{.graph = {.inputs = {{"x", x.type(), x.shape()}}, .outputs = {{"y", x.type()}}},
                .opsets = {{"", 13}, {microsoftDomain, 1}}};
    NameSource names;
    GraphBuilder builder(model.graph, names);
    const auto [scale, zero] = builder.parameters("x", std::array{Affine{0.02F}});
    const auto [weightScale, weightZero] =
        builder.parameters("w", std::vector(shape.outChannels, Affine{1e-3F, 0, CodeRange::ofBits(8, true)}));
    const std::string w = builder.constant(
        "w", isConv ? weights.reshaped({shape.outChannels, shape.groupChannels, rows.kernel, columns.kernel})
                    : transposed(weights));
    Node node{"QLinearMatMul", {"x", scale, zero, w, weightScale, weightZero, scale, zero}, {"y"}};
    if (isConv) {
        node.op = "QLinearConv";
        node.domain = microsoftDomain;
        node.attributes = {{"channels_last", int64_t{1}},
                           {"group", shape.groups},
                           {"strides", Shape{rows.stride, columns.stride}},
                           {"dilations", Shape{rows.dilation, columns.dilation}},
                           {"pads", Shape{rows.padBefore, columns.padBefore, rows.padAfter, columns.padAfter}}};
    }
    builder.add(node);
    const Session session(model, Optimisation::None);
    return bestSeconds([&] { session.run({&x, 1}); });
}

class GeometricMeans {
public:
    void add(const std::string& name, double ratio) {
        m_sums[name].first += std::log(ratio);
        ++m_sums[name].second;
    }
    void print() const {
        for (const auto& [name, sum] : m_sums)
            fmt::print("{:5.2f}x  {} ({} layers)\n", std::exp(sum.first / sum.second), name, sum.second);
    }

private:
    std::map<std::string, std::pair<double, int>> m_sums;
};

using Contenders = std::array<double, 5>;

/// The contenders take turns, so that a busy spell on the machine slows them all. A layer's turns lie far apart, since
/// a virtual machine's two processors share one core for a second at times.
std::vector<Contenders> bestOfTurns(const std::vector<Workload>& workloads) {
    constexpr int turns = 4;
    std::vector best(workloads.size(), Contenders{INFINITY, INFINITY, INFINITY, INFINITY, INFINITY});
    for (size_t i = 0; i < turns * workloads.size(); ++i) {
        const Workload& workload = workloads[i % workloads.size()];
        const Tensor safe = safeWeights(workload);
        const Contenders seconds{ourSeconds(workload, safe, Pairing::None, 1), onnxRuntimeSeconds(workload, safe),
                                 oneDnnSeconds(workload),
                                 ourSeconds(workload, workload.weights, pairingOf(workload), 1),
                                 ourSeconds(workload, safe, Pairing::None, 2)};
        Contenders& own = best[i % workloads.size()];
        std::ranges::transform(own, seconds, own.begin(), std::ranges::min);
    }
    return best;
}

void timeLayers(const std::vector<Workload>& workloads) {
    const std::vector<double> oneDnnAvx2 = oneDnnAvx2Seconds(workloads);
    const std::vector<Contenders> best = bestOfTurns(workloads);
    std::vector<std::vector<std::string>> rows{
        {"GMAC/s", "", "Exact", "ORT", "oneDNN", "Counting", "oneDNN AVX2", "Exact, 2 threads"}};
    GeometricMeans means;
    for (size_t i = 0; i < workloads.size(); ++i) {
        const Workload& workload = workloads[i];
        const auto [exact, runtime, oneDnn, counting, parallel] = best[i];
        rows.push_back({workload.family, workload.describe()});
        for (const double seconds : {exact, runtime, oneDnn, counting, oneDnnAvx2[i], parallel})
            rows.back().push_back(fmt::format("{:.1f}", workload.products() / seconds / 1e9));
        means.add(workload.isDense() ? "exact, dense layers, over the faster peer"
                                     : "exact, depthwise and first layers, over the faster peer",
                  std::min(runtime, oneDnn) / exact);
        means.add("saturating with counts, over oneDNN held to AVX2", oneDnnAvx2[i] / counting);
        if (workload.products() > 5e7)
            means.add("two threads over one, on layers above 50 million products", exact / parallel);
    }
    fmt::print("{}\n", alignedTable(rows, 2));
    means.print();
}

void timeRequantization() {
    const Tensor sums = noise({4096, 4}).part(0, DataType::Int32, {4096});
    std::vector<uint8_t> codes(sums.size());
    fmt::print("\nRequantization, in elements for each cycle of the {:.1f} GHz time-stamp counter:\n",
               hwy::platform::InvariantTicksPerSecond() / 1e9);
    for (const auto& [name, rounding] : {std::pair{"float", Rounding::Float},
                                         {"fixed point", Rounding::FixedPoint},
                                         {"double rounding", Rounding::FixedTwice}}) {
        const Requantizer requantizer{rounding, {chooseMultiplier(1e-7, rounding)}};
        constexpr int repeats = 50;
        const double seconds = bestSeconds([&] {
            for (int i = 0; i < repeats; ++i) requantize(sums.values<const int32_t>(), requantizer, 0, codes.data());
        });
        fmt::print("{:5.2f}  {}\n",
                   repeats * static_cast<double>(sums.size()) / seconds / hwy::platform::InvariantTicksPerSecond(),
                   name);
    }
}

} // namespace

int main(int argc, char** argv) try {
    const auto seed =
        static_cast<unsigned>(std::chrono::system_clock::now().time_since_epoch() / std::chrono::hours(24));
    std::vector<Workload> workloads;
    withThreads(1, [&] {
        workloads = argc > 1 ? workloadsOf(argv[1]) : standardWorkloads(seed);
    }); // no threads yet, for the fork
    fmt::print("This processor has {}. Random shapes change daily; today's seed is {}.\n\n",
               hasExactByteProducts() ? "VNNI" : "no VNNI", seed);
    timeLayers(workloads);
    timeRequantization();
    return 0;
} catch (const std::exception& error) {
    (void)std::fputs(error.what(), stderr);
    return 1;
}
