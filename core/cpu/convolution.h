#pragma once

#include <memory>
#include <span>

#include "core/conv/device.h"
#include "core/cpu/packed_filters.h"

namespace quantscope {

/// A convolution on vector instructions and worker threads, laid out for one size of channels-first input.
/// Any thread may run it, as long as its filters live.
class Convolution {
public:
    virtual ~Convolution() = default;

    virtual void run(const Activations& input, const OutputStage& stage, Saturation saturation, void* output) const = 0;
};

/// For any filters.
std::shared_ptr<const Convolution> denseConvolution(const PackedFilters& filters, std::span<const Axis> axes);

/// Faster where it applies: to filters with `depthwiseWeights`, a last stride of 1 or 2, and a requantizer.
std::shared_ptr<const Convolution> depthwiseConvolution(const PackedFilters& filters, std::span<const Axis> axes);

} // namespace quantscope
