#include "core/analysis/selftest.h"
#include "core/quantize/integer_weights.h"
#include "core/runtime/session.h"
#include "tests/support/support.h"

using namespace quantscope;
using namespace quantscope::test;

namespace {

const Target& avx2() {
    return targetNamed("ort-avx2");
}

Recipe repairing(const char* mode) {
    return {{{"pair-repair", mode}}};
}

} // namespace

class RepairTest : public QObject {
    Q_OBJECT

    Study m_study{smallCnn(), randomData(smallCnn(), 16), randomData(smallCnn(), 16)};

private slots:
    void exportsAreSafeOnEveryTarget() {
        for (const Target& target : allTargets()) {
            const Candidate candidate = m_study.quantize({}, target);
            for (const Target* where : {&target, &avx2()}) {
                const Report report = m_study.analyse(candidate, *where);
                QCOMPARE(report.riskyPairs() + report.saturatedPairs(), 0);
                for (const LayerComparison& layer : report.layers)
                    QVERIFY(layer.deviationSteps.value_or(0) <= closenessSteps);
            }
        }
    }

    void saturationIsCountedAndPriced() {
        const Candidate unsafe = m_study.quantize(repairing("none"), avx2());
        const Report exact = m_study.analyse(unsafe, targetNamed("onnx"));
        const Report clamped = m_study.analyse(unsafe, avx2());
        QVERIFY(layerNamed(exact, "first").saturatedPairs > 0);
        QCOMPARE(layerNamed(exact, "first").saturatedByChannel, layerNamed(clamped, "first").saturatedByChannel);
        VERIFY_ABOVE(layerNamed(clamped, "first").deviationSteps.value_or(0), 1);
        VERIFY_NEAR(exact.outputs[0].errorIfClamped.sqnrDb(), clamped.outputs[0].error.sqnrDb(), 1e-9);
        VERIFY_NEAR(clamped.outputs[0].errorIfExact.sqnrDb(), exact.outputs[0].error.sqnrDb(), 1e-9);
        VERIFY_ABOVE(exact.outputs[0].error.sqnrDb(), clamped.outputs[0].error.sqnrDb() + 1);
    }

    void onlyChannelsThatNeedItChange() {
        const Tensor rows = floats({2, 4}, {1, -1, 0.3F, 0.2F, 1, 0.9F, 0.1F, -0.3F});
        const std::vector<WeightPair> pairs{{0, 1}, {2, 3}};
        const IntegerWeights plain = quantizeWeights(rows, {2, 4}, {}, {}, {});
        const IntegerWeights safe = quantizeWeights(rows, {2, 4}, {}, {}, pairs);
        QCOMPARE(safe.formats[0], plain.formats[0]);
        QVERIFY(std::ranges::equal(safe.codes.values<int8_t>().first(4), plain.codes.values<int8_t>().first(4)));
        QVERIFY(safe.codes.values<int8_t>()[4] + safe.codes.values<int8_t>()[5] <= 128);
        VERIFY_NEAR(safe.formats[1].dequantize(safe.codes.values<int8_t>()[4]), 1, 0.02);
    }

    void repairsAQuantizedModelInEitherStyle() {
        const Model qdq = m_study.quantize(repairing("none"), avx2()).model;
        const double intended = m_study.analyse(qdq, targetNamed("onnx")).outputs[0].error.sqnrDb();
        for (const Model& unsafe : {qdq, optimised(qdq, Optimisation::Fuse)}) {
            const Report report = m_study.analyse(Study(unsafe, {}).quantize({}, avx2()).model, avx2());
            QCOMPARE(report.riskyPairs(), 0);
            VERIFY_ABOVE(report.outputs[0].error.sqnrDb(),
                         intended - 4); // weights are rounded twice, and more coarsely
        }
    }

    void repairByDataProtectsOnlyThatData() {
        const Report report = m_study.analyse(m_study.quantize(repairing("data"), avx2()), avx2());
        QCOMPARE(report.saturatedPairs(), 0);
        QVERIFY(report.riskyPairs() > 0);
    }

    void theSelfTestPasses() {
        const SelfTest result = runSelfTest();
        QVERIFY2(result.passed(), toText(result).c_str());
        VERIFY_ABOVE(result.instructionSets.at(0).worstSteps, 0.45);
    }
};

QTEST_GUILESS_MAIN(RepairTest)
#include "repair_test.moc"
