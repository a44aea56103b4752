#include "core/base/files.h"
#include "core/base/parallel.h"
#include "core/runtime/normalise.h"
#include "core/tune/equalisation.h"
#include "core/tune/patches.h"
#include "core/tune/smoothing_factors.h"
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
                    {"gate", random.normal({8, 8, 1, 1}, 0.3F)},
                    {"zero", Tensor::scalar(0)},
                    {"six", Tensor::scalar(6)},
                    {"three", Tensor::scalar(3)}});
}

/// The 128 inputs of its last product are made from 8 numbers.
Model correlatedModel() {
    Random random;
    return modelOf("(float[32, 8] x) => (float[] y) { h = Einsum <equation = \"ij,jk->ik\"> (x, u) y = MatMul(h, w) }",
                   {{"u", random.normal({8, 128})}, {"w", random.normal({128, 96})}});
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
              "r = Relu(a) m = ReduceMean <axes = [2, 3]> (r) g = Conv(m, gate) s = Sigmoid(g) c = Mul(r, s)",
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
        calibrate(model, placement.calibrated(), data, calibration, {}, Detail::Channels);
        const ChannelFactors factors = chooseFactors(model, index, {}, calibration);
        QVERIFY(!factors.empty());
        const Model rescaled = equalised(model, factors);
        QCOMPARE(recordedFactors(rescaled), factors);
        VERIFY_ABOVE(stockSqnr(model, rescaled, data), 100);
        QCOMPARE(factors.contains("c"), !between.contains("Tanh"));
        QCOMPARE(factors.contains("m"), between.contains("m = "));

        Model quantized;
        const Report tuned = reportOn(model, {}, &quantized);
        VERIFY_ABOVE(tuned.outputs[0].error.sqnrDb(), reportOn(model, {{"tune", "none"}}).outputs[0].error.sqnrDb() +
                                                          (between.contains("Tanh") ? 0 : 3));
        VERIFY_NEAR(tuned.outputs[0].error.sqnrDb(), stockSqnr(model, quantized, randomData(model, 16, 1, 99)), 0.05);
        VERIFY_ABOVE(layerNamed(tuned, "first").weights.sqnrDb(), 40);
        VERIFY_ABOVE(layerNamed(tuned, "first").activity.cumulative.sqnrDb(), 25);
        VERIFY_ABOVE(layerNamed(tuned, "last").weights.sqnrDb(), 18);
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

    void biasCorrectionReachesEveryKindOfMatrixProduct_data() {
        QTest::addColumn<QString>("product");
        QTest::addColumn<QString>("activations");
        for (const char* activations : {"uint8", "dynamic", "float"}) {
            for (const char* product : {"p = MatMul(x, w) y = Add(b, p)", "y = MatMul(x, w)",
                                        "p = MatMul(x, w) y = Relu(p)", "f = Flatten <axis = 2> (x) y = Gemm(f, w, b)"})
                QTest::addRow("%s, %s", product, activations) << product << activations;
        }
    }

    // Two samples are too few to refit on, so that cannot do the same.
    void biasCorrectionReachesEveryKindOfMatrixProduct() {
        QFETCH(QString, product);
        QFETCH(QString, activations);
        Random random;
        const Model model = modelOf("(float[N, T, 64] x) => (float[] y) { " + product.toStdString() + " }",
                                    {{"w", random.normal({64, 16})}, {"b", random.normal({16})}});
        const auto samples = [&] {
            return datasetOf({{random.normal({1, 50, 64}, 0.1F, 1)}, {random.normal({1, 50, 64}, 0.1F, 1)}});
        };
        Recipe recipe{{{"activations", activations.toStdString()}, {"weight-bits", "5"}}};
        Study study(model, samples(), samples());
        const Candidate tuned = study.quantize(recipe, nativeTarget());
        recipe.settings["tune"] = "none";
        const double sqnr = stockSqnr(model, tuned.model, study.evaluation());
        VERIFY_ABOVE(sqnr, stockSqnr(model, study.quantize(recipe, nativeTarget()).model, study.evaluation()) + 12);
        const LayerComparison layer = study.analyse(tuned, nativeTarget()).layers.at(0);
        VERIFY_NEAR(layer.activity.local.sqnrDb(), sqnr, 0.1);
        QCOMPARE(layer.runsInIntegers, activations != "float");
    }

    void sixteenBitInputsAreEqualisedToo() {
        Model quantized;
        reportOn(unequalModel("c = Relu(a)"), {{"activations", "int16"}}, &quantized);
        const std::vector<float> factors = recordedFactors(quantized)["c"];
        QVERIFY(!factors.empty() && factors.back() < factors.front() / 4);
    }

    void errorFeedbackBeatsNearestOnCorrelatedInputs_data() {
        QTest::addColumn<QString>("format");
        for (const char* name : {"int8", "uint8", "int4", "uint4", "nf4", "fp8-e4m3", "mxfp4", "nvfp4"})
            QTest::addRow("%s", name) << name;
    }

    void errorFeedbackBeatsNearestOnCorrelatedInputs() {
        QFETCH(QString, format);
        const Model model = correlatedModel();
        Settings settings{{"weights", format.toStdString()}, {"activations", "float"}};
        Model quantized;
        const Report tuned = reportOn(model, settings, &quantized);
        settings["tune"] = "none";
        VERIFY_ABOVE(tuned.outputs[0].error.sqnrDb(), reportOn(model, settings).outputs[0].error.sqnrDb() + 6);
        VERIFY_NEAR(stockSqnr(model, quantized, randomData(model, 16, 1, 99)), tuned.outputs[0].error.sqnrDb(), 0.5);
        QVERIFY(tuned.tuning.back().name == "refitted weights" && tuned.tuning.back().isKept);
    }

    void refittedWeightsCannotSaturate() {
        for (const char* weights : {"int8", "uint8"}) {
            const Model model = correlatedModel();
            Study study(model, randomData(model, 32));
            const Candidate candidate = study.quantize({{{"weights", weights}}}, targetNamed("fbgemm-avx2"));
            QVERIFY(candidate.tuning.back().isKept);
            for (const char* target : {"fbgemm-avx2", "ort-avx2"})
                QCOMPARE(study.analyse(candidate, targetNamed(target)).riskyPairs(), 0);
        }
    }

    void patchesTimesWeightsAreTheConvolution() {
        Random random;
        const Tensor weights = random.normal({4, 3, 3, 2});
        const Model model = modelOf(
            "(float[2, 6, 7, 5] x) => (float[] y) { y = Conv <group = 2, strides = [2, 1], dilations = [1, 2], pads = "
            "[1, 0, 2, 1]> (x, w) }",
            {{"w", weights}});
        const Sample sample{random.normal({2, 6, 7, 5})};
        const Tensor expected = runStock(model, sample)[0];
        const int64_t pixels = expected.shape()[2] * expected.shape()[3];
        const PatchReader reader(model.graph.nodes[0], weights.shape(), sample, 1000);
        QCOMPARE(reader.positionsIn(1), 2 * pixels);
        for (int64_t filter = 0; filter < 4; ++filter) {
            const Tensor patches = reader.read(sample, {4, 3, 6, 2}, filter / 2);
            for (int64_t at = 0; at < 2 * pixels; ++at) {
                float sum = 0;
                for (int64_t k = 0; k < 18; ++k)
                    sum += weights.values<float>()[filter * 18 + k] * patches.values<float>()[k * 2 * pixels + at];
                VERIFY_NEAR(sum, expected.values<float>()[(at / pixels * 4 + filter) * pixels + at % pixels], 1e-4);
            }
        }
    }

    void smoothingKeepsTheFunctionAndIsNotError_data() {
        QTest::addColumn<QString>("before");
        QTest::addColumn<int>("addedMuls");
        QTest::addRow("folds into a normalisation") << "h = LayerNormalization(x, g, b)" << 0;
        QTest::addRow("folds into a scale and a bias") << "m = Mul(x, g) h = Add(m, b)" << 0;
        QTest::addRow("needs a Mul") << "m = Mul(x, g) h = Softplus(m)" << 1;
    }

    void smoothingKeepsTheFunctionAndIsNotError() {
        QFETCH(QString, before);
        QFETCH(int, addedMuls);
        Random random;
        const Tensor gains = random.normal({64}, 0.1F, 1);
        const Tensor weights = random.normal({64, 32});
        gains.values<float>()[5] = 80;
        for (float& weight : weights.values<float>().subspan(5 * 32, 32)) weight /= 80;
        const Model model =
            modelOf("(float[N, T, 64] x) => (float[] y) { " + before.toStdString() + " [product] y = MatMul(h, w) }",
                    {{"g", gains}, {"b", random.normal({64})}, {"w", weights}}, 17);
        std::vector<Sample> samples(32);
        for (Sample& sample : samples) sample = {random.normal({1, 20, 64})};
        Study study(model, datasetOf(samples));
        const Candidate candidate = study.quantize({}, nativeTarget());
        QCOMPARE(candidate.tuning[2].name, "activation-aware scaling");
        VERIFY_ABOVE(candidate.tuning[2].gainDb, 10);
        QCOMPARE(countOf(candidate.model, "Mul"), countOf(model, "Mul") + addedMuls);
        const Report report = study.analyse(candidate, nativeTarget());
        VERIFY_NEAR(report.outputs[0].error.sqnrDb(), stockSqnr(model, candidate.model, candidate.evaluation), 0.05);
        VERIFY_NEAR(layerNamed(report, "product").activity.local.sqnrDb(), report.outputs[0].error.sqnrDb(), 0.5);
        VERIFY_ABOVE(layerNamed(report, "product").weights.sqnrDb(), 25);
    }

    // With an outlier of 100 and weights all alike, moving all of it into the weights gains nothing, and half gains
    // most.
    void smoothingSharesAnOutlierBetweenInputAndWeights() {
        Random random;
        const Tensor gains = random.normal({256}, 0.1F, 1);
        gains.values<float>()[5] = 100;
        const Model model = modelOf("(float[N, T, 256] x) => (float[] y) { h = Mul(x, g) [product] y = MatMul(h, w) }",
                                    {{"g", gains}, {"w", random.normal({256, 64})}});
        std::vector<Sample> samples(32);
        for (Sample& sample : samples) sample = {random.normal({1, 20, 256})};
        for (const char* activations : {"uint8", "dynamic"}) {
            const Candidate candidate =
                Study(model, datasetOf(samples)).quantize({{{"activations", activations}}}, nativeTarget());
            const std::vector<float> factors = recordedFactors(candidate.model).at(inputKey("product"));
            VERIFY_NEAR(std::log10(factors[5] / factors[0]), 1, 0.5);
            VERIFY_ABOVE(std::ranges::find(candidate.tuning, "activation-aware scaling", &TuningStep::name)->gainDb, 8);
        }
    }

    void smoothingSeesTheOneFilterThatItWouldRuin() {
        Random random;
        const Tensor input = random.normal({500, 64});
        input.values<float>()[5] = 30;
        ChannelSummary seen;
        seen.add(input, true);
        const Tensor weights = random.normal({1000, 64});
        const auto growth = [&] {
            const std::vector<float> factors = smoothingFactors(seen, {&weights, 1}, Scheme());
            return factors.empty() ? 1 : factors[5] / factors[0];
        };
        const float usual = growth();
        for (const int filter : {1, 333, 998}) {
            const float plain = std::exchange(weights.values<float>()[filter * 64 + 5], 500);
            VERIFY_ABOVE(usual, 1.5 * growth());
            weights.values<float>()[filter * 64 + 5] = plain;
        }
    }

    void noCodesAreSpentWhereTheActivationIsFlat() {
        const auto with = [](const std::string& activation) {
            Random random;
            return modelOf(
                "(float[1, 3, 8, 8] x) => (float[] y) { [first] a = Conv(x, u, b) " + activation + " y = Conv(c, w) }",
                {{"u", random.normal({4, 3, 1, 1})},
                 {"b", floats({4}, {0, 0, 0, -200})},
                 {"w", random.normal({4, 4, 1, 1})}},
                14);
        };
        const auto lowestOf = [](const Report& report) {
            return layerNamed(report, "first").activity.output.format.value_or(Affine()).lowest();
        };
        const Report swish = reportOn(with("c = HardSwish(a)"), {{"tune", "none"}});
        VERIFY_NEAR(lowestOf(swish), -3, 0.2);
        VERIFY_ABOVE(layerNamed(swish, "first").activity.local.sqnrDb(), 30);
        VERIFY_ABOVE(0.1, layerNamed(swish, "first").clippedPercent().value_or(100));
        VERIFY_ABOVE(swish.outputs[0].error.sqnrDb(),
                     reportOn(with("c = HardSwish(a)"), {{"tune", "none"}, {"calibration", "minmax"}})
                             .outputs[0]
                             .error.sqnrDb() +
                         10);
        VERIFY_NEAR(lowestOf(reportOn(with("g = Sigmoid(a) c = Mul(a, g)"), {{"tune", "none"}})), -8.3, 0.5);
        VERIFY_ABOVE(-200, lowestOf(reportOn(with("c = LeakyRelu(a)"), {{"tune", "none"}})));
    }

    void depthwiseInputsGetARangeForEachChannelWithFloatResults() {
        const Model model = unequalModel("c = Softsign(a)", 8);
        Model quantized;
        const Report report = reportOn(model, {{"conv-results", "float"}}, &quantized);
        QCOMPARE(quantized.graph.constants.at("c_s").size(), 8);
        VERIFY_NEAR(report.outputs[0].error.sqnrDb(), stockSqnr(model, quantized, randomData(model, 16, 1, 99)), 0.05);
        VERIFY_ABOVE(layerNamed(report, "last").activity.local.sqnrDb(), 25);
    }

    void picksAreJudgedByTheirScores() {
        const auto stepsWith = [](const char* output, const std::string& tail) {
            Random random;
            const Model model =
                modelOf(std::string("(float[1, 8, 4] x) => (") + output + " y) { s = MatMul(x, w) " + tail + " }",
                        {{"w", random.normal({4, 4})}, {"two", integers(DataType::Int64, {1}, {2})}});
            return describe(reportOn(model, {}).tuning);
        };
        const std::string plain = stepsWith("float[]", "y = Identity(s)");
        QCOMPARE(stepsWith("int64[]", "y = ArgMax(s)"), plain);
        QCOMPARE(stepsWith("float[]", "v, i = TopK(s, two) y = GatherElements <axis = 2> (s, i)"), plain);
        QVERIFY(stepsWith("float[]", "v, i = TopK(s, two) t = Transpose <perm = [0, 2, 1]> (v) y = MatMul(v, t)") !=
                plain);
    }

    void theResultDoesNotDependOnThreads() {
        std::set<std::string> files;
        for (const int threads : {1, 2, 7}) {
            Model quantized;
            const Folder folder;
            withThreads(threads, [&] { reportOn(correlatedModel(), {{"weights", "int4"}}, &quantized); });
            files.insert(File::open(folder.save("model.onnx", quantized)).readAll());
        }
        QCOMPARE(files.size(), 1);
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
