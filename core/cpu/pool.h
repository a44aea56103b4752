#pragma once

#include "core/conv/operands.h"

namespace quantscope {

/// Max pooling of channels-first codes. Padding counts as the lowest code.
void maxPool(const Activations& input, int64_t channels, uint8_t* output);

} // namespace quantscope
