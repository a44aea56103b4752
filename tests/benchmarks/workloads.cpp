#include "tests/benchmarks/workloads.h"

#include <fmt/format.h>

#include <algorithm>
#include <random>

#include "core/model/onnx_file.h"
#include "core/quantize/integer_weights.h"
#include "core/runtime/geometry.h"
#include "core/runtime/quantized_model.h"

namespace quantscope::benchmark {
namespace {

Workload withWeights(Workload workload) {
    std::mt19937 random(workload.shape.depth());
    std::normal_distribution<float> normal;
    const Tensor rows(DataType::Float32, {workload.shape.outChannels, workload.shape.depth()});
    std::ranges::generate(rows.values<float>(), [&] { return normal(random); });
    workload.weights = quantizeWeights(rows, workload.shape, {}, {}, {}).codes;
    return workload;
}

Workload conv(const char* family, int64_t in, int64_t out, int64_t side, int64_t kernel, int64_t stride,
              int64_t groups = 1) {
    const Axis axis{side, kernel, stride, 1, kernel / 2, kernel / 2};
    return withWeights({family, {axis, axis}, {out, in / groups, kernel * kernel, groups}});
}

Workload product(int64_t rows, int64_t depth, int64_t columns) {
    return withWeights({"transformer", {{.input = rows}}, {columns, depth}});
}

} // namespace

double Workload::products() const {
    return static_cast<double>(Activations{.axes = axes}.outputPixels() * shape.outChannels * shape.depth());
}

std::string Workload::describe() const {
    if (isMatrixProduct()) return fmt::format("{} x {} x {}", axes[0].input, shape.depth(), shape.outChannels);
    return fmt::format("{}{} to {}, side {}, {}x{}/{}", shape.isDepthwise() ? "depthwise " : "", inChannels(),
                       shape.outChannels, axes[0].input, axes[0].kernel, axes[1].kernel, axes[0].stride);
}

std::vector<Workload> standardWorkloads(unsigned seed) {
    const char* const resnet = "ResNet-50";
    const char* const mobile = "MobileNetV2";
    std::vector<Workload> all{conv(resnet, 3, 64, 224, 7, 2),
                              conv(resnet, 64, 256, 56, 1, 1),
                              conv(resnet, 64, 64, 56, 3, 1),
                              conv(resnet, 512, 128, 28, 1, 1),
                              conv(resnet, 128, 128, 56, 3, 2),
                              conv(resnet, 256, 256, 14, 3, 1),
                              conv(resnet, 256, 1024, 14, 1, 1),
                              conv(resnet, 512, 512, 7, 3, 1),
                              conv(mobile, 3, 32, 224, 3, 2),
                              conv(mobile, 24, 144, 56, 1, 1),
                              conv(mobile, 192, 32, 28, 1, 1),
                              conv(mobile, 96, 576, 14, 1, 1),
                              conv(mobile, 960, 160, 7, 1, 1),
                              conv(mobile, 32, 32, 112, 3, 1, 32),
                              conv(mobile, 96, 96, 112, 3, 2, 96),
                              conv(mobile, 192, 192, 28, 3, 1, 192),
                              conv(mobile, 576, 576, 14, 3, 1, 576),
                              conv(mobile, 960, 960, 7, 3, 1, 960),
                              product(128, 384, 1536),
                              product(197, 768, 768),
                              product(128, 3072, 768)};
    std::mt19937 random(seed);
    const auto between = [&](int64_t low, int64_t high) { return std::uniform_int_distribution(low, high)(random); };
    for (int i = 0; i < 8; ++i) {
        const int64_t in = between(8, 200);
        const int64_t out = between(8, 200);
        const int64_t side = between(10, 70);
        const int64_t stride = between(1, 2);
        all.push_back(i % 4 == 3 ? conv("random", in, in, side, 2 * between(1, 2) + 1, stride, in)
                                 : conv("random", in, out, side, 2 * between(0, 1) + 1, stride));
    }
    return all;
}

std::vector<Workload> workloadsOf(const Path& model) {
    const QuantizedModel quantized(loadModel(model), allTargets()[0], false);
    const Value& input = quantized.fused().graph.inputs.at(0);
    Shape shape = input.shape.value_or(Shape());
    std::ranges::replace(shape, -1, 1);
    const Tensor blank = Tensor::of(DataType::Float32, shape, std::vector<float>(elementCount(shape)));

    std::vector<Workload> all;
    Session(quantized.lowered(quantized.fused()), Optimisation::None).run({&blank, 1}, [&](const HostCall& call) {
        quantized.run(call, {});
        if (call.id >= std::ssize(quantized.layers()) || call.inputs[0].shape().size() != 4) return;
        const IntegerLayer& layer = quantized.layers()[call.id];
        const Tensor* weights = quantized.index().constant(layer.weightsName());
        if (weights == nullptr || weights->type() != DataType::Int8 || weights->shape().size() != 4) return;
        const Workload workload{
            "trained", windowAxes(layer.node(), call.inputs[0].shape(), std::span(weights->shape()).subspan(2)),
            layer.filters()->shape, weights->copy()};
        if (std::ranges::count(all, workload.describe(), &Workload::describe) == 0) all.push_back(workload);
    });
    return all;
}

} // namespace quantscope::benchmark
