#pragma once

#include <optional>

#include "core/kernels/target.h"
#include "core/model/graph_builder.h"
#include "core/model/graph_index.h"
#include "core/quantize/recipe.h"

namespace quantscope {

/// Replaces a product's constant operands with quantized ones, behind the nodes that decode them.
class WeightWriter {
public:
    WeightWriter(const GraphIndex& index, const Target& target, std::vector<std::string>& notes)
        : m_index(index), m_target(target), m_notes(notes) {}

    /// `input` is the format of the product's first operand, where that is fixed. Throws for non-finite weights.
    void rewrite(Node& product, const Scheme& scheme, const std::optional<Affine>& input, GraphBuilder& builder);

private:
    /// One stored copy serves every layer that would store the same.
    struct Stored {
        const GraphBuilder* builder;
        Tensor codes;
        std::vector<Affine> formats;
        int64_t axis;
        std::string dequantized;
    };
    std::string store(const std::string& original, Stored wanted, GraphBuilder& builder);

    const GraphIndex& m_index;
    const Target& m_target;
    std::vector<std::string>& m_notes;
    std::multimap<std::string, Stored> m_stored;
};

} // namespace quantscope
