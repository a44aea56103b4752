#pragma once

// Seeded convolutions of every kind, for the tests of each device.

#include "core/conv/reference.h"
#include "core/cpu/cpu.h"
#include "core/runtime/geometry.h"
#include "tests/support/support.h"

namespace quantscope::test {

struct Problem {
    Tensor x;
    Tensor w;
    Activations input;
    Filters filters;
    OutputStage stage;
    Pairing pairing = Pairing::None;
    bool clamps = false;

    [[nodiscard]] reference::Result fast(const Device& device = cpuDevice(), uint64_t startCount = 0) const {
        const int64_t channels = filters.shape.outChannels;
        const DataType codes = stage.requantizer && stage.requantizer->isSigned ? DataType::Int8 : DataType::UInt8;
        const Tensor output(stage.requantizer ? codes : DataType::Int32,
                            {input.batch * channels * input.outputPixels()});
        std::vector<uint64_t> saturated(channels, startCount);
        device.load(filters, pairing)->convolve(input, stage, {clamps, saturated}, output.values<uint8_t>().data());
        return {output.toVector<int32_t>(), saturated};
    }
};

inline Problem draw(unsigned seed, bool isLarge) {
    Random random(seed);
    Problem problem;
    FilterShape& shape = problem.filters.shape;
    const int64_t rank = isLarge ? 2 : random.between(1, 3);
    for (int64_t i = 0; i < rank; ++i) {
        Axis axis{0,
                  random.between(1, rank == 3 ? 3 : 4),
                  random.between(1, 3),
                  random.between(1, 2),
                  random.between(0, 3),
                  random.between(0, 3)};
        if (random.coin()) axis = {0, 3, random.between(1, 2), 1, 1, 1}; // the usual window, whose taps share planes
        const int64_t longest = isLarge ? 50 : std::array{150, 14, 4}[rank - 1];
        axis.input = std::max<int64_t>(axis.reach() - axis.padBefore - axis.padAfter, 1) +
                     random.between(isLarge ? 30 : 0, longest);
        problem.input.axes.push_back(axis);
        shape.taps *= axis.kernel;
    }
    const bool isDepthwise = random.between(0, 3) == 0;
    shape.groups = isDepthwise ? random.between(1, isLarge ? 90 : 12) : isLarge ? 1 : random.between(1, 3);
    shape.groupChannels = isDepthwise ? 1 : seed % 5 == 0 ? random.between(12, 26) : random.between(1, 8);
    shape.outChannels = shape.groups * (isDepthwise ? 1 : isLarge ? random.between(100, 140) : random.between(1, 19));

    const auto anyType = [&] { return random.coin() ? DataType::Int8 : DataType::UInt8; };
    const auto anyCode = [&](bool isSigned) {
        return static_cast<int32_t>(random.between(0, 255) - (isSigned ? 128 : 0));
    };
    Activations& input = problem.input;
    input.batch = isLarge ? 1 : random.between(1, 2);
    input.layout = random.coin() ? Layout::ChannelsFirst : Layout::ChannelsLast;
    problem.x = random.bytes(anyType(), {input.batch, shape.groups * shape.groupChannels, input.inputPixels()});
    problem.w = random.bytes(anyType(), {shape.outChannels, shape.depth()});
    input.codes = codesOf(problem.x);
    input.zeroPoint = seed % 3 == 0 ? 0 : anyCode(input.codes.isSigned);
    problem.filters.codes = codesOf(problem.w);
    problem.pairing = static_cast<Pairing>(random.between(0, 2));
    problem.clamps = random.coin();

    Requantizer requantizer{static_cast<Rounding>(random.between(0, 2)), {}, 0, random.coin()};
    requantizer.zeroPoint = anyCode(requantizer.isSigned);
    const bool hasZeroPoints = random.coin();
    if (hasZeroPoints) problem.filters.zeroPoints.clear();
    for (int64_t filter = 0; filter < shape.outChannels; ++filter) {
        if (hasZeroPoints) problem.filters.zeroPoints.push_back(anyCode(problem.filters.codes.isSigned));
        problem.stage.bias.push_back(static_cast<int32_t>(random.between(-9000, 9000)));
        requantizer.multipliers.push_back(
            chooseMultiplier(1.0 / static_cast<double>(random.between(200, 4000)), requantizer.rounding));
    }
    if (random.between(0, 3) > 0) problem.stage.requantizer = requantizer;
    return problem;
}

} // namespace quantscope::test
