#pragma once

#include "core/report/report.h"

namespace quantscope {

/// The contents of a report file of this kind: "json", "csv", "junit" or "html". The last draws plots, so it needs
/// a QApplication and its thread.
std::string renderReport(const Report& report, const std::string& kind);

} // namespace quantscope
