#pragma once

#include <string>
#include <vector>

#include "core/measure/comparison.h"
#include "core/quantize/export.h"

namespace quantscope {

enum class Severity : std::uint8_t { Error, Warning, Note };
std::string describe(Severity severity);

/// Something wrong, in plain words.
struct Finding {
    std::string kind;
    Severity severity = Severity::Note;
    std::string layer; ///< "" for the whole model
    std::string message;
    std::string fix;
    std::optional<LayerRule> change; ///< the fix as a recipe change, where there is one
    double weight = 0;               ///< ranks findings of one severity
};

/// One limit, and how the model stands to it.
struct Verdict {
    std::string limit;
    bool passed = false;
    std::string message;
};

/// One mix of formats that was tried for a goal.
struct MixPoint {
    uint64_t bytes = 0;
    double sqnrDb = 0; ///< of the worst output
    double integerShare = 0;
    bool meetsGoal = false;
};

/// The one result that the window, the terminal and every report file show.
struct Report : Comparison {
    std::string model;
    std::string quantizedModel; ///< "" for one that was quantized in this run
    std::string data;
    std::string target;
    bool targetClamps = false;
    bool isRepairOnly = false; ///< the model came quantized, so a recipe can only repair it
    std::optional<Recipe> recipe;
    size_t calibrationSamples = 0;
    uint64_t modelBytes = 0;
    uint64_t quantizedBytes = 0;
    std::vector<TuningStep> tuning;
    std::vector<MixPoint> mixes; ///< by size
    std::vector<Finding> findings;
    std::vector<Verdict> verdicts;

    [[nodiscard]] bool passed() const;
    [[nodiscard]] Scheme schemeOf(const LayerComparison& layer) const;

    /// Whether it compares formats, and no quantized model.
    [[nodiscard]] bool isSurvey() const { return target.empty(); }
};

std::string toJson(const Report& report);
std::string toCsv(const Report& report);
std::string toJunit(const Report& report);
std::string toText(const Report& report);

/// Which models were compared, on which target.
std::string titleOf(const Report& report);

struct Headline {
    std::string label;
    std::string figure;
    std::string detail;
};

/// By the limits that were checked, or else by the default ones.
Headline verdictOf(const Report& report);
std::vector<Headline> summaryOf(const Report& report);

/// "1.3 MB"
std::string describeBytes(uint64_t bytes);

} // namespace quantscope
