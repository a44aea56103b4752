#pragma once

// What a user asks for, whether by options or in the window, and the core calls that answer it.

#include "app/input/images.h"
#include "core/analysis/goal.h"
#include "core/report/limits.h"

namespace quantscope {

struct DataRequest {
    Path data;
    Path evaluation;
    Path labels;        ///< of the evaluation data where there is some
    size_t samples = 0; ///< at most this many of each; 0 for all
    ImageOptions images;
    std::vector<Path> calibrations; ///< saved ones, to take ranges from

    bool operator==(const DataRequest&) const = default;
};

struct Request {
    Path model;
    DataRequest data;
    Path against; ///< a quantized model to measure, in place of one made by the recipe
    Recipe recipe;
    std::string target{allTargets()[0].name};
    std::string device = "cpu";
    Goal goal;
    bool withSensitivity = false;

    /// The files that no output may replace.
    [[nodiscard]] std::vector<Path> inputs() const;
    bool operator==(const Request&) const = default;
};

/// The bundled model, with its data and labels.
Request sampleRequest();

Dataset openData(const DataRequest& request, const Model& model);

/// For calibration and, if it has its own, for evaluation.
std::pair<Dataset, Dataset> openDatasets(const DataRequest& request, const Model& model);
Study openStudy(const Request& request);

/// On the chosen device. Throws if that cannot be used.
Target targetOf(const Request& request);

struct Analysis {
    Report report;
    Model quantized;

    // Saved work has none of these.
    std::function<Model()> unfitted;
    std::optional<Model> reference;
    Dataset data;
};
Analysis analyse(Study& study, const Request& request, const Progress& progress);
void addSensitivity(Study& study, const Request& request, Analysis& analysis, const Progress& progress);

/// The request for one more change to what this analysis of it shows. A goal gives way to the mix that it found.
Request withRule(Request request, const Analysis& analysis, const LayerRule& rule);

} // namespace quantscope
