#include "core/kernels/transpose.h"

#include <hwy/highway.h>

#include <array>

#include "core/base/parallel.h"

// 128-bit vectors are enough for this, and every processor has them, so there is no dispatch.
namespace hn = hwy::HWY_NAMESPACE;

namespace quantscope {
namespace {

template <class T>
constexpr int64_t side = 16 / sizeof(T);

/// Each round of interleaving rotates the bits of an element's index by one place.
template <class T>
void transposeSquare(const T* from, int64_t fromStride, T* to, int64_t toStride) {
    const hn::Full128<T> vector;
    std::array<hn::Vec128<T>, side<T>> rows{};
    HWY_UNROLL(16)
    for (int64_t i = 0; i < side<T>; ++i) rows[i] = hn::LoadU(vector, from + i * fromStride);
    HWY_UNROLL(4)
    for (int64_t round = 1; round < side<T>; round *= 2) {
        const auto before = rows;
        HWY_UNROLL(8)
        for (int64_t i = 0; i < side<T> / 2; ++i) {
            rows[2 * i] = hn::InterleaveLower(vector, before[i], before[i + side<T> / 2]);
            rows[2 * i + 1] = hn::InterleaveUpper(vector, before[i], before[i + side<T> / 2]);
        }
    }
    HWY_UNROLL(16)
    for (int64_t i = 0; i < side<T>; ++i) hn::StoreU(rows[i], vector, to + i * toStride);
}

template <class T>
void transposeMatrix(const T* from, int64_t rows, int64_t columns, T* to) {
    constexpr int64_t band = 64; // whole cache lines of the result are written together
    parallelFor((rows + band - 1) / band, (1 << 11) / std::max<int64_t>(columns, 1), [=](int64_t begin, int64_t end) {
        for (int64_t top = begin * band; top < end * band; top += band) {
            const int64_t bottom = std::min(top + band, rows);
            if (bottom - top < side<T> || columns < side<T>) {
                for (int64_t row = top; row < bottom; ++row) {
                    for (int64_t column = 0; column < columns; ++column)
                        to[column * rows + row] = from[row * columns + column];
                }
                continue;
            }
            // The last square of each direction overlaps the one before it.
            for (int64_t x = 0; x < columns; x += side<T>) {
                for (int64_t y = top; y < bottom; y += side<T>) {
                    const int64_t row = std::min(y, bottom - side<T>);
                    const int64_t column = std::min(x, columns - side<T>);
                    transposeSquare(from + row * columns + column, columns, to + column * rows + row, rows);
                }
            }
        }
    });
}

template <class T>
void transposeMatrices(const Tensor& from, const Tensor& to) {
    const int64_t rows = from.shape().end()[-2];
    const int64_t columns = from.shape().back();
    for (size_t at = 0; at < from.size(); at += rows * columns) {
        transposeMatrix(&from.values<const T>()[at], rows, columns, &to.values<T>()[at]);
    }
}

} // namespace

void transpose(const Tensor& from, const Tensor& to) {
    (bitsOf(from.type()) == 8 ? transposeMatrices<uint8_t> : transposeMatrices<uint32_t>)(from, to);
}

Tensor transposed(const Tensor& from) {
    Shape shape = from.shape();
    std::swap(shape.back(), shape.end()[-2]);
    Tensor to(from.type(), shape);
    transpose(from, to);
    return to;
}

} // namespace quantscope
