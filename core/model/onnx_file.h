#pragma once

#include <map>
#include <string>

#include "core/model/graph.h"

namespace quantscope {

/// Reads a model whose nodes are in order, and gives every node and tensor a name of its own.
Model loadModel(const Path& file);

/// Reads ONNX's text syntax.
Model parseModel(const std::string& text);

/// Reads one serialised TensorProto, as in ONNX's test_data_set folders.
std::pair<std::string, Tensor> loadTensor(const Path& file);

/// Replaces the file in one step. Above `largestInline` bytes, weights go to `<file>.data`.
void saveModel(const Model& model, const Path& file, uint64_t largestInline = 2'000'000'000);

/// The bytes that saveModel writes.
uint64_t savedSize(const Model& model);

/// Throws with the onnx checker's objection, if it has one.
void checkModel(const Model& model);

/// Fills in the types and shapes of inner tensors, as far as onnx's inference gets.
void inferTypes(Model& model);

/// The model at this opset or a later one.
Model upgraded(const Model& model, int64_t opset);

/// A model as a runtime takes it from memory: a message, and the large tensors that it names as files.
struct Serialised {
    std::string message;
    std::map<std::string, Tensor> files;
};
Serialised serialise(const Model& model);

} // namespace quantscope
