// Exports of small graphs, judged by what stock ONNX Runtime makes of them.

#include "core/model/onnx_file.h"
#include "core/runtime/session.h"
#include "tests/support/support.h"

using namespace quantscope;
using namespace quantscope::test;

namespace {

struct Trial {
    Trial(const Model& model, const Dataset& data, const Recipe& recipe = {}) {
        Study study(model, data, data);
        const Candidate candidate = study.quantize(recipe, nativeTarget());
        quantized = candidate.model;
        checkModel(quantized);
        fused = optimised(quantized, Optimisation::Fuse);
        report = study.analyse(candidate, nativeTarget());
        sqnr = stockSqnr(model, quantized, data);
        VERIFY_NEAR(report.outputs[0].error.sqnrDb(), std::min(sqnr, 300.0), 0.2);
    }
    explicit Trial(const Model& model, const Recipe& recipe = {}) : Trial(model, randomData(model, 24), recipe) {}

    Model quantized;
    Model fused;
    Report report;
    double sqnr = 0;
};

} // namespace

class QuantizeTest : public QObject {
    Q_OBJECT

    Random m_random;

private slots:
    void fusesIntoIntegerKernels() {
        const Trial trial(smallCnn());
        QCOMPARE(countOf(trial.fused, "QLinearConv"), 2);
        QCOMPARE(countOf(trial.fused, "QLinearAdd"), 1);
        QCOMPARE(countOf(trial.fused, "QGemm"), 1);
        QCOMPARE(countOf(trial.fused, "QuantizeLinear"), 1);
        QCOMPARE(countOf(trial.fused, "DequantizeLinear"), 0);
        QCOMPARE(trial.report.integerShare(), 1.0);
        VERIFY_ABOVE(trial.sqnr, 30);
    }

    void everySettingGivesAWorkingModel() {
        for (const Setting& setting : allSettings()) {
            for (const std::string& value : setting.choices.empty()
                                                ? std::vector<std::string>{setting.key == "percentile" ? "99.9" : "7"}
                                                : setting.choices) {
                if (value == "tensorrt") continue; // not for 8-bit integers
                const Trial trial(smallCnn(), {{{setting.key, value}}});
                QVERIFY2(trial.sqnr > 9 && !QTest::currentTestFailed(), (setting.key + " " + value).c_str());
            }
        }
    }

    void settingsShowInTheFile() {
        const Arrays constants =
            Trial(smallCnn(),
                  {{{"granularity", "tensor"}, {"power-of-two", "true"}, {"symmetric", "true"}, {"weight-bits", "5"}}})
                .quantized.graph.constants;
        QCOMPARE(constants.at("w1_s").size(), 1);
        QCOMPARE(constants.at("x_z").values<uint8_t>()[0], 128);
        QCOMPARE(constants.at("b1_q").type(), DataType::Int32);
        for (const char* scale : {"w1_s", "x_s"})
            QCOMPARE(roundUpToPowerOfTwo(constants.at(scale).values<float>()[0]),
                     constants.at(scale).values<float>()[0]);
        for (const int64_t code : constants.at("w1_q").toVector<int64_t>()) QVERIFY(std::abs(code) <= 15);
        QCOMPARE(Trial(smallCnn()).quantized.graph.constants.at("w1_s").size(), 8);
    }

    void handlesEveryProduct_data() {
        QTest::addColumn<QString>("graph");
        QTest::addColumn<Shape>("weights");
        const auto row = [](const char* input, const char* nodes, const Shape& weights) {
            QTest::newRow(nodes) << QString("(float[%1] x) => (float[] y) { %2 }").arg(input, nodes) << weights;
        };
        row("1, 4, 20", R"(y = Conv <auto_pad = "SAME_LOWER", strides = [2]> (x, w, b))", {6, 4, 4});
        row("1, 4, 5, 5, 5", "y = Conv <pads = [0, 1, 2, 1, 0, 0], group = 2, dilations = [2, 1, 1]> (x, w, b)",
            {6, 2, 2, 2, 2});
        row("1, 4, 5, 5", "y = ConvTranspose <strides = [2, 2]> (x, w, b)", {4, 6, 2, 2});
        row("1, 4, 5, 5", "y = ConvTranspose <group = 2> (x, w, b)", {4, 3, 2, 2});
        row("3, 6", "y = Gemm(x, w, row)", {6, 6});
        row("9, 3", "y = Gemm <transA = 1, transB = 1, alpha = 0.5, beta = 3.0> (x, w, b)", {6, 9});
        row("2, 3, 9", "a = MatMul(x, w) y = Add(a, b)", {9, 6});
        row("N, T, 9", "a = MatMul(x, w) c = Add(a, b) y = Relu(c)", {9, 6});
        row("2, 3, 9", "y = MatMul(x, w)", {2, 9, 6});
        row("3, 9", "y = MatMul(x, w)", {9});
        row("3, 2",
            "k = Constant <value = double[2, 2] {0.31, -1.7, 0.93, 0.57}> () c = Cast <to = 1> (k) y = MatMul(x, c)",
            {1});
        row("9, 3", "y = MatMul(w, x)", {6, 9});
        row("3, 9", "t = Transpose(w) i = Identity(t) y = MatMul(x, i)", {6, 9});
        row("3, 9", "a = MatMul(x, w) t = Transpose(a) y = MatMul(a, t)", {9, 6});
    }

    void handlesEveryProduct() {
        QFETCH(QString, graph);
        QFETCH(Shape, weights);
        const Trial trial(
            modelOf(graph.toStdString(),
                    {{"w", m_random.normal(weights)}, {"b", m_random.normal({6})}, {"row", m_random.normal({1, 6})}}));
        VERIFY_ABOVE(trial.sqnr, 30);
        QVERIFY(trial.sqnr < 60);
        QVERIFY(trial.report.unmatched.empty());
        QCOMPARE(trial.report.integerShare(), graph.contains("ConvTranspose") ? 0.0 : 1.0);
        for (const LayerComparison& layer : trial.report.layers) {
            VERIFY_ABOVE(sqnrOf(layer.activity.local).value_or(0), 30);
            VERIFY_ABOVE(sqnrOf(layer.activity.cumulative).value_or(0), 30);
        }
    }

    void aDetectorsTailStaysFloat() {
        const Model model = modelOf(R"((float[1, 3, 4, 4] x) => (float[] scores, float[] all) {
            a = Conv(x, w) s = Sigmoid(a) c = Conv(x, v) boxes = Mul(c, side)
            all = Concat <axis = 1> (s, boxes) scores = Slice(all, zero, two, one) })",
                                    {{"w", m_random.normal({2, 3, 1, 1})},
                                     {"v", m_random.normal({4, 3, 1, 1})},
                                     {"side", Tensor::scalar(640)},
                                     {"zero", integers(DataType::Int64, {1}, {0})},
                                     {"one", integers(DataType::Int64, {1}, {1})},
                                     {"two", integers(DataType::Int64, {1}, {2})}});
        VERIFY_ABOVE(Trial(model).sqnr, 35);
    }

    void aGateIsOnCodesOnlyAfterAConv() {
        for (const std::string op : {"MatMul", "Conv"}) {
            const Shape shape = op == "Conv" ? Shape{8, 8, 1, 1} : Shape{8, 8};
            const Trial trial(
                modelOf("(float[1, 8, 4, 8] x) => (float[] y) { a = " + op + "(x, u) b = " + op +
                            "(x, v) s = Sigmoid(a) g = Mul(a, s) h = Mul(g, b) y = " + op + "(h, w) }",
                        {{"u", m_random.normal(shape)}, {"v", m_random.normal(shape)}, {"w", m_random.normal(shape)}}),
                {{{"tune", "none"}}});
            QCOMPARE(countOf(trial.fused, "QLinearMul"), op == "Conv" ? 2 : 0);
            QCOMPARE(trial.report.integerShare(), 1.0);
        }
    }

    void masksStayOutOfEveryRange() {
        for (const float hidden : {-1e4F, std::numeric_limits<float>::lowest(), -HUGE_VALF}) {
            const Model model = modelOf(
                "(float[2, 5, 8] x) => (float[] y) { t = Transpose <perm = [0, 2, 1]> (x) a = MatMul(x, t) m = Add(a, "
                "mask) s = Softmax(m) y = MatMul(s, x) }",
                {{"mask", floats({5}, {0, 0, 0, hidden, hidden})}});
            VERIFY_ABOVE(Trial(model).sqnr, 25);
        }
    }

    void biasesSurviveTinyAndZeroWeights() {
        for (const float size : {1e-7F, 0.0F}) {
            const Tensor weights = m_random.normal({2, 3, 1, 1});
            for (float& weight : weights.values<float>().first(3)) weight *= size;
            const Trial trial(modelOf("(float[1, 3, 4, 4] x) => (float[] y) { y = Conv(x, w, b) }",
                                      {{"w", weights}, {"b", floats({2}, {5, 0})}}));
            VERIFY_ABOVE(trial.sqnr, 35);
            VERIFY_ABOVE(trial.report.layers[0].headroomBits.value_or(0), 0);
            QCOMPARE(QString::fromStdString(toText(trial.report)).contains("widened"), size > 0);
        }
    }

    void aClampGoesOnlyWhereTheQuantizerEnforcesIt() {
        const Model model =
            modelOf("(float[1, 3, 4, 4] x) => (float[] y) { a = Conv(x, w) y = Clip(a, low, high) }",
                    {{"w", m_random.normal({4, 3, 1, 1})}, {"low", Tensor::scalar(-1)}, {"high", Tensor::scalar(2)}});
        QCOMPARE(countOf(Trial(model, {{{"calibration", "minmax"}}}).quantized, "Clip"), 0);
        const Trial symmetric(model, {{{"symmetric", "true"}}});
        QCOMPARE(countOf(symmetric.quantized, "Clip"), 1);
        QCOMPARE(countOf(symmetric.fused, "QLinearConv"), 1);
        VERIFY_ABOVE(symmetric.sqnr, 30);
    }

    void calibrationMethodsTreatAnOutlierDifferently() {
        const Tensor x = m_random.normal({1, 4096, 1});
        x.values<float>()[7] = 100;
        const Model model =
            modelOf("(float[1, 4096, 1] x) => (float[] y) { y = MatMul(x, w) }", {{"w", floats({1, 1}, {1})}});
        const auto highest = [&](Settings settings) {
            settings["row-ranges"] = "off";
            return Trial(model, datasetOf({{x}}), {settings})
                .report.layers[0]
                .activity.inputs[0]
                .format.value_or(Affine())
                .highest();
        };
        VERIFY_NEAR(highest({{"calibration", "minmax"}}), 100, 0.3);
        VERIFY_NEAR(highest({{"calibration", "percentile"}, {"percentile", "99.9"}}), 3.3, 0.7);
        VERIFY_NEAR(highest({{"calibration", "entropy"}}), 5, 4);
        VERIFY_NEAR(highest({{"calibration", "mse"}}), 95, 6); // clipping it would cost more than all the rounding
    }

    void sharedWeightsAreStoredOnce() {
        const Trial trial(modelOf("(float[1, 32] x) => (float[] y) { a = MatMul(x, w) b = Tanh(a) y = MatMul(b, w) }",
                                  {{"w", m_random.normal({32, 32}, 0.2F)}}));
        QCOMPARE(std::ranges::count(trial.quantized.graph.constants, 1024,
                                    [](const auto& constant) { return constant.second.size(); }),
                 1);
    }

    void quantizesInsideBranchesAndLoops() {
        const Model branching = modelOf(R"((float[2, 8] x) => (float[] y) {
            top = ReduceMax <keepdims = 0> (x) usual = Less(top, limit)
            y = If(usual) <then_branch = t () => (float[] r) { [taken] a = MatMul(x, w) r = Relu(a) }, else_branch = e () => (float[] r) { [never] r = MatMul(x, w) }> })",
                                        {{"w", m_random.normal({8, 8})}, {"limit", Tensor::scalar(1000)}});
        const Trial trial(branching);
        QVERIFY(layerNamed(trial.report, "taken").runsInIntegers);
        VERIFY_ABOVE(sqnrOf(layerNamed(trial.report, "taken").activity.cumulative).value_or(0), 30);
        VERIFY_CONTAINS(QString::fromStdString(toText(trial.report)), "the branch with these layers: never");

        const Trial loop(
            modelOf(R"((float[2, 8] x) => (float[] y) {
            y = Loop(three, , x) <body = b (int64 i, bool go, float[2, 8] state) => (bool again, float[2, 8] next) { again = Identity(go) [step] a = MatMul(state, w) next = Tanh(a) }> })",
                    {{"w", m_random.normal({8, 8}, 0.3F)}, {"three", integers(DataType::Int64, {}, {3})}}));
        QCOMPARE(layerNamed(loop.report, "step").activity.cumulative.count, 24 * 3 * 16);
        VERIFY_ABOVE(layerNamed(loop.report, "step").activity.cumulative.sqnrDb(), 25);
    }

    void keepsNamedLayersInFloat() {
        const Trial trial(smallCnn(), {{}, {keepFloat("sec*")}});
        QVERIFY(layerNamed(trial.report, "first").runsInIntegers && !layerNamed(trial.report, "second").runsInIntegers);
        QCOMPARE(layerNamed(trial.report, "second").weights.sqnrDb(), 300.0);
        VERIFY_CONTAINS(failureOf([] { Trial(smallCnn(), {{}, {keepFloat("typo")}}); }),
                        "no layer is named like 'typo'");
    }

    void aFloatLayerStaysFloatBetweenQuantizedOnes() {
        const Model model =
            modelOf("(float[1, 4, 3, 3] x) => (float[] y) { a = Conv(x, u) [kept] b = Conv(a, v) y = Conv(b, u) }",
                    {{"u", m_random.normal({4, 4, 1, 1})}, {"v", m_random.normal({4, 4, 1, 1})}});
        QCOMPARE(countOf(Trial(model, {{}, {keepFloat("kept")}}).fused, "QLinearConv"), 2);
    }

    void refusesNonFiniteWeightsAndMissingData() {
        const Model model = smallCnn();
        VERIFY_CONTAINS(failureOf([&] { Study(model, {}).quantize({}, nativeTarget()); }), "--data");
        model.graph.constants.at("w2").values<float>()[3] = NAN;
        VERIFY_CONTAINS(failureOf([&] { Study(model, {}).preview({}, nativeTarget()); }),
                        "'w2' of the layer 'second' holds 1 NaN");
    }

    void recipesReadAsPeopleTypeThem() {
        const Recipe expected{{{"weight-bits", "7"}, {"symmetric", "true"}, {"calibration", "minmax"}},
                              {keepFloat("Head/*")}};
        QCOMPARE(parseRecipe(toJson(expected)), expected);
        QCOMPARE(loadRecipe(Folder().write(
                     "r.json",
                     "\xEF\xBB\xBFMy recipe\r\n\r\n{\"Weight_Bits\": \"7\", \"SYMMETRIC\": true, // why\r\n "
                     "\"calibration\": \" MinMax\","
                     "\"Layers\": [{\"Name\": \"Head/*\", \"weights\": \"float\", \"activations\": \"float\"}]}")),
                 expected);
        VERIFY_CONTAINS(failureOf([] { parseRecipe(R"({"wieghts": "int8"})"); }), "found 'wieghts'");
        VERIFY_CONTAINS(failureOf([] { parseRecipe(R"({"weight-bits": 7.5})"); }), "from 2 to 8, found '7.5'");
        VERIFY_CONTAINS(failureOf([] { parseRecipe(R"({"schema": 2})"); }), "later Quantscope");
    }
};

QTEST_GUILESS_MAIN(QuantizeTest)
#include "quantize_test.moc"
