#pragma once

#include "core/data/samples.h"

namespace quantscope {

/// Whether a file is a .npy, a .npz or an ONNX test input.
bool isArrayFile(const Path& file);

/// Samples for these model inputs from a .npy, a .npz, a folder of either, or ONNX test_data_set folders.
/// Throws, with what was expected and what was found, for data that does not fit.
std::shared_ptr<const SampleSource> openArraySource(const Path& path, const std::vector<Value>& inputs);

} // namespace quantscope
