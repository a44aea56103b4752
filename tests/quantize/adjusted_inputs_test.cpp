#include "core/model/adjusted_inputs.h"

#include "core/kernels/transpose.h"
#include "core/model/onnx_file.h"
#include "core/runtime/normalise.h"
#include "tests/support/support.h"

using namespace quantscope;
using namespace quantscope::test;

namespace {

/// The first of 16 tokens is far larger than the rest.
Dataset unevenTokens(unsigned seed) {
    Random random(seed);
    std::vector<Sample> samples(24);
    for (Sample& sample : samples) {
        sample = {random.normal({1, 16, 32})};
        for (float& value : sample[0].values<float>().first(32)) value *= 60;
    }
    return datasetOf(samples);
}

/// The normalisation makes every token matter alike.
Model normalisingModel(const std::string& product, int opset) {
    Random random;
    return modelOf("(float[1, 16, 32] x) => (float[] y) { " + product + " y = LayerNormalization(p, g) }",
                   {{"w", random.normal({32, 24})}, {"b", random.normal({24})}, {"g", random.normal({24}, 0.1F, 1)}},
                   opset);
}

bool keeps(const Candidate& candidate, const char* step) {
    const auto found = std::ranges::find(candidate.tuning, step, &TuningStep::name);
    return found != candidate.tuning.end() && found->isKept;
}

} // namespace

class AdjustedInputsTest : public QObject {
    Q_OBJECT

private slots:
    void rowRangesSpareTheSmallTokens_data() {
        QTest::addColumn<QString>("product");
        QTest::addColumn<int>("opset");
        for (const int opset : {17, 20}) {
            for (const char* product :
                 {"[product] p = MatMul(x, w)", "[product] m = MatMul(x, w) p = Add(m, b)",
                  "r = Relu(x) [product] p = MatMul(r, w)", "f = Flatten <axis = 2> (x) [product] p = Gemm(f, w, b)"})
                QTest::addRow("%s, opset %d", product, opset) << product << opset;
        }
    }

    void rowRangesSpareTheSmallTokens() {
        QFETCH(QString, product);
        QFETCH(int, opset);
        const Model model = normalisingModel(product.toStdString(), opset);
        Study study(model, unevenTokens(1), unevenTokens(2));
        const Candidate tuned = study.quantize({}, nativeTarget());
        const Candidate plain = study.quantize({{{"row-ranges", "off"}}}, nativeTarget());
        QVERIFY(keeps(tuned, "row ranges"));
        QCOMPARE(countOf(plain.model, "ReduceMax"), 0);
        QCOMPARE(countOf(tuned.model, "Abs"), product.contains("Relu") ? 0 : 1);
        const double sqnr = stockSqnr(model, tuned.model, study.evaluation());
        VERIFY_ABOVE(sqnr, stockSqnr(model, plain.model, study.evaluation()) + 20);

        const Report report = study.analyse(tuned, nativeTarget());
        VERIFY_NEAR(report.outputs[0].error.sqnrDb(), sqnr, 0.05);
        QCOMPARE(report.layers.size(), 1);
        QVERIFY(report.layers[0].runsInIntegers);
        VERIFY_NEAR(report.layers[0].activity.local.sqnrDb(), sqnr, 3);
        VERIFY_NEAR(report.layers[0].activity.cumulative.sqnrDb(), sqnr, 3);
        const Folder folder;
        for (const Style style : {Style::Qdq, Style::QOperator})
            VERIFY_CONTAINS(study.save(tuned.model, style, folder / "model.onnx").checks.c_str(), "ONNX Runtime");
    }

    void evenTokensGetNoRowRanges() {
        const Model model = normalisingModel("p = MatMul(x, w)", 17);
        QCOMPARE(countOf(Study(model, randomData(model, 24)).quantize({}, nativeTarget()).model, "ReduceMax"), 0);
    }

    void rowRangesKeepTheFunctionOnRowsOfZerosAndInBranches() {
        Random random;
        const Model model = normalised(
            modelOf("(float[4, 8] x) => (float[4, 8] y) { s = ReduceSum <keepdims = 0> (x) c = Greater(s, zero) "
                    "[first] a = MatMul(x, w) "
                    "b = If(c) <then_branch = t () => (float[4, 8] p) { [inner] p = MatMul(x, v) }, "
                    "else_branch = e () => (float[4, 8] q) { q = Neg(x) }> y = Add(a, b) }",
                    {{"w", random.normal({8, 8})}, {"v", random.normal({8, 8})}, {"zero", Tensor::scalar(0)}}));
        const Model ranged = withRowRanges(model, {{"first", {0.1F, true}}, {"inner", {0.1F, true}}});
        QCOMPARE(countOf(ranged, "ReduceMax"), 2);
        std::vector<Sample> samples(12);
        for (Sample& sample : samples) {
            sample = {random.normal({4, 8})};
            std::ranges::fill(sample[0].values<float>().first(8), 0.0F);
        }
        VERIFY_ABOVE(stockSqnr(model, ranged, datasetOf(samples)), 120);
    }

    // Without a range for each row, weights of 1/400 would round to nothing.
    void flatAttentionKeepsItsWeight() {
        Random random;
        const Tensor sharpness = random.normal({400, 1}, 0.01F, 0.2F);
        sharpness.values<float>()[0] = 30;
        const Model model = modelOf(
            "(float[1, 400, 400] x, float[1, 400, 8] v) => (float[] y) { s = Mul(x, g) p = Softmax(s) [mix] y = "
            "MatMul(p, v) }",
            {{"g", sharpness}});
        std::vector<Sample> samples(8);
        for (Sample& sample : samples) sample = {random.normal({1, 400, 400}), random.normal({1, 400, 8}, 1, 2)};
        Study study(model, datasetOf(samples));
        const Candidate tuned = study.quantize({}, nativeTarget());
        const double sqnr = stockSqnr(model, tuned.model, study.evaluation());
        VERIFY_ABOVE(
            sqnr,
            stockSqnr(model, study.quantize({{{"row-ranges", "off"}}}, nativeTarget()).model, study.evaluation()) + 15);
        VERIFY_NEAR(layerNamed(study.analyse(tuned, nativeTarget()), "mix").activity.local.sqnrDb(), sqnr, 0.1);
    }

    void aTiedHeadLosesItsConstantChannel_data() {
        QTest::addColumn<QString>("activations");
        for (const char* activations : {"uint8", "int8", "dynamic"}) QTest::addRow("%s", activations) << activations;
    }

    void aTiedHeadLosesItsConstantChannel() {
        QFETCH(QString, activations);
        Random random;
        const Tensor table = random.normal({200, 32});
        const Tensor offsets = random.normal({32}, 0.1F);
        offsets.values<float>()[3] = 150;
        for (size_t row = 0; row < 200; ++row) table.values<float>()[row * 32 + 3] *= 0.01F;
        const Model model = modelOf(
            "(int64[1, 12] ids) => (float[] y) { e = Gather(table, ids) t = Tanh(e) h = Add(t, offsets) [head] y = "
            "MatMul(h, w) }",
            {{"table", table}, {"offsets", offsets}, {"w", transposed(table)}});
        std::vector<Sample> samples(32);
        for (Sample& sample : samples) {
            std::vector<int64_t> ids(12);
            for (int64_t& id : ids) id = random.between(0, 199);
            sample = {integers(DataType::Int64, {1, 12}, ids)};
        }
        Recipe recipe{{{"activations", activations.toStdString()}}};
        Study study(model, datasetOf(samples));
        const Candidate tuned = study.quantize(recipe, nativeTarget());
        QVERIFY(keeps(tuned, "centred inputs"));
        recipe.settings["tune"] = "none";
        const Candidate plain = study.quantize(recipe, nativeTarget());
        const double sqnr = stockSqnr(model, tuned.model, tuned.evaluation);
        VERIFY_ABOVE(sqnr, stockSqnr(model, plain.model, tuned.evaluation) + 15);
        VERIFY_ABOVE(savedSize(plain.model) + 3000.0, static_cast<double>(savedSize(tuned.model))); // still one table
        const LayerComparison head = layerNamed(study.analyse(tuned, nativeTarget()), "head");
        QVERIFY(head.runsInIntegers);
        VERIFY_NEAR(head.activity.cumulative.sqnrDb(), sqnr, 0.1);
        VERIFY_ABOVE(head.activity.local.sqnrDb(), sqnr);
    }
};

QTEST_GUILESS_MAIN(AdjustedInputsTest)
#include "adjusted_inputs_test.moc"
