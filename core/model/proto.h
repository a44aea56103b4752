#pragma once

// Between our graphs and the onnx library's messages. Only the files that talk to that library include this.

#include <onnx/onnx_pb.h>

#include <functional>

#include "core/model/graph.h"

namespace quantscope {

/// Takes the data out of `proto`. External data is mapped from `folder`, and must lie inside it.
Tensor readTensor(onnx::TensorProto& proto, const Path& folder);

/// Takes the data out of `proto`. Constant nodes become constants, and constants are no longer inputs.
Model readModel(onnx::ModelProto& proto, const Path& file);

/// Decides where a large constant of the main graph goes. `proto` already has its name, type and shape.
using LargeConstantWriter = std::function<void(const Tensor& tensor, onnx::TensorProto& proto)>;

void writeInline(const Tensor& tensor, onnx::TensorProto& proto);
void writeReference(const std::string& location, uint64_t offset, const Tensor& tensor, onnx::TensorProto& proto);

/// With no writer, large constants become inputs, which is all that checking or converting a graph needs.
onnx::ModelProto writeModel(const Model& model, const LargeConstantWriter& writeLarge);

} // namespace quantscope
