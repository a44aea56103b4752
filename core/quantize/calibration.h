#pragma once

#include <map>
#include <set>
#include <string>

#include "core/base/progress.h"
#include "core/data/samples.h"
#include "core/kernels/histogram.h"

namespace quantscope {

/// The range and moments of each channel. It stays empty for a tensor of rank below 2.
struct ChannelSummary {
    std::vector<Extent> extents;
    std::vector<double> sums;
    std::vector<double> squares; ///< only where channels come last
    std::vector<double> peaks;   ///< summed over runs
    uint64_t count = 0;          ///< of values in each channel
    uint64_t runs = 0;

    /// Where channels come last: the rows that are not all zero, and the sum of log2 of their largest magnitudes.
    uint64_t rows = 0;
    double logRowPeaks = 0;

    void add(const Tensor& values, bool channelsLast);
    void merge(const ChannelSummary& other);

    /// How much of the whole tensor's range each channel needs, from 0 to 1. One that peaks only now and then has
    /// shown less of its range, and is allowed more.
    [[nodiscard]] std::vector<float> shares(const Extent& useful) const;
};

/// What samples showed of each activation. A tensor in a branch that no sample took has an empty histogram.
struct Calibration {
    /// 2,048 to 4,096 bins up to the largest magnitude: far more than codes, so a range can be cut to a small part.
    static constexpr int resolutionBits = 12;

    std::map<std::string, Histogram> tensors;
    std::map<std::string, ChannelSummary> channels; ///< only for tuning
    size_t samples = 0;

    void merge(const Calibration& other);
};

enum class Detail : std::uint8_t {
    Ends,     ///< a histogram counts only each sample's least and greatest value, which is enough for min-max
    Values,   ///< it counts them all
    Channels, ///< and channels are summarised too
};

/// Runs the float model over the data once, and adds those of `tensors` that the calibration lacks.
void calibrate(const Model& model, const std::set<std::string>& tensors, const Dataset& data, Calibration& calibration,
               const Progress& progress = {}, Detail detail = Detail::Values);

/// Of the tensors' names and some bytes of each constant. It tells models apart; it is no seal.
std::string fingerprintOf(const Model& model);

/// The histograms, as JSON, with a fingerprint of the model, as it was loaded, that they belong to.
void saveCalibration(const Calibration& calibration, const Model& model, const Path& file);

/// Throws if the file was made for another model.
Calibration loadCalibration(const Path& file, const Model& model);

} // namespace quantscope
