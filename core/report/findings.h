#pragma once

#include "core/report/report.h"

namespace quantscope {

/// What the measurements say is wrong, worst first. A healthy model gets little or nothing.
std::vector<Finding> findFaults(const Report& report);

} // namespace quantscope
