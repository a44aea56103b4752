#pragma once

// DNNLOWP's generator of convolution inputs that 8 bits hold exactly, so that an integer kernel can be held to float.

#include <random>
#include <vector>

#include "core/conv/operands.h"

namespace quantscope {

struct ExactInputOptions {
    int64_t batch = 1;
    std::vector<Axis> axes;
    FilterShape shape; ///< at least two channels in, two out, and two weights in a filter
    Layout layout = Layout::ChannelsFirst;
    bool groupWise = false;         ///< each group's weights have a range of their own
    bool sparseActivations = false; ///< none is negative
    bool sparseWeights = false;     ///< their range is meant for symmetric quantization
};

/// Whole numbers whose ranges give scales of exactly 1, and in which no two neighbouring products leave 16 bits.
struct ExactInputs {
    std::vector<float> activations; ///< in the layout asked for
    std::vector<float> weights;     ///< [outChannels][groupChannels][taps]
    std::vector<float> biases;
};

ExactInputs generateExactInputs(const ExactInputOptions& options, std::mt19937& random);

} // namespace quantscope
