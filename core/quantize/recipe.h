#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "core/base/error.h"
#include "core/quantize/scheme.h"

namespace quantscope {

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
const Setting& settingNamed(const std::string& key);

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

    /// A rule for "*" changes the settings for the whole model. A new weight format brings its usual companions.
    void add(const LayerRule& rule);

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
