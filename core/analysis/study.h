#pragma once

#include <optional>

#include "core/report/report.h"
#include "core/tune/tuner.h"

namespace quantscope {

enum class Style : std::uint8_t { Qdq, QOperator };

/// A quantized model that a Study made.
struct Candidate : Tuner::Tuned {
    Recipe recipe;
    Dataset evaluation; ///< the samples to measure it on
    size_t calibrationSamples = 0;
};

struct Saved {
    uint64_t bytes;
    std::string checks; ///< a sentence on which checks it passed
};

/// One model and its data: the path from there to a quantized model and a report. The window and the command line
/// both go through this. Trying another recipe reuses the calibration.
class Study {
public:
    /// What the data has shown so far, to carry on with in another study.
    struct Memory {
        std::string fingerprint; ///< of the model and the data
        Calibration calibration;
        Observations plain;
        Observations rescaled;
    };

    /// `evaluation` may be empty, and `data` serves for both; with no data at all, only weights are looked at.
    /// If the model is already quantized, its reference is the float model that it implies.
    Study(Model model, Dataset data, Dataset evaluation = {});

    [[nodiscard]] const Model& model() const { return m_model; }
    [[nodiscard]] const Dataset& evaluation() const { return m_evaluation; }
    [[nodiscard]] bool isAlreadyQuantized() const { return m_isQuantized; }

    /// Quantizes a float model. One that is already quantized has its pair saturation repaired, and no more.
    /// Throws if the recipe needs data and there is none.
    Candidate quantize(const Recipe& asked, const Target& target, const Progress& progress = {});

    /// As quantize, but with no data the activations stay float.
    Candidate preview(Recipe recipe, const Target& target, const Progress& progress = {});

    Report analyse(const Candidate& candidate, const Target& target, const Progress& progress = {});

    /// For a model from a file: any tool's, or the study's own if that is already quantized.
    Report analyse(const Model& quantized, const Target& target, const Progress& progress = {});

    /// See measureSensitivity. It takes a while, so it looks at only a few samples.
    std::map<std::string, Sensitivity> sensitivity(const Model& quantized, bool inParts, const Target& target,
                                                   const Progress& progress = {});

    /// Adds that, in parts, to a report on this model.
    void addSensitivity(Report& report, const Model& quantized, const Target& target, const Progress& progress = {});

    /// Takes ranges from these saved calibrations, merged, and not from the data. Tuning needs samples, so it is off.
    void useCalibrations(const std::vector<Path>& files);

    /// Saves what the data, or the calibrations in use, show of every tensor that this recipe or the default quantizes.
    void saveCalibration(const Recipe& recipe, const Path& file, const Progress& progress = {});

    /// Promises that ranges will be chosen only as this recipe does, and that no calibration is saved. It may then be
    /// quicker to make.
    void commitTo(const Recipe& recipe);

    [[nodiscard]] Memory memory() const;

    /// Before any other use. It ignores the memory of another model, or of other data.
    void recall(Memory memory);

    /// Every format on every weight; see surveyFormats.
    Report survey(const Recipe& recipe, const Progress& progress = {});

    /// The float model that layers are named after and measured against.
    const Model& reference(const Progress& progress = {});

    /// Replaces the file only once the model has passed checkExport.
    Saved save(const Model& quantized, Style style, const Path& file, const Progress& progress = {}) const;

private:
    [[nodiscard]] std::string fingerprint() const;
    void completeCalibration(const std::set<std::string>& tensors, const Progress& progress);
    Report measure(const Model& quantized, const std::optional<Recipe>& recipe, const Dataset& data,
                   const Target& target, const Progress& progress);

    Model m_model;
    bool m_isQuantized;
    bool m_hasOwnEvaluation;
    Dataset m_data;
    Dataset m_evaluation;
    std::optional<Model> m_reference;
    std::vector<std::string> m_referenceNotes;
    Calibration m_calibration;
    Detail m_detail = Detail::Values;
    Path m_calibrationFile; ///< the first of those in use
    Memory m_recalled;
    std::optional<Tuner> m_tuner;
};

} // namespace quantscope
