#include "app/input/command_line.h"

#include <fmt/format.h>

#include <algorithm>

namespace quantscope {
namespace {

std::string shellWord(const std::string& text) {
    const auto isPlain = [](unsigned char letter) {
        return std::isalnum(letter) != 0 || std::string_view("-_./=,:+").find(letter) != std::string_view::npos;
    };
    if (!text.empty() && std::ranges::all_of(text, isPlain)) return text;
    std::string word = "'";
    for (const char letter : text) word += letter == '\'' ? R"('\'')" : std::string(1, letter);
    return word + "'";
}

} // namespace

std::vector<std::string> argumentsFor(const Request& request) {
    std::vector<std::string> words{request.model.string().starts_with('-') ? "." / request.model : request.model};
    const auto add = [&](const std::string& key, const std::string& value) {
        if (!value.empty()) words.push_back("--" + key + "=" + value);
    };
    const auto addNumber = [&](const std::string& key, const auto& value) {
        add(key, value ? fmt::format("{}", *value) : "");
    };
    const DataRequest& data = request.data;
    add("against", request.against);
    add("data", data.data);
    add("eval-data", data.evaluation);
    add("labels", data.labels);
    add("samples", data.samples > 0 ? std::to_string(data.samples) : "");
    add("preset", data.images.preset);
    add("mean", fmt::format("{}", fmt::join(data.images.mean, ",")));
    add("std", fmt::format("{}", fmt::join(data.images.deviation, ",")));
    add("resize", data.images.resize);
    add("size", data.images.size);
    if (data.images.bgr) words.emplace_back("--bgr");
    for (const Path& calibration : data.calibrations) add("load-calibration", calibration);
    add("target", request.target != Request().target ? request.target : "");
    add("device", request.device != Request().device ? request.device : "");
    if (request.withSensitivity) words.emplace_back("--sensitivity");
    if (!request.against.empty()) return words;

    for (const auto& [key, value] : request.recipe.settings) {
        const bool isFlag = std::ranges::find(allSettings(), key, &Setting::key)->isFlag();
        if (!isFlag) add(key, value);
        if (isFlag && value == "true") words.push_back("--" + key);
    }
    for (const LayerRule& rule : request.recipe.rules) {
        std::vector<std::string> parts;
        for (const auto& [key, value] : rule.settings) parts.push_back(key + "=" + value);
        if (!parts.empty()) add("rule", fmt::format("{}:{}", rule.pattern, fmt::join(parts, ",")));
    }
    addNumber("goal-sqnr", request.goal.minSqnr);
    addNumber("goal-top1-drop", request.goal.maxTop1Drop);
    addNumber("goal-size", request.goal.maxBytes);
    return words;
}

std::string exportCommand(Request request, bool isRepairOnly, Style style, const Path& output) {
    if (!request.against.empty() || (isRepairOnly && request.recipe == Recipe())) { // it is saved as it stands
        request = {.model = request.against.empty() ? request.model : request.against,
                   .recipe = {{{"pair-repair", "none"}}}};
    }
    request.withSensitivity = false;
    std::vector<std::string> words = argumentsFor(request);
    if (style == Style::QOperator) words.emplace_back("--style=qoperator");
    words.push_back("--output=" + output.string());
    std::ranges::transform(words, words.begin(), shellWord);
    return fmt::format("quantscope quantize {}", fmt::join(words, " "));
}

} // namespace quantscope
