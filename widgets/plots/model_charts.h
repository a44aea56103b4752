#pragma once

// Charts of a whole model.

#include "core/report/report.h"
#include "widgets/plots/chart.h"

namespace quantscope {

Chart errorByLayer(const Report& report, const Report* pinned = nullptr);
Chart saturationByLayer(const Report& report);
Chart sensitivityByLayer(const Report& report);
Chart bitsByLayer(const Report& report);
Chart qualityBySize(const Report& report);

} // namespace quantscope
