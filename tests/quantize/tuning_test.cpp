#include "core/quantize/equalisation.h"
#include "core/runtime/normalise.h"
#include "tests/support/support.h"

using namespace quantscope;
using namespace quantscope::test;

namespace {

/// Filters whose sizes differ by up to 64 times, and a reader for which all those channels matter alike.
Model unequalModel(const std::string& between, int64_t readerGroups = 1) {
    Random random;
    const std::vector<float> sizes{1, 0.5F, 0.25F, 0.12F, 0.06F, 0.03F, 0.02F, 0.015F};
    const auto filters = [&] { return rescaledFilters(random.normal({8, 3, 1, 1}), 1, {}, sizes, true); };
    return modelOf("(float[1, 3, 6, 6] x) => (float[] y) { [first] a = Conv(x, u) b = Conv(x, v) " + between +
                       " [last] y = Conv <group = " + std::to_string(readerGroups) + "> (c, w) }",
                   {{"u", filters()},
                    {"v", filters()},
                    {"w", rescaledFilters(random.normal({8, 8 / readerGroups, 1, 1}), readerGroups, sizes, {}, true)},
                    {"zero", Tensor::scalar(0)},
                    {"six", Tensor::scalar(6)},
                    {"three", Tensor::scalar(3)}});
}

Report reportOn(const Model& model, const Settings& settings, Model* quantized = nullptr) {
    Study study(model, randomData(model, 32), randomData(model, 16, 1, 99));
    const Candidate candidate = study.quantize({settings}, nativeTarget());
    if (quantized != nullptr) *quantized = candidate.model;
    return study.analyse(candidate, nativeTarget());
}

} // namespace

class TuningTest : public QObject {
    Q_OBJECT

private slots:
    void equalisationKeepsTheFunctionAndIsNotError_data() {
        QTest::addColumn<QString>("between");
        QTest::addColumn<int>("groups");
        for (const char* nodes :
             {"c = Relu(a)", "c = Clip(a, zero, six)", "s = Add(a, b) c = MaxPool <kernel_shape = [2, 2]> (s)",
              "g = Sigmoid(a) c = Mul(a, g)", "p = Add(a, three) g = Clip(p, zero, six) m = Mul(a, g) c = Div(m, six)",
              "c = Tanh(a)"}) {
            for (const int groups : {1, 2, 8}) QTest::addRow("%s in %d groups", nodes, groups) << nodes << groups;
        }
    }

    void equalisationKeepsTheFunctionAndIsNotError() {
        QFETCH(QString, between);
        QFETCH(int, groups);
        const Model model = normalised(unequalModel(between.toStdString(), groups));
        const Dataset data = randomData(model, 32);
        const GraphIndex index(model.graph);
        const Placement placement(index, {});
        Calibration calibration;
        calibrate(model, placement.calibrated(), data, calibration, {}, true);
        const ChannelFactors factors = chooseFactors(model, index, placement, calibration);
        QVERIFY(!factors.empty());
        const Model rescaled = equalised(model, factors);
        QCOMPARE(recordedFactors(rescaled), factors);
        VERIFY_ABOVE(stockSqnr(model, rescaled, data), 100);

        Model quantized;
        const Report tuned = reportOn(model, {}, &quantized);
        VERIFY_ABOVE(tuned.outputs[0].error.sqnrDb(), reportOn(model, {{"tune", "none"}}).outputs[0].error.sqnrDb() +
                                                          (between.contains("Tanh") ? 0 : 3));
        VERIFY_NEAR(tuned.outputs[0].error.sqnrDb(), stockSqnr(model, quantized, randomData(model, 16, 1, 99)), 0.05);
        VERIFY_ABOVE(layerNamed(tuned, "first").weights.sqnrDb(), 40);
        VERIFY_ABOVE(layerNamed(tuned, "first").activity.cumulative.sqnrDb(), 25);
        VERIFY_ABOVE(layerNamed(tuned, "last").weights.sqnrDb(), 20);
        VERIFY_ABOVE(layerNamed(tuned, "last").activity.local.sqnrDb(), tuned.outputs[0].error.sqnrDb() - 1);
    }

    void biasCorrectionTakesBackAMeanShift() {
        Random random;
        const Model model =
            modelOf("(float[1, 64] x) => (float[] y) { r = Add(x, offset) y = Gemm(r, w, b) }",
                    {{"offset", Tensor::scalar(5)}, {"w", random.normal({64, 8})}, {"b", random.normal({8})}});
        const Report tuned = reportOn(model, {{"weight-bits", "4"}});
        VERIFY_ABOVE(tuned.outputs[0].error.sqnrDb(),
                     reportOn(model, {{"weight-bits", "4"}, {"tune", "none"}}).outputs[0].error.sqnrDb() + 10);
        VERIFY_CONTAINS(toText(tuned).c_str(), "bias correction +1");
    }

    void floatResultsLeaveOnlyOperandsRounded() {
        const Model model = unequalModel("g = Sigmoid(a) c = Mul(a, g)");
        Model quantized;
        reportOn(model, {{"conv-results", "float"}, {"tune", "none"}}, &quantized);
        QCOMPARE(countOf(quantized, "QuantizeLinear"), 2);
    }
};

QTEST_GUILESS_MAIN(TuningTest)
#include "tuning_test.moc"
