#include "core/quantize/block_writer.h"

#include <algorithm>
#include <utility>

#include "core/kernels/nibbles.h"

namespace quantscope {
namespace {

GraphBuilder::Attributes to(DataType type) {
    return {{"to", static_cast<int64_t>(type)}};
}

/// Rows of codes, each padded with zeros to `length` codes, and packed.
Tensor packedRows(const Tensor& codes, int64_t length, int64_t bits) {
    const int64_t rows = codes.shape()[0];
    const int64_t used = codes.shape()[1];
    Tensor padded = codes;
    if (used != length) {
        padded = Tensor::of(DataType::UInt8, {rows, length}, std::vector<uint8_t>(rows * length));
        for (int64_t row = 0; row < rows; ++row)
            std::copy_n(&codes.values<const uint8_t>()[row * used], used, &padded.values<uint8_t>()[row * length]);
    }
    return (bits == 4 ? packedAs(padded, DataType::UInt4) : padded.copy())
        .part(0, DataType::UInt8, {rows, length * bits / 8});
}

} // namespace

std::string BlockWriter::store(const char* part, const Tensor& tensor) {
    return m_builder.constant(m_name + part, tensor);
}

bool BlockWriter::fitsPackedProduct() const {
    const int64_t length = m_blocks.codes.shape()[1];
    if (m_spec.blockSize == 0 || m_spec.oneScale || length < m_blocks.blockSize) return false;
    // MatMulBnb4's blocks run on into the next row.
    return m_blocks.element == elements::nf4 ? length % m_blocks.blockSize == 0 : m_hasPackedIntegers;
}

Node BlockWriter::packedProduct(const std::string& input) {
    const int64_t rows = m_blocks.codes.shape()[0];
    const int64_t blocks = m_blocks.scales.shape()[1];
    Node node{.attributes = {{"K", m_blocks.codes.shape()[1]}, {"N", rows}, {"block_size", m_blocks.blockSize}},
              .domain = microsoftDomain};
    if (m_blocks.element == elements::nf4) {
        const Tensor packed(DataType::UInt8, {static_cast<int64_t>(m_blocks.codes.size() / 2)});
        packNibbles(m_blocks.codes.values<const uint8_t>(), NibbleOrder::HighFirst, 0, packed.values<uint8_t>().data());
        node.op = "MatMulBnb4";
        node.inputs = {input, store("_q", packed), store("_s", m_blocks.scales.reshaped({rows * blocks}))};
        node.attributes["quant_type"] = int64_t{1};
        return node;
    }
    const int64_t bits = m_blocks.element.bits();
    const Tensor packed = packedRows(m_blocks.codes, blocks * m_blocks.blockSize, bits);
    if (!m_blocks.zeroPoints) { // its codes are unsigned, around the middle one
        for (uint64_t& codes : packed.values<uint64_t>()) codes ^= bits == 4 ? 0x8888888888888888 : 0x8080808080808080;
    }
    node.op = "MatMulNBits";
    node.inputs = {input, store("_q", packed.reshaped({rows, blocks, m_blocks.blockSize * bits / 8})),
                   store("_s", m_blocks.scales)};
    if (m_blocks.zeroPoints)
        node.inputs.push_back(
            store("_z", packedRows(m_blocks.zeroPoints, bits == 4 ? blocks + blocks % 2 : blocks, bits)));
    node.attributes["bits"] = bits;
    return node;
}

Node BlockWriter::packedLookUp(const std::string& indices) {
    Node node = packedProduct(indices);
    const Shape& shape = m_blocks.codes.shape();
    const int64_t bits = m_blocks.element.bits();
    node.op = "GatherBlockQuantized";
    node.inputs[0] = m_builder.apply(
        "Reshape", {std::exchange(node.inputs[1], indices), m_builder.integers({shape[0], shape[1] * bits / 8})},
        m_name);
    node.attributes = {{"bits", bits}, {"block_size", m_blocks.blockSize}};
    return node;
}

std::string BlockWriter::lookUp(const char* part, const Tensor& codes, const Element& element) {
    if (element.bits() == 8)
        return m_builder.apply("Cast", {store(part, packedAs(codes, element.type))}, m_name, to(DataType::Float32));
    const std::string indices =
        m_builder.apply("Cast", {store(part, packedAs(codes, DataType::UInt4))}, m_name, to(DataType::Int32));
    return m_builder.apply(
        "Gather", {m_builder.shared("codebook", Tensor::of(DataType::Float32, {16}, element.values())), indices},
        m_name);
}

std::string BlockWriter::portableRows() {
    // Whole blocks get an axis of their own, along which their scales broadcast. Ragged ones are looked up.
    const bool hasBlockAxis = m_blocks.scales.shape()[1] > 1 && m_blocks.codes.shape()[1] % m_blocks.blockSize == 0;
    const Shape byBlock{m_blocks.scales.shape()[0], m_blocks.scales.shape()[1], -1};
    const auto reshaped = [&](const std::string& tensor, const Shape& shape) {
        return hasBlockAxis ? m_builder.apply("Reshape", {tensor, m_builder.integers(shape)}, m_name) : tensor;
    };
    const auto spread = [&](const std::string& perBlock) {
        if (m_blocks.scales.shape()[1] == 1 || hasBlockAxis) return reshaped(perBlock, byBlock);
        const std::string length =
            m_builder.shared("length", Tensor::of<int64_t>(DataType::Int64, {}, {m_blocks.codes.shape()[1]}));
        return m_builder.apply("Gather", {perBlock, m_builder.blockIndices(length, m_blocks.blockSize)}, m_name,
                               {{"axis", int64_t{1}}});
    };
    const auto firstIfShared = [&](const Tensor& perBlock) {
        return m_spec.oneScale ? perBlock.part(0, perBlock.type(), {1, 1}) : perBlock;
    };
    std::string scales;
    if (m_spec.format->scaling == Scaling::E8m0) {
        const std::string exponents =
            m_builder.apply("Sub", {lookUp("_s", m_blocks.scaleCodes, elements::uint8), m_builder.scalar(127)}, m_name);
        scales = m_builder.apply("Pow", {m_builder.scalar(2), exponents}, m_name);
    } else if (m_spec.format->scaling == Scaling::TwoLevel) {
        scales = m_builder.apply(
            "Mul", {lookUp("_s", m_blocks.scaleCodes, elements::e4m3), m_builder.scalar(m_blocks.tensorScale)}, m_name);
    } else {
        scales = store("_s", firstIfShared(m_blocks.scales));
    }
    std::string values = reshaped(lookUp("_q", m_blocks.codes, m_blocks.element), byBlock);
    if (m_blocks.zeroPoints)
        values = m_builder.apply(
            "Sub", {values, spread(lookUp("_z", firstIfShared(m_blocks.zeroPoints), m_blocks.element))}, m_name);
    return reshaped(m_builder.apply("Mul", {values, spread(scales)}, m_name), m_blocks.codes.shape());
}

std::string BlockWriter::dequantizedRows(bool forTensorRt) {
    const bool isBlocked = m_spec.blockSize > 0 && !m_spec.oneScale;
    const Shape shape = isBlocked         ? m_blocks.scales.shape()
                        : m_spec.oneScale ? Shape()
                                          : Shape{m_blocks.scales.shape()[0]};
    const auto parameter = [&](const Tensor& perBlock) { return perBlock.part(0, perBlock.type(), shape); };
    Node node{"DequantizeLinear",
              {store("_q", packedAs(m_blocks.codes, m_blocks.element.type))},
              {m_builder.freshName(m_name + "_dq")},
              {{"axis", int64_t{isBlocked ? -1 : 0}}}};
    if (isBlocked) node.attributes["block_size"] = m_blocks.blockSize;

    if (m_spec.format->scaling == Scaling::E8m0) {
        node.inputs.push_back(
            store("_s", packedAs(m_blocks.scaleCodes, forTensorRt ? DataType::UInt8 : DataType::Float8E8M0)));
        node.attributes["output_dtype"] = static_cast<int64_t>(DataType::Float32);
        if (forTensorRt) std::tie(node.op, node.domain) = std::pair("TRT_MXFP8DequantizeLinear", "trt");
    } else if (m_spec.format->scaling == Scaling::TwoLevel) {
        const std::string codes = store("_s", packedAs(m_blocks.scaleCodes, DataType::Float8E4M3));
        node.inputs.push_back(
            m_builder.apply("DequantizeLinear", {codes, m_builder.scalar(m_blocks.tensorScale)}, m_name));
    } else {
        node.inputs.push_back(store("_s", parameter(m_blocks.scales)));
    }
    if (m_blocks.zeroPoints)
        node.inputs.push_back(store("_z", packedAs(parameter(m_blocks.zeroPoints), m_blocks.element.type)));
    m_builder.add(node);
    return node.outputs[0];
}

std::string BlockWriter::restore(const std::string& rows, const WeightLayout& layout) {
    std::string tensor = rows;
    Shape shape = m_blocks.codes.shape();
    const auto reshape = [&](const Shape& wanted) {
        if (std::exchange(shape, wanted) != wanted)
            tensor = m_builder.apply("Reshape", {tensor, m_builder.integers(wanted)}, m_name);
    };
    const auto [outer, channels, inner] = layout.aroundChannels();
    if (outer > 1) {
        reshape(inner > 1 ? Shape{channels, outer, inner} : Shape{channels, outer});
        tensor = m_builder.apply("Transpose", {tensor}, m_name, {{"perm", inner > 1 ? Shape{1, 0, 2} : Shape{1, 0}}});
        std::swap(shape[0], shape[1]);
    }
    reshape(layout.shape());
    return tensor;
}

} // namespace quantscope
