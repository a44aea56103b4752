#pragma once

#include <optional>

#include "core/report/report.h"

namespace quantscope {

/// What a quantized model must meet to pass.
struct Limits {
    std::optional<double> minSqnr;
    std::optional<double> minLayerSqnr;
    std::optional<double> maxSaturated;
    std::optional<double> maxClippedPercent;
    std::optional<double> maxTop1Drop;

    bool operator==(const Limits&) const = default;
};

/// One field of Limits, as the command line and limit files spell it.
struct LimitOption {
    std::string key;
    std::string unit;
    std::string help;
    std::optional<double> Limits::* field;
};
const std::vector<LimitOption>& limitOptions();

/// A JSON object with the options' keys.
Limits loadLimits(const Path& file);

/// With no limit set, the defaults apply. A limit that the report cannot show to hold has failed.
std::vector<Verdict> judge(const Report& report, Limits limits);

/// Fails where an output's SQNR is more than `toleranceDb` below that in a saved JSON report, top-1 is more than
/// one point below, or more pairs saturate.
std::vector<Verdict> judgeAgainst(const Report& report, const Path& baseline, double toleranceDb);

} // namespace quantscope
