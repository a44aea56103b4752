#include "core/model/weights.h"

#include <fmt/format.h>

#include <utility>

#include "core/kernels/codes.h"
#include "core/kernels/transpose.h"
#include "core/model/decode.h"

namespace quantscope {

WeightLayout::WeightLayout(const Node& node, const std::string& floatOp, Shape shape) : m_shape(std::move(shape)) {
    const bool isConv = floatOp.starts_with("Conv");
    const int64_t groups = floatOp == "Conv" ? node.integer("group", 1) : 1;
    if (std::ssize(m_shape) < (isConv ? 3 : 1) || elementCount(m_shape) == 0 || groups < 1 ||
        m_shape[0] % groups != 0) {
        throw std::runtime_error(
            fmt::format("{} '{}' cannot have weights of shape {}", node.op, node.name, describe(m_shape)));
    }
    if (floatOp == "ConvTranspose") m_channelAxis = 1;
    if (!isConv)
        m_channelAxis = floatOp == "Gather" || isBlockProduct(node) || node.integer("transB", 0) != 0
                            ? 0
                            : std::max<int64_t>(std::ssize(m_shape) - 1, 1);

    const std::span<const int64_t> sizes = m_shape;
    const bool isVector = sizes.size() == 1; // MatMul takes it as one column
    m_outer = elementCount(sizes.first(m_channelAxis));
    m_inner = isVector ? 1 : elementCount(sizes.subspan(m_channelAxis + 1));
    const int64_t taps = isConv ? elementCount(sizes.subspan(2)) : 1;
    m_filters = {isVector ? 1 : sizes[m_channelAxis], m_outer * m_inner / taps, taps, groups};
}

Tensor WeightLayout::toRows(const Tensor& stored) const {
    const Shape rows{m_filters.outChannels, m_filters.depth()};
    if (m_outer == 1) return stored.reshaped(rows);
    if (m_inner == 1) return transposed(stored.reshaped({m_outer, m_filters.outChannels}));
    return stored.reshaped({m_outer, m_filters.outChannels, m_inner}).permuted({1, 0, 2}).reshaped(rows);
}

Tensor WeightLayout::fromRows(const Tensor& rows) const {
    if (m_outer == 1) return rows.reshaped(m_shape);
    if (m_inner == 1) return transposed(rows).reshaped(m_shape);
    return rows.reshaped({m_filters.outChannels, m_outer, m_inner}).permuted({1, 0, 2}).reshaped(m_shape);
}

namespace {

void dequantizeColumns(const Tensor& codes, std::vector<float> scales, std::vector<int32_t> zeros, size_t columns,
                       float* values) {
    const int32_t flip = codes.type() == DataType::Int8 ? 128 : 0;
    scales.resize(columns, scales[0]);
    zeros.resize(columns, zeros[0]);
    const uint8_t* const bytes = codes.values<const uint8_t>().data();
    for (size_t row = 0; row < codes.size(); row += columns) {
#pragma omp simd
        for (size_t i = 0; i < columns; ++i)
            values[row + i] = static_cast<float>((bytes[row + i] ^ flip) - flip - zeros[i]) * scales[i];
    }
}

} // namespace

Tensor dequantized(const Tensor& codes, const Tensor& scale, const Tensor& zeroPoint, int64_t axis) {
    const std::vector<float> scales = scale.toVector<float>();
    const std::vector<int32_t> zeros = zeroPoint ? zeroPoint.toVector<int32_t>() : std::vector<int32_t>{0};
    const std::span<const int64_t> shape = codes.shape();
    const auto channels = static_cast<int64_t>(std::max(scales.size(), zeros.size()));
    if (axis < 0) axis += std::ssize(shape);
    const auto fits = [&](size_t count) {
        return count == 1 || (axis >= 0 && axis < std::ssize(shape) && std::cmp_equal(count, shape[axis]));
    };
    if (!fits(scales.size()) || !fits(zeros.size())) {
        throw std::runtime_error(fmt::format("{} scales and {} zero points do not fit axis {} of {}", scales.size(),
                                             zeros.size(), axis, describe(codes.shape())));
    }

    Tensor result(DataType::Float32, codes.shape());
    const auto size = static_cast<int64_t>(codes.size());
    const int64_t run = channels == 1 ? size : elementCount(shape.subspan(axis + 1));
    if (isByte(codes.type()) && run == 1) {
        dequantizeColumns(codes, scales, zeros, channels, result.values<float>().data());
        return result;
    }
    const bool vectorised = isByte(codes.type());
    const std::vector<int32_t> wide = vectorised ? std::vector<int32_t>() : codes.toVector<int32_t>();
    float* values = result.values<float>().data();
    for (int64_t start = 0, channel = 0; start < size;
         start += run, channel = channel + 1 == channels ? 0 : channel + 1) {
        const Affine format{forChannel(scales, channel), forChannel(zeros, channel),
                            CodeRange::ofBits(8, codes.type() == DataType::Int8)};
        if (vectorised) {
            dequantize(codes.values<const uint8_t>().subspan(start, run), format, values + start);
        } else {
            for (int64_t i = start; i < start + run; ++i) values[i] = format.dequantize(wide[i]);
        }
    }
    return result;
}

} // namespace quantscope
