#pragma once

// Weights to 8-bit codes, with no pair that a target could clamp.

#include <span>
#include <vector>

#include "core/base/tensor.h"
#include "core/conv/target.h"
#include "core/formats/affine.h"
#include "core/kernels/statistics.h"
#include "core/model/graph_index.h"
#include "core/quantize/recipe.h"

namespace quantscope {

/// Two places in a filter's row whose products are added in 16 bits.
using WeightPair = std::pair<int32_t, int32_t>;

/// The pairs of all these pairings, each once.
std::vector<WeightPair> pairsOf(const FilterShape& shape, std::span<const Pairing> pairings);

/// Those of ort-avx2, where any export may end up, and of the chosen target.
std::vector<WeightPair> pairsToKeepSafe(const KernelChoice& layer, const Target& target);

/// The same for a float product under this scheme; none if it will not run in integers, or is not to be repaired.
std::vector<WeightPair> pairsToKeepSafe(const std::string& op, const FilterShape& shape, const Scheme& scheme,
                                        const Target& target);

/// Throws, naming both, if this constant of a layer holds a value that is not finite.
Extent finiteExtent(const Tensor& constant, const std::string& name, const Node& layer);

/// The bias as one value for each channel, if it is that, divided by the input's scale.
std::vector<float> biasInInputSteps(const GraphIndex& index, const Node& product, int64_t channels,
                                    const Affine& input);

struct IntegerWeights {
    Tensor codes;                ///< int8 or uint8 rows
    std::vector<Affine> formats; ///< one for all rows, or one for each
    int64_t widenedForBias = 0;  ///< rows whose scale their bias decided
};

/// `biases` is empty or has, for each row, its bias divided by the input's scale: the weight scale is kept large
/// enough for that to fit int32. No pair in `pairs` is risky in the result.
IntegerWeights quantizeWeights(const Tensor& rows, const FilterShape& shape, const Scheme& scheme,
                               std::span<const float> biases, std::span<const WeightPair> pairs);

/// Rounds rows that share one format so that no pair is risky, and returns the format used.
///
/// A wider scale makes every weight a little coarser; pulling in a risky pair makes two weights much worse. Where
/// `mayWiden`, it takes the mix of the two with the least squared error. `exactAtScale` says that the rows are
/// already whole multiples of the scale.
Affine roundSafely(std::span<const float> rows, int64_t depth, Affine format, std::span<const WeightPair> pairs,
                   bool mayWiden, bool exactAtScale, uint8_t* codes);

} // namespace quantscope
