#include "core/kernels/histogram.h"
#include "core/kernels/instruction_sets.h"
#include "tests/support/support.h"

using namespace quantscope;
using namespace quantscope::test;

class StatisticsTest : public QObject {
    Q_OBJECT

private slots:
    void errorSumsEqualPlainLoops() {
        forEachInstructionSet([](const std::string&) {
            Random random;
            for (const float size : {1.0F, 1e-25F, 54800.0F, 1e30F}) {
                const std::vector<float> reference = random.normal({5003}, size).toVector<float>();
                const std::vector<float> noise = random.normal({5003}, size / 50).toVector<float>();
                std::vector<float> candidate;
                double signal = 0, error = 0, dot = 0, power = 0, largest = 0;
                for (size_t i = 0; i < reference.size(); ++i) {
                    const double found = candidate.emplace_back(reference[i] + noise[i]);
                    const double expected = reference[i];
                    signal += expected * expected, power += found * found, dot += found * expected;
                    error += (found - expected) * (found - expected),
                        largest = std::max(largest, std::abs(found - expected));
                }
                const ErrorSums sums = errorSums(reference, candidate);
                VERIFY_NEAR(sums.sqnrDb(), 10 * std::log10(signal / error), 1e-4);
                VERIFY_NEAR(sums.cosine(), dot / std::sqrt(signal * power), 1e-8);
                VERIFY_NEAR(sums.largestError / largest, 1, 1e-6);
            }
        });
    }

    void nonFiniteValuesAreSetAside() {
        forEachInstructionSet([](const std::string&) {
            const std::vector<float> masked{1, -HUGE_VALF, NAN, -2};
            const Extent extent = extentOf(masked);
            QCOMPARE(std::tuple(extent.low, extent.high, extent.nonFinite), std::tuple(-2.0F, 1.0F, uint64_t{2}));
            QCOMPARE(errorSums(masked, masked).sqnrDb(), 300.0);
            QCOMPARE(errorSums(std::vector<float>{1, 2, 3, 4}, masked).sqnrDb(), -300.0);
            float amax = 0;
            runAmax(std::vector<float>{-3, NAN, 1}, 3, &amax);
            QCOMPARE(amax, 3.0F);
        });
    }

    void histogramsCountEachValueInItsBinInAnyOrder() {
        forEachInstructionSet([](const std::string&) {
            Random random;
            std::vector<std::vector<float>> parts{{0, 0, NAN}};
            for (const float size : {0.01F, 3.0F, 0.2F, 90.0F})
                parts.push_back(random.normal({3001}, size, size).toVector<float>());
            Histogram forwards;
            Histogram merged;
            for (size_t i = 0; i < parts.size(); ++i) {
                forwards.add(parts[i]);
                Histogram alone;
                alone.add(parts[parts.size() - 1 - i]);
                merged.merge(alone);
            }
            std::vector<uint64_t> expected(forwards.counts().size());
            for (const std::vector<float>& part : parts) {
                for (const float value : part) {
                    if (!std::isnan(value))
                        ++expected.at(static_cast<size_t>(
                            std::floor((value - forwards.edge(0)) / (forwards.edge(1) - forwards.edge(0)))));
                }
            }
            QCOMPARE(forwards.counts(), expected);
            QCOMPARE(merged.counts(), expected);
        });
    }

    void countsPassThirtyTwoBits() {
        Histogram histogram;
        histogram.add(std::vector<float>(1 << 10, 54800));
        for (int i = 0; i < 24; ++i) histogram.merge(histogram);
        QCOMPARE(std::ranges::max(histogram.counts()), uint64_t{1} << 34);
    }

    void blocksRunAlongTheMiddleAxis() {
        forEachInstructionSet([](const std::string&) {
            for (const int64_t inner : {1, 21}) {
                constexpr int64_t length = 70;
                const std::vector<float> values = Random().normal({3, length, inner}).toVector<float>();
                std::map<int64_t, float> maxima;
                for (int64_t i = 0; i < std::ssize(values); ++i) {
                    float& amax = maxima[(i / inner / length * 3 + i / inner % length / 32) * inner + i % inner];
                    amax = std::max(amax, std::abs(values[i]));
                }
                BlockHistogram blocks;
                blocks.add(floats({3, length, inner}, values), 1, {});
                const std::vector<double> edges = blocks.amaxEdges();
                std::vector<uint64_t> bins(edges.size() - 1);
                std::map<int, uint64_t> codes;
                for (const auto& [block, amax] : maxima) {
                    ++bins.at(std::ranges::lower_bound(edges, amax) - edges.begin() - 1);
                    ++codes[127 + static_cast<int>(std::ceil(std::log2(amax / 448.0)))];
                }
                QCOMPARE(blocks.amaxCounts(), bins);
                QCOMPARE(blocks.e8m0Counts(), codes);
            }
        });
    }
};

QTEST_GUILESS_MAIN(StatisticsTest)
#include "statistics_test.moc"
