#pragma once

#include "core/base/progress.h"

namespace quantscope {

/// Shows progress on standard error, as a bar where that is a terminal, and stops the job on Ctrl-C.
Progress terminalProgress();

/// Takes the bar off the screen, before anything else is printed.
void clearProgress();

} // namespace quantscope
