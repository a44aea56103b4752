#pragma once

#include "core/base/tensor.h"

namespace quantscope {

/// Swaps the last two axes of `from` into the memory of `to`. Elements are one or four bytes.
void transpose(const Tensor& from, const Tensor& to);

Tensor transposed(const Tensor& from);

} // namespace quantscope
