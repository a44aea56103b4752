#pragma once

#include "core/conv/device.h"

namespace quantscope {

/// This processor, with its widest vector instructions and the worker threads.
const Device& cpuDevice();

} // namespace quantscope
