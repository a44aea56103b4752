#include <numeric>

#include "core/base/parallel.h"
#include "core/conv/reference.h"
#include "core/cpu/cpu.h"
#include "core/kernels/instruction_sets.h"
#include "core/kernels/transpose.h"
#include "core/runtime/geometry.h"
#include "tests/conv/problems.h"

using namespace quantscope;
using namespace quantscope::test;

namespace {

/// Returns how many pair sums saturate.
uint64_t compareEverywhere(const Problem& problem, unsigned seed) {
    const reference::Result expected =
        reference::convolve(problem.input, problem.filters, problem.pairing, problem.clamps, problem.stage);
    forEachInstructionSet([&](const std::string& name) {
        for (const int threads : {1, 2, 7}) {
            reference::Result found;
            withThreads(threads, [&] { found = problem.fast(); });
            const QString where = QString("seed %1 on %2 with %3 threads").arg(seed).arg(name.c_str()).arg(threads);
            QVERIFY2(found.values == expected.values, qPrintable(where));
            QVERIFY2(found.saturated == expected.saturated, qPrintable(where));
        }
    });
    return std::reduce(expected.saturated.begin(), expected.saturated.end());
}

/// With channels last, and up to several bands of rows.
Problem drawProduct(unsigned seed) {
    Random random(seed);
    Problem problem = draw(seed, false);
    FilterShape& shape = problem.filters.shape;
    shape.taps = 1;
    shape.groupChannels = random.between(1, 150);
    problem.input.axes = {{.input = random.between(1, 600)}};
    problem.input.layout = Layout::ChannelsLast;
    problem.x = random.bytes(problem.x.type(),
                             {problem.input.batch, problem.input.inputPixels(), shape.groups * shape.groupChannels});
    problem.w = random.bytes(problem.w.type(), {shape.outChannels, shape.depth()});
    problem.input.codes = codesOf(problem.x);
    problem.filters.codes = codesOf(problem.w);
    return problem;
}

} // namespace

class ConvTest : public QObject {
    Q_OBJECT

private slots:
    void equalsThePlainLoops() {
        uint64_t saturated = 0;
        for (unsigned seed = 0; seed < 420; ++seed) {
            saturated += compareEverywhere(draw(seed, seed >= 400), seed);
            if (QTest::currentTestFailed()) return;
        }
        QVERIFY(saturated > 0);
    }

    // Loaded filters keep the layout of their last input.
    void loadedFiltersServeInputsOfAnySize() {
        for (unsigned seed = 0; seed < 300; ++seed) {
            Random random(seed);
            const int64_t channels = random.between(1, 9);
            const Axis window{0,
                              random.between(1, 7),
                              random.between(1, 3),
                              random.between(1, 3),
                              random.between(0, 9),
                              random.between(0, 9)};
            const FilterShape shape{channels, seed % 4 == 0 ? channels : 1, window.kernel * window.kernel,
                                    seed % 4 == 0 ? 1 : channels};
            const Tensor weights = random.bytes(DataType::Int8, {channels, shape.depth()});
            const Filters filters{codesOf(weights), shape};
            const auto loaded = cpuDevice().load(filters, Pairing::None);
            for (int round = 0; round < 4; ++round) {
                Activations input{.zeroPoint = static_cast<int32_t>(random.between(0, 255)), .axes = {window, window}};
                for (Axis& axis : input.axes)
                    axis.input =
                        std::max<int64_t>(axis.reach() - axis.padBefore - axis.padAfter, 1) + random.between(0, 1) * 33;
                const Tensor x = random.bytes(DataType::UInt8, {channels, input.inputPixels()});
                input.codes = codesOf(x);
                OutputStage stage;
                if (random.coin()) stage.requantizer = {Rounding::Float, {{1e-3F}}, 128};
                const Tensor found(stage.requantizer ? DataType::UInt8 : DataType::Int32,
                                   {channels, input.outputPixels()});
                loaded->convolve(input, stage, {}, found.values<uint8_t>().data());
                QVERIFY2(found.toVector<int32_t>() ==
                             reference::convolve(input, filters, Pairing::None, false, stage).values,
                         qPrintable(QString("seed %1").arg(seed)));
            }
        }
    }

    // Default exports have no risky pair and no weight zero point, which gives them kernels of their own.
    void safeFiltersEqualThePlainLoops() {
        for (unsigned seed = 1000; seed < 1300; ++seed) {
            Problem problem = seed % 4 == 0 ? drawProduct(seed) : draw(seed, false);
            for (int8_t& weight : problem.w.values<int8_t>()) weight = static_cast<int8_t>(weight / 2);
            problem.filters.codes.isSigned = true;
            problem.filters.zeroPoints = {0};
            if (problem.stage.requantizer) problem.stage.requantizer->rounding = Rounding::Float;
            if (problem.stage.requantizer && seed % 7 == 0) problem.stage.requantizer->multipliers.resize(1);
            compareEverywhere(problem, seed);
            if (QTest::currentTestFailed()) return;
        }
    }

    void longMatrixProductsEqualThePlainLoops() {
        for (unsigned seed = 0; seed < 30 && !QTest::currentTestFailed(); ++seed)
            compareEverywhere(drawProduct(seed), seed);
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
