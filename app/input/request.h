#pragma once

// What a user asks for, whether by options or in the window, and the core calls that answer it.

#include "app/input/images.h"
#include "core/analysis/goal.h"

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
    Goal goal;
    bool withSensitivity = false;

    bool operator==(const Request&) const = default;
};

/// The bundled model, with its data and labels.
Request sampleRequest();

Dataset openData(const DataRequest& request, const Model& model);
Study openStudy(const Request& request);

struct Analysis {
    Report report;
    Model quantized;
    bool isRepairOnly = false; ///< the model came quantized, so a recipe can only repair it
};
Analysis analyse(Study& study, const Request& request, const Progress& progress);

} // namespace quantscope
