#pragma once

// JSON files as we write them, and as people type them. Include this only from source files: it is slow to compile.

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>
#include <string>

#include "core/base/text.h"

namespace quantscope {

using Json = nlohmann::ordered_json;

/// Names in a model need not be valid UTF-8, and JSON must be.
inline std::string toText(const Json& json) {
    return json.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

/// Allows comments, and title lines above the opening brace.
inline Json parseTyped(const std::string& text) {
    std::string body;
    bool started = false;
    for (const std::string& line : splitLines(text)) {
        started = started || trimmed(line).starts_with('{');
        body += (started ? line : "") + "\n";
    }
    try {
        return Json::parse(started ? body : text, nullptr, true, true);
    } catch (const Json::exception& error) {
        const std::string message = error.what();
        throw std::runtime_error(message.substr(message.find("] ") + 2));
    }
}

/// A value as text, whether or not it was typed in quotes.
inline std::string typedText(const Json& value) {
    return trimmed(value.is_string() ? value.get<std::string>() : value.dump());
}

/// An object's fields, with keys in lower case and joined by hyphens. Throws if its "schema" is later than `version`.
inline std::map<std::string, Json> typedFields(const Json& object, int version) {
    if (!object.is_object())
        throw std::runtime_error(std::string("expected an object in braces, found ") + object.type_name());
    std::map<std::string, Json> fields;
    for (const auto& [typed, value] : object.items()) {
        std::string key = lowercase(trimmed(typed));
        std::ranges::replace_if(key, [](char letter) { return letter == '_' || letter == ' '; }, '-');
        if (!fields.emplace(key, value).second) throw std::runtime_error("'" + typed + "' is given twice");
    }
    const auto schema = fields.extract("schema");
    if (schema && parseNumber(typedText(schema.mapped())).value_or(version + 1) > version) {
        throw std::runtime_error("expected schema " + std::to_string(version) + ", found " + schema.mapped().dump() +
                                 "; it may come from a later Quantscope");
    }
    return fields;
}

} // namespace quantscope
