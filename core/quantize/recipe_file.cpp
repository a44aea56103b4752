#include <algorithm>

#include "core/base/json.h"
#include "core/base/text.h"
#include "core/quantize/recipe.h"

namespace quantscope {
namespace {

constexpr int formatVersion = 1;

Json toJson(const Settings& settings, Json object) {
    for (const auto& [key, value] : settings) {
        const bool isLiteral = value == "true" || value == "false" || parseNumber(value);
        object[key] = isLiteral && Json::accept(value) ? Json::parse(value) : Json(value);
    }
    return object;
}

Settings settingsOf(const std::map<std::string, Json>& fields) {
    Settings settings;
    for (const auto& [key, value] : fields) settings[key] = lowercase(typedText(value));
    (void)Recipe{settings}.scheme();
    return settings;
}

} // namespace

std::string toJson(const Recipe& recipe) {
    Json json = toJson(recipe.settings, {{"schema", formatVersion}});
    json["layers"] = Json::array();
    for (const LayerRule& rule : recipe.rules)
        json["layers"].push_back(toJson(rule.settings, {{"name", rule.pattern}}));
    return toText(json);
}

Recipe parseRecipe(const std::string& json) {
    std::map<std::string, Json> fields = typedFields(parseTyped(json), formatVersion);
    Recipe recipe;
    if (const auto layers = fields.extract("layers")) {
        for (const Json& layer : layers.mapped()) {
            std::map<std::string, Json> rule = typedFields(layer, formatVersion);
            const auto name = rule.extract("name");
            if (!name || !name.mapped().is_string())
                throw std::runtime_error("expected each entry of \"layers\" to have a \"name\", found " + layer.dump());
            recipe.rules.push_back({name.mapped().get<std::string>(), settingsOf(rule)});
        }
    }
    recipe.settings = settingsOf(fields);
    return recipe;
}

Recipe loadRecipe(const Path& file) {
    return blaming(file, "not a valid recipe", [&] { return parseRecipe(readText(file)); });
}

} // namespace quantscope
