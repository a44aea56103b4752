#include "core/measure/compare.h"

#include <sys/resource.h>

#include "core/base/parallel.h"
#include "core/runtime/session.h"
#include "tests/support/support.h"

using namespace quantscope;
using namespace quantscope::test;

namespace {

/// As another tool might leave it: no metadata, and no name that ours had.
Model anonymised(Model model) {
    std::map<std::string, std::string> names{{"", ""}, {"x", "x"}, {"y", "y"}};
    const auto rename = [&](std::string& name) {
        name = names.try_emplace(name, "t" + std::to_string(names.size())).first->second;
    };
    for (Node& node : model.graph.nodes) {
        std::ranges::for_each(node.inputs, rename);
        std::ranges::for_each(node.outputs, rename);
        node.name = "n" + node.outputs[0];
    }
    for (const auto& [name, tensor] : std::exchange(model.graph.constants, {}))
        model.graph.constants[names.at(name)] = tensor;
    model.graph.inferred.clear();
    model.metadata.clear();
    return model;
}

} // namespace

class CompareTest : public QObject {
    Q_OBJECT

    Dataset m_data = randomData(smallCnn(), 16);
    Recipe m_untuned{{{"tune", "none"}}};
    Study m_study{smallCnn(), m_data};
    Candidate m_candidate = m_study.quantize(m_untuned, nativeTarget());
    Report m_report = m_study.analyse(m_candidate, nativeTarget());

private slots:
    /// Two layers of one weight each, so that every figure can be worked out here.
    void figuresEqualHandArithmetic() {
        const Model reference =
            modelOf("(float[N, 1] x) => (float[] y) { [first] a = MatMul(x, u) [second] y = MatMul(a, v) }",
                    {{"u", floats({1, 1}, {0.52F})}, {"v", floats({1, 1}, {2})}});
        const Model quantized = modelOf(R"((float[N, 1] x) => (float[] y) {
            a = QuantizeLinear(x, tenth, zero) b = QLinearMatMul(a, tenth, zero, u, tenth, signed, tenth, zero)
            c = QLinearMatMul(b, tenth, zero, v, tenth, signed, tenth, zero) y = DequantizeLinear(c, tenth, zero) })",
                                        {{"tenth", Tensor::scalar(0.1F)},
                                         {"zero", integers(DataType::UInt8, {}, {0})},
                                         {"signed", integers(DataType::Int8, {}, {0})},
                                         {"u", integers(DataType::Int8, {1, 1}, {5})},
                                         {"v", integers(DataType::Int8, {1, 1}, {20})}});
        const Report report = Study(reference, datasetOf({{floats({1, 1}, {2.03F})}, {floats({1, 1}, {-1})}}))
                                  .analyse(quantized, targetNamed("onnx"));
        const auto sqnr = [](double first, double firstFound, double second) {
            return 10 * std::log10((first * first + second * second) /
                                   ((first - firstFound) * (first - firstFound) + second * second));
        };
        const LayerComparison& first = report.layers.at(0);
        const LayerComparison& second = report.layers.at(1);
        VERIFY_NEAR(first.weights.sqnrDb(), 20 * std::log10(0.52 / 0.02), 1e-3);
        VERIFY_NEAR(first.activity.cumulative.sqnrDb(), sqnr(1.0556, 1.0, -0.52), 1e-3);
        VERIFY_NEAR(second.activity.local.sqnrDb(), sqnr(2.1112, 2.2, -1.04), 1e-3);
        VERIFY_NEAR(second.activity.cumulative.sqnrDb(), sqnr(2.1112, 2.0, -1.04), 1e-3);
        VERIFY_NEAR(report.outputs[0].error.largestError, 1.04, 1e-5);
        QCOMPARE(first.clipped(), 2); // the negative sample, at the input and at the output
        QCOMPARE(second.clipped(), 1);
    }

    void aFusedReluIsNotClipping() {
        const Report report = m_study.analyse(
            m_study.quantize({{{"calibration", "minmax"}, {"tune", "none"}}}, nativeTarget()), nativeTarget());
        QCOMPARE(layerNamed(report, "first").clipped(), 0);
    }

    void histogramsCoverEveryBlock() {
        const LayerComparison& layer = layerNamed(m_report, "second");
        const auto total = [](const BlockHistogram& blocks) {
            const std::vector<uint64_t> counts = blocks.amaxCounts();
            return std::reduce(counts.begin(), counts.end());
        };
        for (const auto side : {&Twin<BlockHistogram>::reference, &Twin<BlockHistogram>::quantized}) {
            QCOMPARE(total(layer.weightBlocks.*side), 8 * 3); // rows of 72 weights
            QCOMPARE(total(layer.activity.inputBlocks.*side), 16 * 8 * 8);
        }
    }

    void resultsDoNotDependOnThreads() {
        std::set<std::string> reports;
        for (const int threads : {1, 2, 7}) {
            withThreads(threads, [&] {
                Study study(smallCnn(), m_data);
                reports.insert(toJson(study.analyse(study.quantize({}, nativeTarget()), nativeTarget())));
            });
        }
        QCOMPARE(reports.size(), 1);
    }

    void matchesRenamedLayersInEitherStyle() {
        for (const Model& foreign :
             {anonymised(m_candidate.model), anonymised(optimised(m_candidate.model, Optimisation::Fuse))}) {
            QCOMPARE(toCsv(m_study.analyse(foreign, nativeTarget())), toCsv(m_report));
        }
    }

    void readsDynamicQuantization() {
        const Tensor codes = Random().bytes(DataType::Int8, {16, 4});
        std::vector<float> weights = codes.toVector<float>();
        for (float& weight : weights) weight *= 0.01F;
        const Model reference =
            modelOf("(float[2, 16] x) => (float[] y) { y = MatMul(x, w) }", {{"w", floats({16, 4}, weights)}});
        const Model dynamic = modelOf(
            "(float[2, 16] x) => (float[] y) { q, s, z = DynamicQuantizeLinear(x) a = MatMulInteger(q, w, z) b = Cast "
            "<to = 1> (a) both = Mul(s, ws) y = Mul(b, both) }",
            {{"w", codes}, {"ws", Tensor::scalar(0.01F)}});
        const Dataset data = randomData(reference, 8);
        for (const Model& model : {reference, dynamic}) {
            const Report report = Study(model, data).analyse(dynamic, nativeTarget());
            VERIFY_NEAR(report.layers.at(0).activity.local.sqnrDb(), stockSqnr(reference, dynamic, data), 0.01);
            VERIFY_ABOVE(sqnrOf(report.layers[0].weights).value_or(0), 100);
        }
    }

    void readsADynamicConvWithAnIntegerBias() {
        Random random;
        const Tensor codes = random.bytes(DataType::UInt8, {4, 2, 3});
        const Tensor bias = random.normal({4}, 100);
        const Model reference = modelOf("(float[1, 2, 9] x) => (float[] y) { y = Conv(x, w, b) }",
                                        {{"w", floats(codes.shape(), codes.toVector<float>())}, {"b", bias}});
        const Model dynamic = modelOf(R"((float[1, 2, 9] x) => (float[] y) { q, s, z = DynamicQuantizeLinear(x)
            both = Mul(s, ws) steps = Div(b, both) whole = Cast <to = 6> (steps) a = ConvInteger(q, w, z)
            c = Add(a, whole) f = Cast <to = 1> (c) y = Mul(f, both) })",
                                      {{"w", codes}, {"ws", floats({1}, {1})}, {"b", bias.reshaped({4, 1})}});
        const Dataset data = randomData(reference, 8);
        const Report report = Study(reference, data).analyse(dynamic, nativeTarget());
        VERIFY_NEAR(sqnrOf(report.layers.at(0).activity.local).value_or(0), stockSqnr(reference, dynamic, data), 0.01);
        VERIFY_CONTAINS(failureOf([&] { Study(dynamic, data).reference(); }), "give its float twin");
    }

    // As ONNX Runtime's dynamic quantizer writes an embedding, before a product whose shapes are worked out at run
    // time.
    void readsATableWithOneScale() {
        const Tensor table = Random().normal({64, 16});
        table.values<float>()[0] = 120;
        std::vector<int64_t> codes;
        for (const float value : table.values<float>()) codes.push_back(std::lround(value) + 128);
        const auto model = [](const std::string& lookUp, Arrays constants) {
            constants["rest"] = integers(DataType::Int64, {2}, {2, 8});
            return modelOf("(int64[N] i) => (float[] y) { " + lookUp +
                               " n = Shape(i) s = Concat <axis = 0> (n, rest) h = Tanh(e) r = Reshape(h, s) "
                               "t = Transpose <perm = [0, 2, 1]> (r) y = MatMul(r, t) }",
                           constants);
        };
        const Model reference = model("[table] e = Gather(w, i)", {{"w", table}});
        const Model quantized = model("q = Gather(w, i) e = DequantizeLinear(q, scale, zero)",
                                      {{"w", integers(DataType::UInt8, {64, 16}, codes)},
                                       {"scale", Tensor::scalar(1)},
                                       {"zero", integers(DataType::UInt8, {}, {128})}});
        const Dataset data = datasetOf({{integers(DataType::Int64, {3}, {5, 9, 63})}});
        const Report report = Study(reference, data).analyse(quantized, nativeTarget());
        QCOMPARE(report.unmatched.size(), 0);
        VERIFY_NEAR(layerNamed(report, "table").weights.sqnrDb(), 10 * std::log10(12 * (1 + 120.0 * 120 / 1024)), 0.5);
        VERIFY_NEAR(layerNamed(report, "table").activity.cumulative.sqnrDb(), 10.8, 2);
        QCOMPARE(Study(quantized, data).analyse(quantized, nativeTarget()).outputs[0].error.errorPower, 0);
    }

    // ONNX Runtime leaves these MatMuls for its attention fusion, and would make Gemms of them in the quantized model.
    void attentionProjectionsAreMeasuredAndRunInIntegers() {
        Random random;
        Arrays constants{{"g", random.normal({16}, 0.1F, 1)}, {"b", random.normal({16}, 0.1F)}};
        for (const char* name : {"wq", "wk", "wv", "wo"}) constants[name] = random.normal({16, 16}, 0.25F);
        const Model model = modelOf(R"((float[1, 6, 16] x) => (float[1, 6, 16] y) { h = LayerNormalization(x, g, b)
            [query] q0 = MatMul(h, wq) q = Add(q0, b) [key] k0 = MatMul(h, wk) k = Add(k0, b)
            [value] v0 = MatMul(h, wv) v = Add(v0, b) t = Transpose <perm = [0, 2, 1]> (k) s = MatMul(q, t)
            p = Softmax(s) m = MatMul(p, v) [out] o0 = MatMul(m, wo) o = Add(o0, b) y = Add(o, h) })",
                                    constants, 17);
        Study study(model, randomData(model, 8));
        for (const char* activations : {"uint8", "dynamic", "float"}) {
            const Report report =
                study.analyse(study.quantize({{{"activations", activations}}}, nativeTarget()), nativeTarget());
            for (const char* name : {"query", "key", "value", "out"}) {
                VERIFY_NEAR(sqnrOf(layerNamed(report, name).activity.local).value_or(0), 45, 10);
                QCOMPARE(layerNamed(report, name).runsInIntegers, activations != std::string("float"));
            }
        }
    }

    void anUnfoldedBatchNormIsNotWeightError() {
        Random random;
        const Tensor codes = random.bytes(DataType::Int8, {16, 4});
        Arrays constants{{"w", floats({16, 4}, codes.toVector<float>())},
                         {"gain", floats({4}, {0.1F, -2, 3, 0.5F})},
                         {"mean", random.normal({4})},
                         {"variance", floats({4}, {4, 0.3F, 1, 9})}};
        const std::string head = "(float[2, 16] x) => (float[2, 4] y) { ";
        const std::string tail = " y = BatchNormalization(b, gain, mean, mean, variance) }";
        const Model reference = modelOf(head + "b = MatMul(x, w)" + tail, constants);
        constants["w"] = codes;
        constants["ws"] = Tensor::scalar(1);
        const Model dynamic = modelOf(head +
                                          "q, s, z = DynamicQuantizeLinear(x) a = MatMulInteger(q, w, z) "
                                          "f = Cast <to = 1> (a) both = Mul(s, ws) b = Mul(f, both)" +
                                          tail,
                                      constants);
        const Report report = Study(reference, randomData(reference, 8)).analyse(dynamic, nativeTarget());
        VERIFY_ABOVE(sqnrOf(report.layers.at(0).weights).value_or(0), 100);
    }

    void aQuantizedModelIsItsOwnReference() {
        for (const Model& quantized : {m_candidate.model, optimised(m_candidate.model, Optimisation::Fuse)}) {
            const Report report = Study(quantized, m_data).analyse(quantized, nativeTarget());
            QCOMPARE(report.layers.size(), m_report.layers.size());
            VERIFY_ABOVE(report.outputs[0].error.sqnrDb(),
                         m_report.outputs[0].error.sqnrDb()); // so the Relus are still there
            VERIFY_CONTAINS(QString::fromStdString(toText(report)), "no float twin");
        }
    }

    void refusesAStranger() {
        const Model other = modelOf("(float[N, 3, 8, 8] x) => (float[N, 5] y) { a = Flatten(x) y = MatMul(a, w) }",
                                    {{"w", Random().normal({192, 5})}});
        VERIFY_CONTAINS(failureOf([&] { m_study.analyse(other, nativeTarget()); }), "none of its layers matches");
        VERIFY_CONTAINS(
            failureOf([&] { m_study.analyse(modelOf("(float[2] x) => (float[2] y) { y = Neg(x) }"), nativeTarget()); }),
            "expected the inputs 'x' [?, 3, 8, 8], found 'x' [2]");
    }

    void integerAndVariableOutputsReportAgreement() {
        const Model model = modelOf(R"((float[1, 64] x) => (int64[] best, float[] chosen) {
            a = MatMul(x, w) best = ArgMax <axis = 1> (a) keep = Greater(a, zero) at = NonZero(keep) chosen = Cast <to = 1> (at) })",
                                    {{"w", Random().normal({64, 64})}, {"zero", Tensor::scalar(0)}});
        Study study(model, randomData(model, 50), randomData(model, 50));
        const Report report = study.analyse(study.quantize({}, nativeTarget()), nativeTarget());
        VERIFY_ABOVE(report.outputs[0].agreement().value_or(0), 0.9);
        VERIFY_NEAR(report.outputs[1].agreement().value_or(0), 0.75, 0.24);
    }

    void perplexityOfAUniformGuessIsTheVocabulary() {
        const Model model = modelOf(
            "(int64[1, T] input_ids) => (float[] logits) { e = Gather(table, input_ids) logits = MatMul(e, w) }",
            {{"table", Random().normal({300, 4})}, {"w", Random().normal({4, 300}, 1e-4F)}});
        const Perplexity loss =
            compare(model, model, datasetOf({{integers(DataType::Int64, {1, 4}, {5, 9, 250, 3})}}), nativeTarget())
                .perplexity;
        QCOMPARE(loss.tokens, 3);
        VERIFY_NEAR(loss.of(loss.referenceLoss), 300, 0.5);
    }

    void samplesMayDifferInShape() {
        Random random;
        const Model model =
            modelOf("(float[1, T, 8] x) => (float[] y) { y = MatMul(x, w) }", {{"w", random.normal({8, 4})}});
        Study study(model, datasetOf({{random.normal({1, 3, 8})}, {random.normal({1, 5, 8})}}));
        const ErrorSums error = study.analyse(study.quantize({}, nativeTarget()), nativeTarget()).outputs[0].error;
        QCOMPARE(error.count, (3 + 5) * 4);
        VERIFY_ABOVE(error.sqnrDb(), 35);
    }

    void memoryDoesNotGrowWithSamples() {
        const Model model = modelOf("(float[1, 8, 64, 64] x) => (float[] y) { y = Conv(x, w) }",
                                    {{"w", Random().normal({16, 8, 1, 1})}});
        const Sample sample = randomData(model, 1).read(0);
        const auto peakKilobytes = [&](size_t samples) {
            withThreads(2, [&] {
                Study study(model, datasetOf(std::vector(samples, sample)));
                study.analyse(study.quantize(m_untuned, nativeTarget()), nativeTarget());
            });
            rusage usage{};
            getrusage(RUSAGE_SELF, &usage);
            return static_cast<double>(usage.ru_maxrss);
        };
        const double few = peakKilobytes(10);
        VERIFY_NEAR(peakKilobytes(1000), few, 0.15 * few); // keeping each output would take 260 MB
    }

    void cancelsInMidRun() {
        std::stop_source stop;
        const Progress progress{[&](std::string_view stage, size_t done, size_t) {
                                    stage == "Comparing" && done == 3 && stop.request_stop();
                                },
                                stop.get_token()};
        QVERIFY_THROWS_EXCEPTION(Cancelled, m_study.analyse(m_candidate, nativeTarget(), progress));
        QCOMPARE(toJson(m_study.analyse(m_candidate, nativeTarget())), toJson(m_report));
    }
};

QTEST_GUILESS_MAIN(CompareTest)
#include "compare_test.moc"
