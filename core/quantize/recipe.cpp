#include "core/quantize/recipe.h"

#include <fmt/format.h>
#include <fnmatch.h>

#include <algorithm>

#include "core/base/text.h"

namespace quantscope {
namespace {

/// `names` are in the order of the enum.
template <class Enum>
Setting choice(std::string key, std::string help, Enum Scheme::* field, const std::vector<std::string>& names) {
    return {std::move(key), std::move(help), names,
            [=](const Scheme& scheme) { return names.at(static_cast<size_t>(scheme.*field)); },
            [=](Scheme& scheme, const std::string& value) {
                const auto found = std::ranges::find(names, value);
                if (found != names.end()) scheme.*field = static_cast<Enum>(found - names.begin());
                return found != names.end();
            }};
}

Setting flag(std::string key, std::string help, bool Scheme::* field) {
    return choice(std::move(key), std::move(help), field, {"false", "true"});
}

template <class Number>
Setting number(std::string key, const std::string& help, Number Scheme::* field, Number least, Number most) {
    return {std::move(key),
            fmt::format("{}, from {} to {}", help, least, most),
            {},
            [=](const Scheme& scheme) { return fmt::format("{}", scheme.*field); },
            [=](Scheme& scheme, const std::string& value) {
                const double parsed = parseNumber(value).value_or(least - 1);
                if (parsed < least || parsed > most) return false;
                scheme.*field = static_cast<Number>(parsed);
                return scheme.*field == parsed;
            }};
}

void apply(const Settings& settings, Scheme& scheme) {
    for (const auto& [key, value] : settings) {
        const auto setting = std::ranges::find(allSettings(), key, &Setting::key);
        if (setting == allSettings().end()) {
            std::vector<std::string> keys;
            std::ranges::transform(allSettings(), std::back_inserter(keys), &Setting::key);
            throw std::runtime_error(
                fmt::format("expected one of the settings {}, found '{}'", fmt::join(keys, ", "), key));
        }
        if (setting->set(scheme, value)) continue;
        const std::string expected =
            setting->choices.empty() ? setting->help : fmt::format("one of {}", fmt::join(setting->choices, ", "));
        throw std::runtime_error(fmt::format("{}: expected {}, found '{}'", key, expected, value));
    }
    // A format brings its usual companions, unless they are given beside it.
    const BlockFormat* format = settings.contains("weights") ? blockFormatNamed(settings.at("weights")) : nullptr;
    const bool hasBlocks = settings.contains("block-size") || (format != nullptr && format->usualBlockSize > 0);
    if (!settings.contains("granularity") &&
        (hasBlocks || (format != nullptr && scheme.granularity == Granularity::Block))) {
        scheme.granularity = hasBlocks ? Granularity::Block : Granularity::Channel;
    }
    if (!settings.contains("block-size") && format != nullptr && format->usualBlockSize > 0)
        scheme.blockSize = format->usualBlockSize;
    const bool suitsIntegerKernels = scheme.weights <= WeightFormat::UInt8 && scheme.granularity != Granularity::Block;
    const bool changesWeights = settings.contains("weights") || settings.contains("granularity") || hasBlocks;
    if (changesWeights && !suitsIntegerKernels && !settings.contains("activations") &&
        scheme.activations <= ActivationFormat::Int8)
        scheme.activations = ActivationFormat::Float;
}

std::vector<std::string> weightFormatNames() {
    std::vector<std::string> names;
    for (const BlockFormat& format : blockFormats) names.emplace_back(format.name);
    names.emplace_back("float");
    return names;
}

} // namespace

const std::vector<Setting>& allSettings() {
    static const std::vector<Setting> settings{
        choice("weights", "the format of weights", &Scheme::weights, weightFormatNames()),
        choice("activations", "the format of activations", &Scheme::activations,
               {"uint8", "int8", "int16", "dynamic", "fp8-e4m3", "fp8-e5m2", "mxfp8", "mxfp4", "nvfp4", "float"}),
        choice("granularity", "what shares one weight scale; a group is a convolution group", &Scheme::granularity,
               {"tensor", "channel", "group", "block"}),
        number<int64_t>("block-size", "the weights in one block", &Scheme::blockSize, 2, 65536),
        choice("e8m0", "the rule for MX scales: the ceiling, which never clips, or the OCP specification's",
               &Scheme::e8m0, {"ceil", "ocp"}),
        choice("form",
               "how formats below 8-bit integers are written: for ONNX Runtime, with ONNX's own types, or for TensorRT",
               &Scheme::form, {"runtime", "standard", "tensorrt"}),
        number("weight-bits", "the bits that int8 and uint8 weights use", &Scheme::weightBits, 2, 8),
        flag("symmetric", "give zero the middle code wherever a range has both signs", &Scheme::symmetric),
        flag("power-of-two", "round integer scales up to powers of two", &Scheme::powerOfTwo),
        choice("calibration", "how the range of an activation is chosen", &Scheme::calibration,
               {"auto", "minmax", "percentile", "entropy", "mse"}),
        number("percentile", "the percent of values that percentile calibration keeps", &Scheme::percentile, 50.0,
               100.0),
        number("range-low", "what the lower end of a result's calibrated range is multiplied by", &Scheme::lowShare,
               leastRangeShare, largestRangeShare),
        number("range-high", "the same for its upper end", &Scheme::highShare, leastRangeShare, largestRangeShare),
        choice("pair-repair", "keep pair sums within 16 bits on any input, only on this data, or not at all",
               &Scheme::pairRepair, {"always", "data", "none"}),
        choice("conv-results",
               "round a Conv's result before an activation such as SiLU, as integer kernels need, or leave it float",
               &Scheme::convResults, {"auto", "codes", "float"}),
        choice("row-ranges",
               "let tuning scale each input row of a matrix product at run time, which takes a little longer",
               &Scheme::rowRanges, {"off", "auto"}),
        choice("tune", "rescale channels and refit weights to the data, where that helps", &Scheme::tuning,
               {"none", "standard"}),
    };
    return settings;
}

const Setting& settingNamed(const std::string& key) {
    return allSettings().at(std::ranges::find(allSettings(), key, &Setting::key) - allSettings().begin());
}

bool LayerRule::matches(const std::string& layer) const {
    return layer == pattern || ::fnmatch(pattern.c_str(), layer.c_str(), 0) == 0;
}

LayerRule keepFloat(std::string pattern) {
    return {std::move(pattern), {{"weights", "float"}, {"activations", "float"}}};
}

void Recipe::add(const LayerRule& rule) {
    if (rule.pattern != "*") return rules.push_back(rule);
    for (const char* companion : {"activations", "granularity", "block-size"}) {
        if (rule.settings.contains("weights")) settings.erase(companion);
    }
    for (const auto& [key, value] : rule.settings) settings[key] = value;
}

Scheme Recipe::scheme() const {
    Scheme scheme;
    apply(settings, scheme);
    return scheme;
}

Scheme Recipe::schemeFor(const std::string& layer) const {
    Scheme result = scheme();
    for (const LayerRule& rule : rules) {
        if (rule.matches(layer)) apply(rule.settings, result);
    }
    return result;
}

Recipe Recipe::spelledOut() const {
    Recipe result = *this;
    const Scheme defaults = scheme();
    for (const Setting& setting : allSettings()) result.settings[setting.key] = setting.get(defaults);
    return result;
}

} // namespace quantscope
