#pragma once

#include "app/input/request.h"

namespace quantscope {

inline constexpr const char* workExtension = ".quantscope";

/// A request with its results and calibrations. Paths are kept relative to the file too, so a folder can move.
struct Work {
    Request request;
    Analysis analysis;
    Study::Memory memory;
};

void saveWork(const Work& work, const Path& file);

/// It reads neither the model nor the data.
Work loadWork(const Path& file);

} // namespace quantscope
