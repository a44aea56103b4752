#include "core/base/text.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <cmath>

#include "core/base/files.h"
#include "core/base/json.h"

namespace quantscope {

std::string readText(const Path& file) {
    constexpr std::string_view byteOrderMark = "\xEF\xBB\xBF";
    const File opened = File::open(file);
    if (opened.size() > 256 << 20)
        throw InputError(file, "expected text of at most 256 MB, found " + std::to_string(opened.size()) + " bytes");
    const std::string text = opened.readAll();
    if (text.find('\0') != std::string::npos)
        throw InputError(file, "expected UTF-8 text, found UTF-16 or binary data; save it as UTF-8");
    return text.substr(text.starts_with(byteOrderMark) ? byteOrderMark.size() : 0);
}

std::vector<std::string> splitLines(std::string_view text) {
    std::vector<std::string> lines;
    while (!text.empty()) {
        const size_t end = std::min(text.find_first_of("\r\n"), text.size());
        lines.emplace_back(text.substr(0, end));
        text.remove_prefix(std::min(end + (text.substr(end).starts_with("\r\n") ? 2 : 1), text.size()));
    }
    return lines;
}

std::string trimmed(std::string_view text) {
    for (size_t before = 0; before != text.size();) {
        before = text.size();
        for (const std::string_view space : {" ", "\t", "\r", "\n", "\xC2\xA0"}) {
            if (text.starts_with(space)) text.remove_prefix(space.size());
            if (text.ends_with(space)) text.remove_suffix(space.size());
        }
    }
    return std::string(text);
}

std::string lowercase(std::string_view text) {
    std::string result(text);
    std::ranges::transform(result, result.begin(),
                           [](char letter) { return letter >= 'A' && letter <= 'Z' ? letter - 'A' + 'a' : letter; });
    return result;
}

std::string printable(std::string_view text) {
    std::string result = Json::parse(toText(Json(text))); // the JSON library mends broken UTF-8
    std::ranges::replace_if(result, [](unsigned char letter) { return letter < ' ' || letter == 0x7F; }, '?');
    return result;
}

std::string messageOf(const std::exception& error) {
    if (dynamic_cast<const std::bad_alloc*>(&error) != nullptr)
        return "there is not enough memory; try fewer --threads";
    std::vector<std::string> lines = splitLines(error.what());
    for (std::string& line : lines) line = printable(line);
    return fmt::format("{}", fmt::join(lines, "\n"));
}

std::string alignedTable(const std::vector<std::vector<std::string>>& rows, size_t textColumns) {
    constexpr size_t widest = 64; // one long name should not push every row out
    std::vector<size_t> widths;
    for (const std::vector<std::string>& row : rows) {
        widths.resize(std::max(widths.size(), row.size()));
        for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], std::min(row[i].size(), widest));
    }
    std::string table;
    for (const std::vector<std::string>& row : rows) {
        std::string line;
        for (size_t i = 0; i < row.size(); ++i)
            line += fmt::format(fmt::runtime(i < textColumns ? "{:<{}}  " : "{:>{}}  "), printable(row[i]), widths[i]);
        table += line.substr(0, line.find_last_not_of(' ') + 1) + "\n";
    }
    return table;
}

std::optional<double> parseNumber(std::string_view text) {
    double value = 0;
    const char* const last = text.data() + text.size();
    const auto [end, error] = std::from_chars(text.data() + (text.starts_with('+') ? 1 : 0), last, value);
    return error == std::errc() && end == last && std::isfinite(value) ? std::optional(value) : std::nullopt;
}

} // namespace quantscope
