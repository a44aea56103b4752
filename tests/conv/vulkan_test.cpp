#include "core/gpu/vulkan.h"

#include "tests/conv/problems.h"

using namespace quantscope;
using namespace quantscope::test;

class VulkanTest : public QObject {
    Q_OBJECT

    QStringList m_messages;

    VulkanDevice open(VulkanOptions options = {}) {
        options.onValidationMessage = [this](const std::string& message) { m_messages << message.c_str(); };
        return VulkanDevice(0, options);
    }

    static bool agrees(const Problem& problem, const Device& device, uint64_t& saturated) {
        const reference::Result expected =
            reference::convolve(problem.input, problem.filters, problem.pairing, problem.clamps, problem.stage);
        const reference::Result found = problem.fast(device);
        for (const uint64_t count : expected.saturated) saturated += count;
        return found.values == expected.values && found.saturated == expected.saturated;
    }

    /// A row of inputs times 1 by 1 filters.
    static Problem productOf(const Tensor& x, const Tensor& w) {
        return {x,
                w,
                {codesOf(x), 0, 1, {{.input = x.shape()[0]}}, Layout::ChannelsLast},
                {codesOf(w), {w.shape()[0], w.shape()[1]}}};
    }

private slots:
    void initTestCase() {
        if (vulkanDevices().empty()) QSKIP("there is no Vulkan device");
    }

    void cleanup() { QCOMPARE(std::exchange(m_messages, {}), QStringList()); }

    void equalsThePlainLoops() {
        for (const bool packs : {true, false}) {
            const VulkanDevice device = open({.usesPackedDot = packs});
            uint64_t saturated = 0;
            for (unsigned seed = packs ? 280 : 385; seed < 402; ++seed)
                QVERIFY2(agrees(draw(seed, seed >= 400), device, saturated), qPrintable(QString::number(seed)));
            VERIFY_ABOVE(saturated, 1000);
        }
    }

    void splitsWorkThatExceedsTheLimits() {
        const VulkanDevice device = open({.mostGroups = 2, .mostBufferBytes = 30'000});
        uint64_t saturated = 0;
        for (unsigned seed = 380; seed < 406; ++seed)
            QVERIFY2(agrees(draw(seed, seed >= 400), device, saturated), qPrintable(QString::number(seed)));

        Random random;
        Problem manyFilters =
            productOf(random.bytes(DataType::UInt8, {5, 256}), random.bytes(DataType::Int8, {300, 256}));
        manyFilters.pairing = Pairing::AcrossTaps;
        QVERIFY(agrees(manyFilters, device, saturated));
        const Problem tooLong =
            productOf(random.bytes(DataType::UInt8, {1, 4000}), random.bytes(DataType::Int8, {64, 4000}));
        VERIFY_CONTAINS(failureOf([&] { (void)tooLong.fast(device); }), "--device cpu");
    }

    void goesBeyondTheDevicesOwnDispatchLimit() {
        Random random;
        const Problem problem =
            productOf(random.bytes(DataType::UInt8, {65'600 * 128, 1}), random.bytes(DataType::Int8, {1, 1}));
        QVERIFY(problem.fast(open()).values == problem.fast().values);
    }

    void countsPassThirtyTwoBits() {
        Problem problem = productOf(integers(DataType::UInt8, {1000, 2}, std::vector<int64_t>(2000, 255)),
                                    integers(DataType::Int8, {1, 2}, {127, 127}));
        problem.pairing = Pairing::AcrossTaps;
        QCOMPARE(problem.fast(open(), 0x1'FFFF'FFF0).saturated[0], 0x1'FFFF'FFF0 + 1000);
    }

    // The biases are the sums, so they can be of any size, and fall on ties.
    void roundsAnySumAsTheTargetsDo() {
        const VulkanDevice device = open();
        Random random;
        constexpr int64_t count = 30'000;
        for (const Rounding rounding : {Rounding::Float, Rounding::FixedPoint, Rounding::FixedTwice}) {
            Problem problem =
                productOf(integers(DataType::UInt8, {1, 1}, {0}), random.bytes(DataType::Int8, {count, 1}));
            Requantizer& requantizer = problem.stage.requantizer.emplace(Requantizer{rounding, {}, 3, true});
            for (int64_t i = 0; i < count; ++i) {
                const int64_t largest = (int64_t{1} << random.between(1, 31)) - 1;
                const int64_t sum = random.between(-largest - 1, largest);
                const double tie = (static_cast<double>(random.between(0, 130)) + 0.5) /
                                   static_cast<double>(std::max<int64_t>(std::abs(sum), 1));
                const double any =
                    std::ldexp(static_cast<double>(random.between(1, 999)), static_cast<int>(random.between(-50, 25)));
                problem.stage.bias.push_back(static_cast<int32_t>(sum));
                requantizer.multipliers.push_back(chooseMultiplier(i % 3 > 0 ? tie : any, rounding));
            }
            uint64_t saturated = 0;
            QVERIFY(agrees(problem, device, saturated));
        }
    }

    void aWholeModelGivesTheSameReport() {
        const Path sample = Path(BINARY_FOLDER) / "../share/quantscope";
        const auto reportOn = [&](const char* device) {
            return run({"analyze", sample / "fashion.onnx", "--data", sample / "fashion.npz", "--samples", "12",
                        "--allow-pair-saturation", "--target", "ort-avx2", "--device", device})
                .output;
        };
        const QString expected = reportOn("cpu");
        QVERIFY(expected.contains("pair sums"));
        QCOMPARE(reportOn("vulkan"), expected);
    }

    void anAbsentDeviceIsAClearError() {
        VERIFY_CONTAINS(run({"devices"}).output, "vulkan:0");
        VERIFY_CONTAINS(run({"analyze", "model.onnx", "--device", "vulkan:99"}).errors, "no Vulkan device 99");
        const QByteArray drivers = qgetenv("VK_DRIVER_FILES");
        qputenv("VK_DRIVER_FILES", "/nonexistent.json");
        const Outcome refused = run({"analyze", "model.onnx", "--device", "vulkan"});
        const Outcome listed = run({"devices"});
        drivers.isEmpty() ? qunsetenv("VK_DRIVER_FILES") : qputenv("VK_DRIVER_FILES", drivers);
        QCOMPARE(refused.status, 2);
        VERIFY_CONTAINS(refused.errors, "there is no Vulkan device");
        QVERIFY(listed.status == 0 && !listed.output.contains("vulkan"));
    }
};

QTEST_GUILESS_MAIN(VulkanTest)
#include "vulkan_test.moc"
