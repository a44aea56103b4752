#pragma once

// The linear algebra of fitting one group of filters to what it reads.

#include <cstdint>
#include <functional>
#include <memory>
#include <span>

#include "core/base/progress.h"
#include "core/base/tensor.h"

namespace quantscope {

/// What a group of filters read at some output positions. Both are float32 [depth][positions].
struct Patches {
    Tensor exact;        ///< in the float model
    Tensor degraded;     ///< in the model that is quantized up to here
    int64_t fitting = 0; ///< the leading positions; the others come from other samples, and only check
};

/// Replaces the values wanted at one place of some consecutive filters with values that their format can hold.
using RoundColumn = std::function<void(int64_t place, int64_t firstFilter, std::span<float> values)>;

class LeastSquares {
public:
    /// Moves `weights`, which are [filters][depth], so that on degraded inputs they come closer to their exact
    /// results. It uses up the patches.
    LeastSquares(const Patches& patches, std::span<float> weights, const Progress& progress);

    /// The mean square of each input, which is what an error in a weight at that place costs.
    [[nodiscard]] std::span<const float> importance() const;

    /// Rounds the weights one place at a time, and lets those still to come make up for each error, as GPTQ does.
    void round(const RoundColumn& roundColumn);

private:
    struct State;
    std::shared_ptr<State> m_state;
};

} // namespace quantscope
