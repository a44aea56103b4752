#include "core/kernels/conv.h"

#include "core/base/parallel.h"
#include "core/kernels/instruction_sets.h"
#include "core/kernels/reference.h"
#include "core/kernels/transpose.h"
#include "core/runtime/geometry.h"
#include "tests/support/support.h"

using namespace quantscope;
using namespace quantscope::test;

namespace {

struct Problem {
    Tensor x;
    Tensor w;
    Activations input;
    Filters filters;
    OutputStage stage;
    Pairing pairing = Pairing::None;
    bool clamps = false;

    [[nodiscard]] reference::Result fast() const {
        const int64_t channels = filters.shape.outChannels;
        const DataType codes = stage.requantizer && stage.requantizer->isSigned ? DataType::Int8 : DataType::UInt8;
        const Tensor output(stage.requantizer ? codes : DataType::Int32,
                            {input.batch * channels * input.outputPixels()});
        std::vector<uint64_t> saturated(channels);
        convolve(input, PackedFilters(filters, pairing), stage, {clamps, saturated}, output.values<uint8_t>().data());
        return {output.toVector<int32_t>(), saturated};
    }
};

Problem draw(unsigned seed, bool isLarge) {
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
    shape.groupChannels = isDepthwise ? 1 : random.between(1, 7);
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

} // namespace

class ConvTest : public QObject {
    Q_OBJECT

private slots:
    void equalsThePlainLoops() {
        uint64_t saturated = 0;
        for (unsigned seed = 0; seed < 420; ++seed) {
            const Problem problem = draw(seed, seed >= 400);
            const reference::Result expected =
                reference::convolve(problem.input, problem.filters, problem.pairing, problem.clamps, problem.stage);
            for (const uint64_t count : expected.saturated) saturated += count;
            forEachInstructionSet([&](const std::string& name) {
                for (const int threads : {1, 2, 7}) {
                    reference::Result found;
                    withThreads(threads, [&] { found = problem.fast(); });
                    const QString where =
                        QString("seed %1 on %2 with %3 threads").arg(seed).arg(name.c_str()).arg(threads);
                    QVERIFY2(found.values == expected.values, qPrintable(where));
                    QVERIFY2(found.saturated == expected.saturated, qPrintable(where));
                }
            });
            if (QTest::currentTestFailed()) return;
        }
        QVERIFY(saturated > 0);
    }

    void clampsKnownPairs() {
        Problem problem{integers(DataType::UInt8, {3}, {210, 198, 234}),
                        integers(DataType::Int8, {3}, {-81, -80, 127})};
        problem.input = {.codes = codesOf(problem.x), .axes = {{}}};
        problem.filters = {codesOf(problem.w), {1, 3}};
        problem.pairing = Pairing::AcrossTaps;
        withThreads(7, [&] { // one output, fewer than the threads
            QCOMPARE(problem.fast().values, std::vector{-3132});
            problem.clamps = true;
            QCOMPARE(problem.fast().values, std::vector{-3050});
            QCOMPARE(problem.fast().saturated, std::vector<uint64_t>{1});
        });
    }

    void pairsCrossTapsOnlyWhereTheTargetDoes() {
        Problem problem{integers(DataType::UInt8, {6}, std::vector<int64_t>(6, 255)),
                        integers(DataType::Int8, {6}, {0, 100, 0, 0, 100, 0})};
        problem.input = {.codes = codesOf(problem.x), .axes = {{.input = 2, .kernel = 2}}};
        problem.filters = {codesOf(problem.w), {1, 3, 2}};
        problem.stage.requantizer = {Rounding::Float, {{1.0F / 256}}};
        for (const auto& [name, expected] :
             {std::pair{"onnx", 199}, {"ggmlr", 199}, {"ort-avx2", 128}, {"fbgemm-avx2", 128}}) {
            problem.pairing = targetNamed(name).pairing({problem.filters.shape});
            problem.clamps = targetNamed(name).clamps;
            QCOMPARE(problem.fast().values, std::vector{expected});
        }
    }

    void riskyMeansThatSomeInputClamps() {
        for (int first = -128; first < 128; ++first) {
            for (int second = -128; second < 128; ++second) {
                const int highest = 255 * (std::max(first, 0) + std::max(second, 0));
                const int lowest = 255 * (std::min(first, 0) + std::min(second, 0));
                QCOMPARE(isRisky(first, second), highest > 32767 || lowest < -32768);
            }
        }
        QCOMPARE(shrinkToFit(200, 100, 180, 90), 70);
    }

    void transposesAnySize() {
        Random random;
        for (int round = 0; round < 60; ++round) {
            const Shape shape{2, random.between(1, 150), random.between(1, 70)};
            const Tensor from = random.bytes(round % 2 == 0 ? DataType::UInt8 : DataType::Int32, shape);
            QCOMPARE(transposed(from).toVector<int64_t>(), from.permuted({0, 2, 1}).toVector<int64_t>());
        }
    }
};

QTEST_GUILESS_MAIN(ConvTest)
#include "conv_test.moc"
