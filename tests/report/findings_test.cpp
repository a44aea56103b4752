// Each finding fires on a model with its fault, and stays quiet on the same model without it.

#include "tests/support/support.h"

using namespace quantscope;
using namespace quantscope::test;

namespace {

Report reportOn(const Model& model, const Dataset& data, Recipe recipe = {}, const Dataset& evaluation = {}) {
    recipe.settings["tune"] = "none"; // it would cure some of these faults
    Study study(model, data, evaluation);
    return study.analyse(study.quantize(recipe, targetNamed("onnx")), targetNamed("onnx"));
}

std::optional<Finding> findingOf(const Report& report, const std::string& kind) {
    const auto found = std::ranges::find(report.findings, kind, &Finding::kind);
    return found == report.findings.end() ? std::nullopt : std::optional(*found);
}

/// The small CNN, with some of one constant's values multiplied.
Model scaledCnn(const std::string& constant, size_t count, float factor) {
    Model model = smallCnn();
    for (float& value : model.graph.constants.at(constant).values<float>().first(count)) value *= factor;
    return model;
}

} // namespace

class FindingsTest : public QObject {
    Q_OBJECT

    Dataset m_data = randomData(smallCnn(), 32);

    /// The finding fires, and its own recipe change then silences it.
    static void checkFix(const std::string& kind, const Model& model, const Dataset& data, Recipe recipe) {
        for (int step = 0; step < 4; ++step) {
            const std::optional<Finding> finding = findingOf(reportOn(model, data, recipe), kind);
            QVERIFY2(finding || step > 0, kind.c_str());
            if (!finding) return;
            recipe.rules.push_back(finding->change.value_or(LayerRule()));
        }
        QFAIL(("the fixes did not cure " + kind).c_str());
    }

private slots:
    void aHealthyModelGetsNone() { QCOMPARE(reportOn(smallCnn(), m_data).findings.size(), 0); }

    void noiseWithNoCulprit() {
        QVERIFY(findingOf(reportOn(smallCnn(), m_data, {{{"weight-bits", "3"}, {"tune", "none"}}}), "noisy-output"));
    }

    // Where one row of a long Softmax sets the range, the small shares of the others round to zero.
    void noiseFromOneLayer() {
        const Tensor gains = floats({2, 1}, {50, 0.1F});
        const Model model = modelOf(
            "(float[2, 2000] x, float[2000, 4] v) => (float[] y) { s = Mul(x, g) p = Softmax(s) a = Abs(v) y = "
            "MatMul(p, a) }",
            {{"g", gains}});
        checkFix("noisy-output", model, randomData(model, 4), {{{"activations", "dynamic"}}});
    }

    void pairSaturation() { checkFix("pair-saturation", smallCnn(), m_data, {{{"pair-repair", "none"}}}); }

    void clipping() {
        checkFix("clipping", smallCnn(), m_data, {{{"calibration", "percentile"}, {"percentile", "95"}}});
    }

    void unequalTableRows() {
        const Tensor table = Random().normal({4096, 64});
        table.values<float>()[0] = 200;
        const Model model = modelOf("(int64[1] i) => (float[] y) { y = Gather(w, i) }", {{"w", table}});
        checkFix("unequal-channels", model, {}, {{{"granularity", "tensor"}}});
    }

    void unequalWeightChannels() {
        checkFix("unequal-channels", scaledCnn("w3", 1, 150), m_data, {{{"granularity", "tensor"}}});
    }

    void unequalOutputChannels() { QVERIFY(findingOf(reportOn(scaledCnn("w1", 27, 60), m_data), "unequal-channels")); }

    void floatIslands() { checkFix("float-islands", smallCnn(), m_data, {{}, {keepFloat("second")}}); }

    void anOutlier() {
        std::vector<Sample> samples;
        for (size_t i = 0; i < m_data.size(); ++i) samples.push_back({m_data.read(i)[0].copy()});
        samples[0][0].values<float>()[0] = 150;
        checkFix("outlier", smallCnn(), datasetOf(samples), {{{"calibration", "minmax"}}});
    }

    void unequalInputs() {
        Random random;
        const Model model = modelOf(
            "(float[N, 3, 8, 8] x) => (float[] y) { a = Conv(x, u) b = Conv(x, v) c = Concat <axis = 1> (a, b) y = "
            "Conv(c, w) }",
            {{"u", random.normal({2, 3, 1, 1}, 300)},
             {"v", random.normal({2, 3, 1, 1})},
             {"w", random.normal({2, 4, 1, 1})}});
        checkFix("unequal-inputs", model, m_data, {});
    }

    void wrongPreprocessingComesFirst() {
        const Report report = reportOn(smallCnn(), randomData(smallCnn(), 32, 60), {}, m_data);
        QCOMPARE(report.findings.at(0).kind, "few-levels");
        QCOMPARE(report.findings[0].layer, "first");
    }

    void deadChannels() {
        const Model model = smallCnn();
        std::ranges::fill(model.graph.constants.at("b1").values<float>().first(4), -100);
        QVERIFY(findingOf(reportOn(model, m_data), "dead-channels"));
    }

    void nonFiniteValues() {
        const Tensor x = Random().normal({1, 3, 8, 8});
        x.values<float>()[5] = HUGE_VALF;
        QVERIFY(findingOf(reportOn(smallCnn(), m_data, {}, datasetOf({{x}})), "non-finite"));
    }

    void fewSamples() { QVERIFY(findingOf(reportOn(smallCnn(), randomData(smallCnn(), 3)), "few-samples")); }

    void overflow() {
        const Model model = modelOf("(float[1, 140000] x) => (float[] y) { y = MatMul(x, w) }",
                                    {{"w", floats({140000, 1}, std::vector(140000, 1.0F))}});
        QVERIFY(findingOf(reportOn(model, randomData(model, 1), {{{"weights", "uint8"}}}), "overflow"));
    }
};

QTEST_GUILESS_MAIN(FindingsTest)
#include "findings_test.moc"
