#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

namespace quantscope {

/// Numbered as in ONNX's TensorProto.
enum class DataType : std::uint8_t {
    Undefined = 0,
    Float32 = 1,
    UInt8 = 2,
    Int8 = 3,
    UInt16 = 4,
    Int16 = 5,
    Int32 = 6,
    Int64 = 7,
    Bool = 9,
    Float16 = 10,
    Float64 = 11,
    UInt32 = 12,
    UInt64 = 13,
    BFloat16 = 16,
    Float8E4M3 = 17,
    Float8E5M2 = 19,
    UInt4 = 21,
    Int4 = 22,
    Float4E2M1 = 23,
    Float8E8M0 = 24,
};

/// Bits in one element, or 0 for an ONNX type that a Tensor cannot hold.
size_t bitsOf(DataType type);
std::string describe(DataType type);
bool isFloating(DataType type);
inline bool isByte(DataType type) {
    return type == DataType::UInt8 || type == DataType::Int8;
}

using Shape = std::vector<int64_t>;

/// Throws for a negative dimension, and for more than 2^40 elements.
int64_t elementCount(std::span<const int64_t> shape);

/// "[1, 3, ?, ?]", where a negative dimension is free.
std::string describe(const Shape& shape);

/// The deleter of memory that is a mapped file.
struct Unmap {
    size_t length;
    void operator()(void* start) const;
};

/// A row-major array; 4-bit elements are packed, low half first. Copies share its memory.
class Tensor {
public:
    Tensor() = default;

    /// Allocates, without clearing.
    Tensor(DataType type, Shape shape);

    /// Wraps memory that `owner` keeps alive or, with no owner, that outlives the tensor.
    Tensor(DataType type, Shape shape, const void* data, const std::shared_ptr<const void>& owner = {});

    template <class T>
    static Tensor of(DataType type, Shape shape, const std::vector<T>& values) {
        return Tensor(type, std::move(shape), values.data()).copy();
    }

    /// Tensors of one type and shape, one after another along their first axis.
    static Tensor joined(std::span<const Tensor> parts);

    static Tensor scalar(float value) { return of<float>(DataType::Float32, {}, {value}); }

    [[nodiscard]] DataType type() const { return m_type; }
    [[nodiscard]] const Shape& shape() const { return m_shape; }
    [[nodiscard]] size_t size() const { return m_size; }
    [[nodiscard]] size_t byteSize() const { return m_byteSize; }
    [[nodiscard]] explicit operator bool() const { return m_type != DataType::Undefined; }

    /// Of one type and shape, and the same in every bit.
    bool operator==(const Tensor& other) const;

    template <class T>
    [[nodiscard]] std::span<T> values() const {
        return {static_cast<T*>(m_data.get()), byteSize() / sizeof(T)};
    }

    /// Every element, cast to T, which is float, double, int32_t or int64_t.
    template <class T>
    [[nodiscard]] std::vector<T> toVector() const;

    /// If it lies in a mapped file, gives its pages back to the system. They are read again when needed.
    void evict() const;

    [[nodiscard]] Tensor copy() const;

    /// Another tensor over this one's memory, from a byte offset. Throws unless it lies inside.
    [[nodiscard]] Tensor part(uint64_t offset, DataType type, Shape shape) const;

    [[nodiscard]] Tensor reshaped(Shape shape) const;
    [[nodiscard]] Tensor permuted(const std::vector<size_t>& axes) const;

    /// Throws where an integer type cannot hold a value exactly.
    [[nodiscard]] Tensor convertedTo(DataType type) const;

private:
    DataType m_type = DataType::Undefined;
    Shape m_shape;
    size_t m_size = 0;
    size_t m_byteSize = 0;
    std::shared_ptr<void> m_data;
};

} // namespace quantscope
