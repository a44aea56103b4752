#include "core/data/labels.h"

#include <fmt/format.h>

#include <algorithm>
#include <optional>
#include <set>
#include <utility>

#include "core/base/text.h"
#include "core/data/npy.h"

namespace quantscope {
namespace {

struct Row {
    size_t line;
    std::vector<std::string> cells;
};

/// Spreadsheets write 7 as "7.0" or "7,0".
std::optional<int64_t> wholeNumber(std::string cell) {
    std::ranges::replace(cell, ',', '.');
    const std::optional<double> number = parseNumber(cell);
    if (!number || *number < 0 || *number > 1e15 || *number != static_cast<double>(static_cast<int64_t>(*number)))
        return {};
    return static_cast<int64_t>(*number);
}

std::vector<std::string> splitCells(std::string_view line, char separator) {
    std::vector<std::string> cells(1);
    bool quoted = false;
    for (size_t i = 0; i < line.size(); ++i) {
        if (line[i] == '"' && !(quoted && line.substr(i + 1).starts_with('"') && ++i > 0)) {
            quoted = !quoted;
        } else if (line[i] == separator && !quoted) {
            cells.emplace_back();
        } else {
            cells.back() += line[i];
        }
    }
    for (std::string& cell : cells) cell = trimmed(cell);
    if (separator == ' ') std::erase(cells, "");
    while (!cells.empty() && cells.back().empty()) cells.pop_back();
    return cells;
}

std::vector<Row> readRows(const Path& file) {
    const std::vector<std::string> lines = splitLines(readText(file));
    // The separator is the first of these that most lines have; a title may hold any of them.
    constexpr std::string_view separators = "\t;,| ";
    const auto filled = std::ranges::count_if(lines, [](const std::string& line) { return !trimmed(line).empty(); });
    const auto* const separator = std::ranges::find_if(separators, [&](char candidate) {
        return 2 * std::ranges::count_if(
                       lines,
                       [&](const std::string& line) { return trimmed(line).find(candidate) != std::string::npos; }) >
               filled;
    });
    std::vector<Row> rows;
    for (size_t i = 0; i < lines.size(); ++i) {
        Row row{i + 1, splitCells(lines[i], separator == separators.end() ? ',' : *separator)};
        if (!row.cells.empty() && !row.cells[0].starts_with('#')) rows.push_back(std::move(row));
    }
    return rows;
}

struct Columns {
    std::optional<size_t> key;
    size_t label = 0;
    size_t firstRow = 0;
};

Columns findColumns(const std::vector<Row>& rows, const Path& file) {
    const auto columnNamed = [](const Row& row,
                                std::initializer_list<std::string_view> names) -> std::optional<size_t> {
        for (const std::string_view name : names) {
            const auto cell = std::ranges::find(row.cells, name, lowercase);
            if (cell != row.cells.end()) return cell - row.cells.begin();
        }
        return {};
    };
    for (size_t i = 0; i < rows.size(); ++i) {
        const std::vector<std::string>& cells = rows[i].cells;
        const size_t first = std::ranges::find_if_not(cells, &std::string::empty) - cells.begin();
        const auto key = [&](size_t label) {
            return label == first ? (cells.size() > first + 1 ? std::optional(first + 1) : std::nullopt)
                                  : std::optional(first);
        };
        const auto label = columnNamed(rows[i], {"label", "labels", "class", "target"});
        const size_t dataWidth =
            rows[(i + rows.size()) / 2].cells.size(); // a title has its own, and may end in a number
        if (label && (cells.size() >= dataWidth || cells.size() > 1)) {
            const auto named = columnNamed(rows[i], {"file", "filename", "file name", "path", "image", "index", "id"});
            return {named ? named : key(*label), *label, i + 1};
        }
        if (cells.size() == dataWidth && cells.size() - first <= 2 && wholeNumber(cells.back()))
            return {key(cells.size() - 1), cells.size() - 1, i};
    }
    throw InputError(file, "expected rows of 'file,label' or 'index,label' with whole class numbers, found none");
}

/// Finds an item by its path, its file name with or without the extension, or its number, in any letter case.
class ItemFinder {
public:
    explicit ItemFinder(const SampleSource& source) : m_items(source.items()), m_byNumber(source.fileOf(0).empty()) {
        for (size_t item = 0; item < m_items && !m_byNumber; ++item) {
            const Path file = lowercase(source.fileOf(item));
            for (const Path& key : std::set{file, file.filename(), file.stem()}) m_byName[key].push_back(item);
        }
    }

    [[nodiscard]] std::vector<size_t> find(std::string key) const {
        if (m_byNumber) {
            const std::optional<int64_t> number = wholeNumber(key);
            return number && std::cmp_less(*number, m_items) ? std::vector<size_t>(1, *number) : std::vector<size_t>();
        }
        std::ranges::replace(key, '\\', '/');
        for (key = lowercase(key); !m_byName.contains(key); key.erase(0, key.find('/') + 1)) {
            if (key.find('/') == std::string::npos) return {};
        }
        return m_byName.at(key);
    }

    [[nodiscard]] bool countsRows() const { return m_byNumber; }

private:
    size_t m_items;
    bool m_byNumber;
    std::map<std::string, std::vector<size_t>> m_byName;
};

std::vector<int64_t> fromTable(const Path& file, const SampleSource& source) {
    const std::vector<Row> rows = readRows(file);
    const Columns columns = findColumns(rows, file);
    const ItemFinder finder(source);
    std::vector<int64_t> labels(columns.key ? source.items() : 0, noLabel);
    // A line above the first good row is a title, unless it names a sample: then it is a bad row.
    const auto namesSample = [&](const Row& row) {
        return columns.key && *columns.key < row.cells.size() && !finder.find(row.cells[*columns.key]).empty();
    };
    const size_t firstRow =
        std::ranges::find_if(rows.begin(), rows.begin() + static_cast<ptrdiff_t>(columns.firstRow), namesSample) -
        rows.begin();
    for (const Row& row : std::span(rows).subspan(firstRow)) {
        const auto cell = [&](size_t column) { return column < row.cells.size() ? row.cells[column] : ""; };
        const auto fail = [&](const std::string& cause) {
            return InputError(file, fmt::format("line {}: {}", row.line, cause));
        };
        if (firstRow > 0 && row.cells == rows[firstRow - 1].cells) continue; // the header again
        const std::optional<int64_t> label = wholeNumber(cell(columns.label));
        if (!label) throw fail(fmt::format("expected a whole class number, found '{}'", cell(columns.label)));
        if (!columns.key) {
            labels.push_back(*label);
            continue;
        }
        const std::vector<size_t> items = finder.find(cell(*columns.key));
        if (items.size() > 1) throw fail(fmt::format("'{}' fits {} samples", cell(*columns.key), items.size()));
        if (items.empty() && finder.countsRows() && wholeNumber(cell(*columns.key)) == source.items() &&
            labels[0] == noLabel) {
            throw fail("expected sample numbers that start from 0, found them starting from 1");
        }
        if (items.empty()) continue; // the labels may cover more than this data
        if (labels[items[0]] != noLabel && labels[items[0]] != *label)
            throw fail(fmt::format("'{}' already has the label {}", cell(*columns.key), labels[items[0]]));
        labels[items[0]] = *label;
    }
    if (std::ranges::count(labels, noLabel) == std::ssize(labels)) {
        throw InputError(file, fmt::format("none of its rows names a sample of {}", source.origin().string()));
    }
    return labels;
}

std::vector<int64_t> fromFolders(const SampleSource& source) {
    std::vector<std::string> folders;
    for (size_t item = 0; item < source.items(); ++item) {
        const Path file = source.fileOf(item);
        if (!file.has_parent_path())
            throw InputError(source.origin(),
                             fmt::format("expected every sample in a class folder, found '{}' outside", file.string()));
        folders.push_back(*file.begin());
    }
    const std::set<std::string> classes(folders.begin(), folders.end());
    const bool numbered =
        std::ranges::all_of(classes, [](const std::string& name) { return wholeNumber(name).has_value(); });
    std::vector<int64_t> labels(folders.size());
    std::ranges::transform(folders, labels.begin(), [&](const std::string& name) {
        return numbered ? wholeNumber(name).value_or(noLabel) : std::distance(classes.begin(), classes.find(name));
    });
    return labels;
}

} // namespace

std::vector<int64_t> readLabels(const Path& path, const SampleSource& source) {
    if (std::filesystem::is_directory(path)) return fromFolders(source);
    const auto fromArray = [&] { return openArrays(path).at("").whole().toVector<int64_t>(); };
    std::vector<int64_t> labels = extensionOf(path) == ".npy" ? blaming(path, "expected whole class numbers", fromArray)
                                                              : fromTable(path, source);
    if (labels.size() != source.items()) {
        throw InputError(
            path, fmt::format("expected {} labels, one for each sample, found {}", source.items(), labels.size()));
    }
    return labels;
}

} // namespace quantscope
