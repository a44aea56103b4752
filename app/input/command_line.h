#pragma once

#include "app/input/request.h"

namespace quantscope {

/// The arguments, from the model on, that make this request.
std::vector<std::string> argumentsFor(const Request& request);

/// The shell command that writes the same model as the window's export.
std::string exportCommand(Request request, bool isRepairOnly, Style style, const Path& output);

} // namespace quantscope
