// Models that break other quantizers, where no other test has a case like them.

#include "core/model/onnx_file.h"
#include "core/runtime/session.h"
#include "tests/support/support.h"

using namespace quantscope;
using namespace quantscope::test;

class PitfallsTest : public QObject {
    Q_OBJECT

    Folder m_folder;
    Random m_random;

    /// The export's SQNR in stock ONNX Runtime, after checking that the report says the same.
    double exported(const Model& model, const Dataset& data, const Settings& settings, Model* file = nullptr) {
        Study study(model, data, data);
        const Candidate candidate = study.quantize({settings}, nativeTarget());
        study.save(candidate.model, Style::Qdq, m_folder / "out.onnx");
        const Model loaded = loadModel(m_folder / "out.onnx");
        if (file != nullptr) *file = loaded;
        const double stock = stockSqnr(model, loaded, data);
        return std::abs(stock - study.analyse(candidate, nativeTarget()).outputs[0].error.sqnrDb()) < 0.5 ? stock : 0;
    }

private slots:
    void initializersListedAsInputsAreWeights() {
        const Model model = parseModel(R"(<ir_version: 3, opset_import: ["" : 7]>
            g (float[4, 2] x, float[2, 2] w) => (float[4, 2] y) <float[2, 2] w = {0.3, -1.1, 0.7, 0.2}> { y = MatMul(x, w) })");
        QCOMPARE(model.graph.inputs.size(), 1);
        Model file;
        VERIFY_ABOVE(exported(model, randomData(model, 8), {}, &file), 30);
        QCOMPARE(file.graph.constants.at("w_s").size(), 2);
    }

    // Its fusion of a MatMul and an Add names constants so, whether or not the names are taken.
    void aModelThatOnnxRuntimeOptimisedLoadsAgain() {
        const Model model = modelOf(
            "(float[24, 8] x) => (float[] y) { r = Reshape(x, gemm_input_shape) a = MatMul(r, w) y = Add(a, b) }",
            {{"gemm_input_shape", integers(DataType::Int64, {3}, {2, 6, 16})},
             {"w", m_random.normal({16, 8})},
             {"b", m_random.normal({8})}});
        Study study(model, randomData(model, 8));
        const Candidate candidate = study.quantize({}, nativeTarget());
        VERIFY_ABOVE(study.analyse(candidate, nativeTarget()).outputs[0].error.sqnrDb(), 30);
        for (const char* name : {"gemm_input_shape", "gemm_output_shape"})
            QVERIFY2(!candidate.model.graph.constants.contains(name), name);
    }

    void aModelWithFusedReshapesLoadsAgain() {
        const Model model = modelOf(R"((float[4, 6] x) => (float[] y) { [r] a = Reshape(x, s) b = Reshape(a, t)
            c = MatMul(b, w) y = Reshape(c, r_new_shape) })",
                                    {{"s", integers(DataType::Int64, {3}, {2, 2, 6})},
                                     {"t", integers(DataType::Int64, {2}, {3, 8})},
                                     {"r_new_shape", integers(DataType::Int64, {1}, {12})},
                                     {"w", m_random.normal({8, 4})}});
        QCOMPARE(Session(model, Optimisation::Quick).run(randomData(model, 1).read(0))[0].shape(), Shape{12});
    }

    // As Optimum merges a decoder with and without a cache.
    void branchesMayNameTheirOutputsAsTheIfDoesAndShareWeights() {
        const Model model =
            modelOf(R"((float[4, 32] x) => (float[4, 32] y) { m = ReduceMean <keepdims = 0> (x) c = Greater(m, zero)
            y = If (c) <then_branch = a () => (float[4, 32] y) { y = MatMul(x, w) },
                        else_branch = b () => (float[4, 32] y) { n = Neg(x) y = MatMul(n, w) }> })",
                    {{"w", m_random.normal({32, 32})}, {"zero", Tensor::scalar(0)}});
        Model file;
        VERIFY_ABOVE(exported(model, randomData(model, 16), {}, &file), 30);
        size_t copies = 0;
        forEachGraph(file.graph, [&](Graph& graph) {
            copies +=
                std::ranges::count(graph.constants, 32 * 32, [](const auto& entry) { return entry.second.size(); });
        });
        QCOMPARE(copies, 1);
    }

    void onnxRuntimesOwnNormalisationsAreExported() {
        for (const std::string op : {"SimplifiedLayerNormalization", "LayerNormalization"}) {
            const Model model = modelOf("(float[4, 32] x) => (float[4, 8] y) { h = " + op + "(x, g) y = MatMul(h, w) }",
                                        {{"g", m_random.normal({32})}, {"w", m_random.normal({32, 8})}}, 12);
            Model file;
            VERIFY_ABOVE(exported(model, randomData(model, 16), {}, &file), 30);
            QCOMPARE(file.opsets.size(), 1);
        }
    }

    void weightsThatStayFloatAreNamed() {
        const Model model =
            modelOf("(float[3, 1, 8] x) => (float[] y) { h = RNN <hidden_size = 8> (x, u, u) y = MatMul(h, w) }",
                    {{"u", m_random.normal({1, 8, 8})}, {"w", m_random.normal({8, 8})}});
        const Candidate candidate = Study(model, {}).quantize({{{"activations", "float"}}}, nativeTarget());
        VERIFY_CONTAINS(QString::fromStdString(candidate.notes.at(0)), "The weights of RNN nodes stay float");
    }

    void randomNumbersAreTheSameInBothModels() {
        const Model model = modelOf(R"((float[64, 64] x) => (float[] y, float[] n, float[] u, float[] other) {
            n = RandomNormalLike <mean = 3.0, scale = 2.0> (x) other = RandomNormalLike <mean = 3.0, scale = 2.0> (x)
            u = RandomUniform <shape = [64, 64], low = -1.0, high = 5.0> () h = Sum(x, n, u) y = MatMul(h, w) })",
                                    {{"w", m_random.normal({64, 8})}});
        const Dataset data = randomData(model, 8);
        Study study(model, data);
        const Candidate candidate = study.quantize({}, nativeTarget());
        study.save(candidate.model, Style::Qdq, m_folder / "out.onnx");
        QCOMPARE(countOf(loadModel(m_folder / "out.onnx"), "RandomNormalLike"), 2);
        const Report report = study.analyse(candidate, nativeTarget());
        VERIFY_ABOVE(report.outputs[0].error.sqnrDb(), 30);
        VERIFY_CONTAINS(QString::fromStdString(toText(report)), "random numbers");

        const std::vector<Tensor> drawn = Session(model, Optimisation::Quick).run(data.read(0));
        QVERIFY(drawn[1] != drawn[3]);
        for (const auto& [output, mean, variance] : {std::tuple{1, 3.0, 4.0}, {2, 2.0, 3.0}}) {
            double sum = 0;
            double squares = 0;
            for (const float value : drawn[output].values<const float>()) sum += value, squares += value * value;
            VERIFY_NEAR(sum / 4096, mean, 0.1);
            VERIFY_NEAR(squares / 4096 - std::pow(sum / 4096, 2), variance, 0.3);
        }
    }

    // Folding the batch norm moves the last bit, and the sine of so large a number then changes wholly.
    void anUnstableModelIsNotRefused() {
        const Model model = modelOf(
            "(float[1, 4, 8, 8] x) => (float[] y) { a = Conv(x, w) b = BatchNormalization(a, g, g, g, g) "
            "c = Mul(b, b) d = Mul(c, large) y = Sin(d) }",
            {{"w", m_random.normal({4, 4, 3, 3})},
             {"g", m_random.normal({4}, 0.1F, 1)},
             {"large", Tensor::scalar(1e7F)}});
        Study study(model, randomData(model, 8));
        const Report report = study.analyse(study.quantize({}, nativeTarget()), nativeTarget());
        VERIFY_CONTAINS(QString::fromStdString(toText(report)), "The output 'y' is unstable");
    }

    void aReluSurvivesEveryKindOfQuantizer() {
        const Model model = modelOf("(float[8, 32] x) => (float[] y) { a = MatMul(x, u) r = Relu(a) y = MatMul(r, w) }",
                                    {{"u", m_random.normal({32, 32})}, {"w", m_random.normal({32, 8})}});
        for (const char* format : {"int8", "int16", "fp8-e4m3", "mxfp4", "nvfp4"}) // without the Relu it would be 0 dB
            VERIFY_ABOVE(exported(model, randomData(model, 4), {{"activations", format}, {"symmetric", "true"}}), 10);
    }

    void halfPrecisionActivationsMayBeHugeOrTiny() {
        const Model model = modelOf("(float16[64, 4] x) => (float16[] y) { y = MatMul(x, w) }",
                                    {{"w", floats({4, 1}, {0.4F, 0.3F, 0.2F, 0.1F}).convertedTo(DataType::Float16)}});
        for (const auto& [deviation, mean] : {std::pair{300.0F, 54800.0F}, {1e-6F, 6e-6F}}) {
            const Tensor x = m_random.normal({64, 4}, deviation, mean).convertedTo(DataType::Float16);
            VERIFY_ABOVE(exported(model, datasetOf({{x}}), {}), 30);
        }
    }

    void aZeroFilterHasAUsableScale() {
        const Tensor weights = m_random.normal({2, 3, 1, 1});
        std::ranges::fill(weights.values<float>().first(3), 0);
        for (const DataType type : {DataType::Float32, DataType::Float16}) {
            const std::string name = type == DataType::Float32 ? "float" : "float16";
            const Model model =
                modelOf("(" + name + "[1, 3, 4, 4] x) => (" + name + "[] y) { y = Conv(x, w, b) }",
                        {{"w", weights.convertedTo(type)}, {"b", floats({2}, {5, 0}).convertedTo(type)}});
            Model file;
            VERIFY_ABOVE(exported(model, randomData(model, 16), {}, &file), 30);
            for (const auto& [key, scales] : file.graph.constants) {
                if (key.ends_with("_s"))
                    QVERIFY(std::ranges::all_of(scales.toVector<float>(),
                                                [](float scale) { return std::isnormal(scale) && scale > 0; }));
            }
        }
    }

    void aScaleMayBeAVectorOfOne() {
        const Model model = smallCnn();
        Study study(model, randomData(model, 8));
        Candidate candidate = study.quantize({{{"granularity", "tensor"}, {"tune", "none"}}}, nativeTarget());
        const std::string expected = toCsv(study.analyse(candidate, nativeTarget()));
        for (auto& [name, constant] : candidate.model.graph.constants) {
            if (constant.shape().empty()) constant = constant.reshaped({1});
        }
        QCOMPARE(toCsv(study.analyse(candidate, nativeTarget())), expected);
    }

    void anInputMayBeAnOutputToo() {
        const Model model = modelOf("(float[4, 8] x) => (float[4, 8] y, float[4, 8] x) { y = MatMul(x, w) }",
                                    {{"w", m_random.normal({8, 8})}});
        const Sample sample{m_random.normal({4, 8})};
        QVERIFY(runStock(model, sample)[1].values<float>().data() != sample[0].values<float>().data());
        VERIFY_ABOVE(exported(model, randomData(model, 8), {}), 30);
    }

    void aSixteenBitTwinIsMatched() {
        const Model model = smallCnn();
        Study study(model, randomData(model, 8));
        Model twin = study.quantize({{{"activations", "int16"}}}, nativeTarget()).model;
        twin.metadata.clear();
        for (Node& node : twin.graph.nodes) node.name = "other_" + node.outputs[0];
        const Report report = study.analyse(twin, nativeTarget());
        QVERIFY(report.unmatched.empty());
        VERIFY_ABOVE(layerNamed(report, "second").activity.local.sqnrDb(), 35);
    }

    // ONNX Runtime moves the quantizers ahead of the Transpose and the Reshape.
    void sixteenBitCodesAreMeasuredWhereverTheyMove() {
        Random random;
        const Model model = modelOf(
            "(float[2, 8, 16] x) => (float[] y) { s = Tanh(x) t = Transpose <perm = [0, 2, 1]> "
            "(s) [scores] p = MatMul(x, t) e = Erf(p) r = Reshape(e, rows) [last] y = Gemm(r, w) }",
            {{"rows", integers(DataType::Int64, {2}, {16, 8})}, {"w", random.normal({8, 4})}});
        Study study(model, randomData(model, 8));
        const Candidate wide = study.quantize({{{"activations", "int16"}, {"tune", "none"}}}, nativeTarget());
        const Report report = study.analyse(wide, nativeTarget());
        VERIFY_NEAR(report.outputs[0].error.sqnrDb(), stockSqnr(model, wide.model, wide.evaluation), 0.01);
        VERIFY_NEAR(layerNamed(report, "scores").activity.local.sqnrDb(),
                    layerNamed(report, "scores").activity.cumulative.sqnrDb(), 0.01);
        VERIFY_NEAR(layerNamed(report, "last").activity.local.sqnrDb(), report.outputs[0].error.sqnrDb(), 1);
    }
};

QTEST_GUILESS_MAIN(PitfallsTest)
#include "pitfalls_test.moc"
