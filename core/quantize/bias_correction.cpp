#include "core/quantize/bias_correction.h"

#include <algorithm>

#include "core/base/parallel.h"
#include "core/kernels/codes.h"
#include "core/model/decode.h"
#include "core/model/operators.h"

namespace quantscope {

std::vector<float> shiftsFor(const Tensor& rows, const FilterShape& shape, const IntegerWeights& rounded,
                             const ChannelSummary& input) {
    if (std::ssize(input.sums) != shape.groups * shape.groupChannels) return {};
    const int64_t depth = shape.depth();
    std::vector<float> means;
    for (const double sum : input.sums)
        means.insert(means.end(), shape.taps, static_cast<float>(sum / static_cast<double>(input.count)));
    std::vector<float> shifts(shape.outChannels);
    parallelFor(shape.outChannels, (1 << 16) / depth, [&](int64_t begin, int64_t end) {
        std::vector<float> row(depth);
        for (int64_t filter = begin; filter < end; ++filter) {
            dequantize(rounded.codes.values<const uint8_t>().subspan(filter * depth, depth),
                       forChannel(rounded.formats, filter), row.data());
            const float* const exact = &rows.values<const float>()[filter * depth];
            const float* const mean = &means[filter / shape.groupFilters() * depth];
            float shift = 0;
#pragma omp simd reduction(+ : shift)
            for (int64_t i = 0; i < depth; ++i) shift += (exact[i] - row[i]) * mean[i];
            shifts[filter] = std::isfinite(shift) ? shift : 0;
        }
    });
    return shifts;
}

bool takesShifts(const GraphIndex& index, const Placement& placement, const Node& product) {
    const Tensor* weights = storedWeights(index, product.input(1));
    if (weights == nullptr || weights->shape().size() != 2 || product.integer("transA", 0) != 0) return false;
    if (!product.input(2).empty())
        return isRowOf(index.constant(product.input(2)), weights->shape()[product.integer("transB", 0) != 0 ? 0 : 1]);
    // ONNX Runtime would make a float Gemm of this and an Add.
    if (product.op == "MatMul" && index.shapeOf(product.outputs[0]).value_or(Shape()).size() == 2) return false;
    return !placement.writesCodes(index, product);
}

Tensor shifted(const Tensor& bias, std::span<const float> shifts) {
    const Tensor result(DataType::Float32, bias.shape());
    std::ranges::transform(bias.values<const float>(), shifts, result.values<float>().begin(), std::plus());
    return result;
}

} // namespace quantscope
