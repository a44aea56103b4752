#include "core/base/tensor.h"

#include <fmt/format.h>
#include <hwy/base.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <stdexcept>
#include <utility>

namespace quantscope {
namespace {

std::shared_ptr<void> allocate(size_t bytes) {
    constexpr std::align_val_t cacheLine{64};
    return {::operator new(bytes, cacheLine), [](void* memory) { ::operator delete(memory, cacheLine); }};
}

struct Traits {
    const char* name;
    size_t bits;
};

Traits traitsOf(DataType type) {
    switch (type) {
    case DataType::Float32: return {"float32", 32};
    case DataType::UInt8: return {"uint8", 8};
    case DataType::Int8: return {"int8", 8};
    case DataType::UInt16: return {"uint16", 16};
    case DataType::Int16: return {"int16", 16};
    case DataType::Int32: return {"int32", 32};
    case DataType::Int64: return {"int64", 64};
    case DataType::Bool: return {"bool", 8};
    case DataType::Float16: return {"float16", 16};
    case DataType::Float64: return {"float64", 64};
    case DataType::UInt32: return {"uint32", 32};
    case DataType::UInt64: return {"uint64", 64};
    case DataType::BFloat16: return {"bfloat16", 16};
    case DataType::Float8E4M3: return {"float8e4m3fn", 8};
    case DataType::Float8E5M2: return {"float8e5m2", 8};
    case DataType::UInt4: return {"uint4", 4};
    case DataType::Int4: return {"int4", 4};
    case DataType::Float4E2M1: return {"float4e2m1", 4};
    case DataType::Float8E8M0: return {"float8e8m0", 8};
    default: return {"", 0};
    }
}

/// Calls `visit` with a value of the C++ type that stands for `type`.
template <class Visitor>
void withElementType(DataType type, const Visitor& visit) {
    switch (type) {
    case DataType::Float32: return visit(float{});
    case DataType::Bool:
    case DataType::UInt8: return visit(uint8_t{});
    case DataType::Int8: return visit(int8_t{});
    case DataType::UInt16: return visit(uint16_t{});
    case DataType::Int16: return visit(int16_t{});
    case DataType::Int32: return visit(int32_t{});
    case DataType::Int64: return visit(int64_t{});
    case DataType::Float16: return visit(hwy::float16_t{});
    case DataType::BFloat16: return visit(hwy::bfloat16_t{});
    case DataType::Float64: return visit(double{});
    case DataType::UInt32: return visit(uint32_t{});
    case DataType::UInt64: return visit(uint64_t{});
    default: throw std::runtime_error(describe(type) + " tensors are not supported");
    }
}

template <class To, class From>
To convertExactly(From value) {
    if constexpr (std::is_integral_v<To> && std::is_integral_v<From>) {
        if (std::in_range<To>(value)) return static_cast<To>(value);
    } else if constexpr (std::is_integral_v<To>) {
        const auto real = hwy::ConvertScalarTo<double>(value);
        const bool fits = real >= static_cast<double>(std::numeric_limits<To>::min()) &&
                          real < std::ldexp(1.0, std::numeric_limits<To>::digits);
        if (fits && real == std::trunc(real)) return static_cast<To>(real);
    } else {
        return hwy::ConvertScalarTo<To>(value);
    }
    throw std::runtime_error(fmt::format("the value {} does not fit", hwy::ConvertScalarTo<double>(value)));
}

} // namespace

size_t bitsOf(DataType type) {
    return traitsOf(type).bits;
}

std::string describe(DataType type) {
    return traitsOf(type).bits > 0 ? traitsOf(type).name : fmt::format("ONNX type {}", static_cast<int>(type));
}

bool isFloating(DataType type) {
    return type == DataType::Float32 || type == DataType::Float16 || type == DataType::Float64 ||
           type == DataType::BFloat16;
}

int64_t elementCount(std::span<const int64_t> shape) {
    constexpr int64_t limit = int64_t{1} << 40;
    int64_t count = 1;
    for (const int64_t size : shape) {
        if (size < 0 || __builtin_mul_overflow(count, size, &count) || count > limit) {
            throw std::runtime_error(fmt::format("the shape [{}] is impossible", fmt::join(shape, ", ")));
        }
    }
    return count;
}

std::string describe(const Shape& shape) {
    std::vector<std::string> sizes;
    for (const int64_t size : shape) sizes.push_back(size < 0 ? "?" : std::to_string(size));
    return fmt::format("[{}]", fmt::join(sizes, ", "));
}

Tensor::Tensor(DataType type, Shape shape) : Tensor(type, std::move(shape), nullptr) {
    m_data = allocate(m_byteSize);
}

Tensor::Tensor(DataType type, Shape shape, const void* data, const std::shared_ptr<const void>& owner)
    : m_type(type),
      m_shape(std::move(shape)),
      m_size(elementCount(m_shape)),
      m_byteSize((m_size * bitsOf(type) + 7) / 8),
      m_data(owner, const_cast<void*>(data)) {}

Tensor Tensor::joined(std::span<const Tensor> parts) {
    Shape shape = parts[0].shape();
    shape[0] *= std::ssize(parts);
    Tensor result(parts[0].type(), shape);
    char* end = result.values<char>().data();
    for (const Tensor& part : parts) end = std::copy_n(part.values<const char>().data(), part.byteSize(), end);
    return result;
}

void Unmap::operator()(void* start) const {
    ::munmap(start, length);
}

void Tensor::evict() const {
    if (std::get_deleter<Unmap>(m_data) == nullptr) return;
    const size_t intoPage = reinterpret_cast<uintptr_t>(m_data.get()) % ::getpagesize();
    ::madvise(static_cast<char*>(m_data.get()) - intoPage, intoPage + byteSize(), MADV_DONTNEED);
}

bool Tensor::operator==(const Tensor& other) const {
    return m_type == other.m_type && m_shape == other.m_shape &&
           (m_data == other.m_data || m_byteSize == 0 ||
            std::memcmp(m_data.get(), other.m_data.get(), m_byteSize) == 0);
}

Tensor Tensor::copy() const {
    Tensor result(m_type, m_shape);
    std::copy_n(values<const char>().data(), byteSize(), result.values<char>().data());
    return result;
}

Tensor Tensor::part(uint64_t offset, DataType type, Shape shape) const {
    Tensor result(type, std::move(shape), values<std::byte>().data() + std::min(offset, byteSize()), m_data);
    if (offset > byteSize() || result.byteSize() > byteSize() - offset) {
        throw std::runtime_error(fmt::format("expected {} bytes at offset {}, found {} bytes in all", result.byteSize(),
                                             offset, byteSize()));
    }
    return result;
}

Tensor Tensor::reshaped(Shape shape) const {
    Tensor result(m_type, std::move(shape), m_data.get(), m_data);
    if (result.size() != size()) {
        throw std::runtime_error(fmt::format("{} cannot become {}", describe(m_shape), describe(result.shape())));
    }
    return result;
}

Tensor Tensor::permuted(const std::vector<size_t>& axes) const {
    if (std::ranges::is_sorted(axes)) return *this;
    Shape shape;
    Shape steps;
    for (const size_t axis : axes) {
        shape.push_back(m_shape[axis]);
        steps.push_back(elementCount(std::span(m_shape).subspan(axis + 1)));
    }
    Tensor result(m_type, shape);
    withElementType(m_type, [&]<class T>(T) {
        const T* from = values<const T>().data();
        T* to = result.values<T>().data();
        const int64_t length = shape.back();
        for (int64_t row = 0; row * length < static_cast<int64_t>(m_size); ++row) {
            int64_t start = 0;
            int64_t rest = row;
            for (size_t axis = shape.size() - 1; axis-- > 0; rest /= shape[axis]) {
                start += rest % shape[axis] * steps[axis];
            }
            for (int64_t i = 0; i < length; ++i) *to++ = from[start + i * steps.back()];
        }
    });
    return result;
}

Tensor Tensor::convertedTo(DataType type) const {
    if (type == m_type) return *this;
    Tensor result(type, m_shape);
    withElementType(m_type, [&]<class From>(From) {
        withElementType(type, [&]<class To>(To) {
            std::ranges::transform(values<const From>(), result.values<To>().begin(),
                                   [](From value) { return convertExactly<To>(value); });
        });
    });
    return result;
}

template <class T>
std::vector<T> Tensor::toVector() const {
    std::vector<T> result(m_size);
    withElementType(m_type, [&]<class From>(From) {
        std::ranges::transform(values<const From>(), result.begin(),
                               [](From value) { return convertExactly<T>(value); });
    });
    return result;
}

template std::vector<float> Tensor::toVector() const;
template std::vector<double> Tensor::toVector() const;
template std::vector<int32_t> Tensor::toVector() const;
template std::vector<int64_t> Tensor::toVector() const;

} // namespace quantscope
