#pragma once

#include "core/data/samples.h"

namespace quantscope {

/// A class index for each item of a source, or noLabel where the file gives none.
///
/// The file is a .npy of integers, or a table of `file,label`, `index,label` or just `label`. A folder means that each
/// item's class is the subfolder that it is in: that folder's name if all are numbers, else its place in sorted order.
std::vector<int64_t> readLabels(const Path& path, const SampleSource& source);

} // namespace quantscope
