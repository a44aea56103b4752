#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "core/base/error.h"

namespace quantscope {

/// A UTF-8 file that a person may have typed, without its byte-order mark. Throws for binary data and above 256 MB.
std::string readText(const Path& file);

/// Lines may end in LF, CRLF or CR.
std::vector<std::string> splitLines(std::string_view text);

/// Without the spaces around it, no-break spaces included.
std::string trimmed(std::string_view text);
std::string lowercase(std::string_view text);

/// Valid UTF-8 with no control characters, so that a name can neither steer a terminal nor break an XML file.
std::string printable(std::string_view text);

/// What to tell a user about a failure.
std::string messageOf(const std::exception& error);

/// Rows of cells in columns. The first `textColumns` are aligned left, and the others right.
std::string alignedTable(const std::vector<std::vector<std::string>>& rows, size_t textColumns);

/// A finite number that is the whole of `text`, whatever the locale.
std::optional<double> parseNumber(std::string_view text);

} // namespace quantscope
