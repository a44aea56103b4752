#include "core/quantize/bias_correction.h"

#include <utility>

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
        return isRowOfBiases(index.constant(product.input(2)),
                             weights->shape()[product.integer("transB", 0) != 0 ? 0 : 1]);
    // ONNX Runtime would make a float Gemm of this and an Add.
    if (product.op == "MatMul" && index.shapeOf(product.outputs[0]).value_or(Shape()).size() == 2) return false;
    const Node* next = index.soleConsumer(product.outputs[0]);
    const auto result = placement.tensors.find((next != nullptr && clampOf(index, *next) ? *next : product).outputs[0]);
    return result == placement.tensors.end() || !result->second.isResult;
}

Tensor shifted(const Tensor& values, std::span<const float> shifts) {
    const Tensor result = values.copy();
    for (size_t start = 0; start < result.size(); start += shifts.size()) {
        float* const row = &result.values<float>()[start];
#pragma omp simd
        for (size_t i = 0; i < shifts.size(); ++i) row[i] += shifts[i];
    }
    return result;
}

bool isRowOfBiases(const Tensor* constant, size_t filters) {
    return constant != nullptr && constant->type() == DataType::Float32 && constant->size() == filters &&
           !constant->shape().empty() && std::cmp_equal(constant->shape().back(), filters);
}

} // namespace quantscope
