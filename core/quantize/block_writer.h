#pragma once

// The ways to put block-quantized weights in a graph.

#include "core/kernels/blocks.h"
#include "core/model/graph_builder.h"
#include "core/model/weights.h"
#include "core/quantize/scheme.h"

namespace quantscope {

/// Writes one tensor's codes and scales, under names that start with its own.
class BlockWriter {
public:
    BlockWriter(GraphBuilder& builder, std::string name, BlockTensor blocks, const Scheme& scheme)
        : m_builder(builder),
          m_name(std::move(name)),
          m_blocks(std::move(blocks)),
          m_spec(scheme.weightBlocks()),
          m_hasPackedIntegers(scheme.hasPackedIntegers()) {}

    /// Whether ONNX Runtime has a MatMul that reads these blocks packed.
    [[nodiscard]] bool fitsPackedProduct() const;

    /// That product, of `input` by the transposed rows. Its outputs are left to the caller.
    Node packedProduct(const std::string& input);

    /// The same bytes as an embedding that `indices` looks up, for integer rows of whole blocks.
    Node packedLookUp(const std::string& indices);

    /// The rows as floats, from operators that any runtime has and folds when it loads the model.
    std::string portableRows();

    /// The rows as floats, from a blocked DequantizeLinear with ONNX's own types, or as TensorRT wants them.
    std::string dequantizedRows(bool forTensorRt);

    /// Rows in the shape that their layer takes.
    std::string restore(const std::string& rows, const WeightLayout& layout);

private:
    std::string store(const char* part, const Tensor& tensor);
    std::string lookUp(const char* part, const Tensor& codes, const Element& element);

    GraphBuilder& m_builder;
    std::string m_name;
    BlockTensor m_blocks;
    BlockSpec m_spec;
    bool m_hasPackedIntegers;
};

} // namespace quantscope
