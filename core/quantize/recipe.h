#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "core/base/error.h"

namespace quantscope {

enum class WeightFormat : std::uint8_t { Int8, UInt8, Float };
enum class ActivationFormat : std::uint8_t { UInt8, Int8, Float };
enum class Granularity : std::uint8_t { Tensor, Channel, Group };
enum class CalibrationMethod : std::uint8_t { MinMax, Percentile, Entropy, Mse };

/// How weights are kept from clamping in 16-bit pair sums.
enum class PairRepair : std::uint8_t {
    Always, ///< for every possible input
    Data,   ///< for the inputs seen, as DNNLOWP does
    None,
};

/// How one layer is quantized.
struct Scheme {
    WeightFormat weights = WeightFormat::Int8;
    ActivationFormat activations = ActivationFormat::UInt8;
    Granularity granularity = Granularity::Channel;
    int weightBits = 8;
    bool symmetric = false;
    bool powerOfTwo = false;
    CalibrationMethod calibration = CalibrationMethod::Mse;
    double percentile = 99.999;
    PairRepair pairRepair = PairRepair::Always;

    /// Whether activations have ranges that data must give.
    [[nodiscard]] bool isStatic() const { return activations != ActivationFormat::Float; }
};

/// One field of a Scheme, as the command line, the window and recipe files all spell it.
struct Setting {
    std::string key;
    std::string help;
    std::vector<std::string> choices; ///< none for a number
    std::function<std::string(const Scheme&)> get;
    std::function<bool(Scheme&, const std::string&)> set; ///< false for a value that it does not take

    [[nodiscard]] bool isFlag() const { return choices == std::vector<std::string>{"false", "true"}; }
};
const std::vector<Setting>& allSettings();

/// Values by Setting::key.
using Settings = std::map<std::string, std::string>;

/// Settings for the layers whose name is `pattern`, or matches it as a shell glob.
struct LayerRule {
    std::string pattern;
    Settings settings;

    [[nodiscard]] bool matches(const std::string& layer) const;
    bool operator==(const LayerRule&) const = default;
};

LayerRule keepFloat(std::string pattern);

/// Settings for the whole model, and rules for some layers. A later rule wins.
struct Recipe {
    Settings settings;
    std::vector<LayerRule> rules;

    /// Both throw for an unknown setting or value.
    [[nodiscard]] Scheme scheme() const;
    [[nodiscard]] Scheme schemeFor(const std::string& layer) const;

    /// With every default written out, so that it means the same in later versions.
    [[nodiscard]] Recipe spelledOut() const;
    bool operator==(const Recipe&) const = default;
};

std::string toJson(const Recipe& recipe);
Recipe parseRecipe(const std::string& json);
Recipe loadRecipe(const Path& file);

} // namespace quantscope
