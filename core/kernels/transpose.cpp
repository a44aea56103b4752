#include "core/kernels/transpose.h"

#include "core/base/parallel.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/kernels/transpose.cpp"
#include <hwy/foreach_target.h>

#include "core/kernels/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace quantscope::HWY_NAMESPACE {
namespace {

template <class T>
constexpr int64_t side = 16 / sizeof(T);

/// A stack of squares, one in each 128-bit block. Each round of interleaving rotates the bits of an element's index
/// within its square by one place.
template <class Tag, class T>
HWY_FLATTEN void transposeSquares(Tag tag, const T* from, int64_t fromStride, T* to, int64_t toStride) {
    const hn::Full128<T> block;
    std::array<hn::Vec<Tag>, side<T>> rows{};
    unrolled<side<T>>([&](int64_t i) HWY_ATTR {
        rows[i] = hn::LoadDup128(tag, from + i * fromStride);
        unrolled<hn::MaxLanes(Tag()) / side<T> - 1>([&](auto before) HWY_ATTR {
            constexpr int square = before() + 1;
            rows[i] = hn::InsertBlock<square>(rows[i], hn::LoadU(block, from + (square * side<T> + i) * fromStride));
        });
    });
    unrolled<std::countr_zero<uint64_t>(side<T>)>([&](int64_t /*round*/) HWY_ATTR {
        const auto before = rows;
        unrolled<side<T> / 2>([&](int64_t i) HWY_ATTR {
            rows[2 * i] = hn::InterleaveLower(tag, before[i], before[i + side<T> / 2]);
            rows[2 * i + 1] = hn::InterleaveUpper(tag, before[i], before[i + side<T> / 2]);
        });
    });
    unrolled<side<T>>([&](int64_t i) HWY_ATTR { hn::StoreU(rows[i], tag, to + i * toStride); });
}

template <class Tag, class T>
void transposeBands(Tag tag, const T* from, int64_t rows, int64_t columns, T* to) {
    constexpr int64_t height = hn::MaxLanes(Tag());
    constexpr int64_t band = 64; // whole cache lines of the result are written together
    const int64_t bands = std::max<int64_t>(rows / band, 1);
    const int64_t strips = std::max<int64_t>(columns / band, 1);
    // The last band and strip take the rest, and there the last step overlaps the one before it.
    parallelFor(bands * strips, 16, [=](int64_t begin, int64_t end) HWY_ATTR {
        for (int64_t task = begin; task < end; ++task) {
            const int64_t top = task / strips * band;
            const int64_t left = task % strips * band;
            const int64_t bottom = top + 2 * band > rows ? rows : top + band;
            const int64_t right = left + 2 * band > columns ? columns : left + band;
            for (int64_t x = left; x < right; x += side<T>) {
                for (int64_t y = top; y < bottom; y += height) {
                    const int64_t row = std::min(y, bottom - height);
                    const int64_t column = std::min(x, right - side<T>);
                    transposeSquares(tag, from + row * columns + column, columns, to + column * rows + row, rows);
                }
            }
        }
    });
}

template <class T>
void transposeMatrix(const T* from, int64_t rows, int64_t columns, T* to) {
    const hn::ScalableTag<T> widest;
    if (columns >= side<T> && rows >= static_cast<int64_t>(hn::Lanes(widest)))
        return transposeBands(widest, from, rows, columns, to);
    if (columns >= side<T> && rows >= side<T>) return transposeBands(hn::Full128<T>(), from, rows, columns, to);
    for (int64_t row = 0; row < rows; ++row) {
        for (int64_t column = 0; column < columns; ++column) to[column * rows + row] = from[row * columns + column];
    }
}

template <class T>
void transposeEach(const Tensor& from, const Tensor& to) {
    const int64_t rows = from.shape().end()[-2];
    const int64_t columns = from.shape().back();
    for (size_t at = 0; at < from.size(); at += rows * columns)
        transposeMatrix(&from.values<const T>()[at], rows, columns, &to.values<T>()[at]);
}

} // namespace

void transposeMatrices(const Tensor& from, const Tensor& to) {
    (bitsOf(from.type()) == 8 ? transposeEach<uint8_t> : transposeEach<uint32_t>)(from, to);
}

} // namespace quantscope::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace quantscope {

HWY_EXPORT(transposeMatrices);

void transpose(const Tensor& from, const Tensor& to) {
    HWY_DYNAMIC_DISPATCH(transposeMatrices)(from, to);
}

Tensor transposed(const Tensor& from) {
    Shape shape = from.shape();
    std::swap(shape.back(), shape.end()[-2]);
    Tensor to(from.type(), shape);
    transpose(from, to);
    return to;
}

} // namespace quantscope
#endif
