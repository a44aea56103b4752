#pragma once

#include "core/analysis/study.h"

namespace quantscope {

/// What a mix of formats and float layers must reach.
struct Goal {
    std::optional<double> minSqnr; ///< of the worst output
    std::optional<double> maxTop1Drop;
    std::optional<uint64_t> maxBytes;

    bool operator==(const Goal&) const = default;
};

struct Mix {
    Candidate candidate;
    Report report; ///< with the mixes that were tried, and verdicts that fail if none meets the goal
};

/// Starts from the recipe, or from int4 weights if that is over the size, and gives more bits to the layers where they
/// do most for their cost. The result is the cheapest mix found that meets the goal or, for a size alone, the best.
Mix searchMix(Study& study, Recipe recipe, const Goal& goal, const Target& target, const Progress& progress = {});

} // namespace quantscope
