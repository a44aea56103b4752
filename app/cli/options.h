#pragma once

#include <variant>

#include "app/input/request.h"
#include "core/report/limits.h"

namespace quantscope {

enum ExitStatus : std::uint8_t { Done = 0, LimitFailed = 1, BadInput = 2, Interrupted = 130 };

struct Options {
    std::string command; ///< "" for the window
    Request request;
    int threads = 0;

    Path output;
    Path savedCalibration;
    Style style = Style::Qdq;

    Limits limits;
    Path baseline;
    double baselineToleranceDb = 0.5;

    std::map<std::string, Path> reports; ///< by kind: "json", "csv" and so on
    std::vector<Path> settingsFiles;     ///< read while parsing, and not to be written over
};

/// An exit status where parsing has dealt with the arguments itself: help, the version, or a usage error.
std::variant<Options, ExitStatus> parseOptions(int argc, const char* const* argv);

/// The request of the arguments that would open the window on it. Throws for any that it does not take.
Request parseRequest(const std::vector<std::string>& arguments);

} // namespace quantscope
