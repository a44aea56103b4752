// Low-bit exports, judged by what stock ONNX Runtime makes of them.

#include "core/analysis/survey.h"
#include "core/kernels/blocks.h"
#include "core/model/onnx_file.h"
#include "core/model/rounding.h"
#include "core/runtime/session.h"
#include "tests/support/support.h"

using namespace quantscope;
using namespace quantscope::test;

namespace {

/// An embedding, a layer with a ragged last block, and a head that is tied to the embedding.
Model languageModel() {
    Random random;
    return modelOf(R"((int64[1, 6] tokens) => (float[1, 6, 300] y) {
        [embed] e = Gather(table, tokens) [up] a = MatMul(e, u) r = Relu(a) [down] b = MatMul(r, d) t = Transpose(table) [head] y = MatMul(b, t) })",
                   {{"table", random.normal({300, 64})},
                    {"u", random.normal({64, 80}, 0.1F)},
                    {"d", random.normal({80, 64}, 0.1F)}});
}

Dataset tokens() {
    return datasetOf({{integers(DataType::Int64, {1, 6}, {0, 299, 7, 100, 31, 8})},
                      {integers(DataType::Int64, {1, 6}, {5, 6, 200, 1, 2, 3})}});
}

Dataset dataFor(const Model& model) {
    return model.graph.inputs[0].type == DataType::Int64 ? tokens() : randomData(model, 8);
}

} // namespace

class FormatsTest : public QObject {
    Q_OBJECT

    Folder m_folder;

    /// Exports, reads the file back, and measures that.
    Report exportAndMeasure(Study& study, const Settings& settings, Model* file = nullptr) const {
        study.save(study.quantize({settings}, nativeTarget()).model, Style::Qdq, m_folder / "out.onnx");
        Model loaded = loadModel(m_folder / "out.onnx");
        if (file != nullptr) *file = loaded;
        loaded.metadata.clear(); // as if another tool had made it
        return study.analyse(loaded, nativeTarget());
    }

private slots:
    void weightsAreAsSurveyedAndRunAsReported() {
        for (const Model& model : {smallCnn(), languageModel()}) {
            Study study(model, dataFor(model));
            const Report survey = study.survey({});
            for (size_t i = 0; i < blockFormats.size(); ++i) {
                Model file;
                const Report report = exportAndMeasure(
                    study, {{"weights", std::string(blockFormats[i].name)}, {"activations", "float"}, {"tune", "none"}},
                    &file);
                VERIFY_NEAR(report.outputs[0].error.sqnrDb(), stockSqnr(model, file, dataFor(model)), 0.01);
                VERIFY_ABOVE(report.outputs[0].error.sqnrDb(), 10);
                for (const LayerComparison& layer : survey.layers)
                    VERIFY_NEAR(layerNamed(report, layer.name).weights.sqnrDb(), layer.formats[i].error.sqnrDb(), 0.01);
                QVERIFY2(!QTest::currentTestFailed(), blockFormats[i].name.data());
            }
        }
    }

    void filesAreAsSmallAsTheirFormat() {
        const Model model = modelOf("(float[1, 512] x) => (float[1, 256] y) { y = MatMul(x, w) }",
                                    {{"w", Random().normal({512, 256})}});
        Study study(model, {});
        const std::vector<FormatFigures> formats = study.survey({}).formatTotals();
        QCOMPARE(formats[static_cast<size_t>(WeightFormat::Mxfp4)].bitsPerWeight, 4.25);
        for (size_t i = 0; i < blockFormats.size(); ++i) {
            const Report report =
                exportAndMeasure(study, {{"weights", std::string(blockFormats[i].name)}, {"activations", "float"}});
            VERIFY_NEAR(static_cast<double>(report.quantizedBytes), formats[i].bitsPerWeight * 512 * 256 / 8, 2500);
        }
    }

    void aTiedTableIsStoredOnce() {
        Study study(languageModel(), tokens());
        for (const char* format : {"int8", "int4", "nf4", "mxfp4"}) {
            const Arrays constants = study.quantize({{{"weights", format}}}, nativeTarget()).model.graph.constants;
            QCOMPARE(std::ranges::count_if(
                         constants, [](const auto& constant) { return constant.second.byteSize() >= 300 * 64 / 2; }),
                     1);
        }
        VERIFY_ABOVE(exportAndMeasure(study, {}).outputs[0].error.sqnrDb(), 28);
    }

    void weightsStayCodesInsideOnnxRuntime() {
        Random random;
        const Tensor table = random.normal({300, 64});
        for (const bool isTied : {true, false}) {
            const Model model = modelOf(
                R"((int64[1, 6] input_ids) => (float[1, 6, 300] logits) {
                [embed] e = Gather(table, input_ids) [up] a = MatMul(e, u) b = Add(a, bias) [down] c = MatMul(b, d)
                t = Transpose(words) [head] logits = MatMul(c, t) })",
                {{"table", table},
                 {"words", isTied ? table : random.normal({300, 64})},
                 {"u", random.normal({64, 80})},
                 {"bias", random.normal({80})},
                 {"d", random.normal({80, 64})}});
            Study study(model, tokens());
            for (Settings settings : {Settings(),
                                      {{"activations", "dynamic"}},
                                      {{"weights", "int4"}},
                                      {{"weights", "int4"}, {"activations", "dynamic"}},
                                      {{"block-size", "32"}, {"activations", "dynamic"}},
                                      {{"weights", "uint8"}, {"block-size", "32"}, {"activations", "dynamic"}}}) {
                settings["tune"] = "none";
                Model file;
                const Report report = exportAndMeasure(study, settings, &file);
                VERIFY_NEAR(report.outputs[0].error.sqnrDb(), stockSqnr(model, file, tokens()), 0.05);
                VERIFY_ABOVE(report.outputs[0].error.sqnrDb(), settings["weights"] == "int4" ? 15 : 32);
                VERIFY_ABOVE(layerNamed(report, "embed").weights.sqnrDb(), 38);
                VERIFY_ABOVE(Study(file, tokens()).analyse(file, nativeTarget()).outputs[0].error.sqnrDb(), 32);
                const Model loaded = optimised(file, Optimisation::Fuse);
                for (const auto& [name, tensor] : loaded.graph.constants)
                    QVERIFY2(tensor.type() != DataType::Float32 || tensor.size() < 64 * 80, name.c_str());
                for (const Node& node : loaded.graph.nodes)
                    QVERIFY2(node.op != "DequantizeLinear" || !loaded.graph.constants.contains(node.input(0)),
                             node.name.c_str());
            }
        }
    }

    void aLanguageModelsHeadKeepsEightBits() {
        Random random;
        const Model model = modelOf(
            R"((int64[1, 6] input_ids) => (float[1, 6, 300] logits) {
            [embed] e = Gather(table, input_ids) [inner] a = MatMul(e, u) t = Transpose(table)
            [head] b = MatMul(a, t) logits = Add(bias, b) })",
            {{"table", random.normal({300, 64})}, {"u", random.normal({64, 64})}, {"bias", random.normal({300})}});
        Study study(model, tokens());
        const auto eightBitLayers = [&](const Recipe& recipe) {
            const Report report = study.analyse(study.quantize(recipe, nativeTarget()).model, nativeTarget());
            return std::ranges::count_if(
                report.layers, [](const LayerComparison& layer) { return sqnrOf(layer.weights).value_or(0) > 35; });
        };
        QCOMPARE(eightBitLayers({{{"weights", "int4"}}}), 2);
        QCOMPARE(eightBitLayers({{{"weights", "nf4"}, {"block-size", "32"}}}), 2);
        QCOMPARE(eightBitLayers({{{"weights", "int4"}}, {{"head", {{"weights", "int4"}}}}}), 0);
    }

    void everyFormReadsBackTheSame() {
        Random random;
        const Model model =
            modelOf("(float[4, 64] x) => (float[4, 32] y) { a = MatMul(x, u) y = Gemm <transB = 1> (a, v, b) }",
                    {{"u", random.normal({64, 96})}, {"v", random.normal({32, 96})}, {"b", random.normal({32})}});
        Study study(model, dataFor(model));
        for (const auto& [weights, activations, forms] :
             std::vector<std::tuple<std::string, std::string, std::vector<std::string>>>{
                 {"int4", "float", {"standard", "tensorrt"}},
                 {"uint4", "float", {"standard"}},
                 {"fp8-e4m3", "fp8-e4m3", {"standard", "tensorrt"}},
                 {"fp8-e5m2", "fp8-e5m2", {"standard"}},
                 {"mxfp8", "mxfp8", {"standard", "tensorrt"}},
                 {"mxfp4", "float", {"standard"}},
                 {"nvfp4", "nvfp4", {"standard", "tensorrt"}}}) {
            const Report runtime = exportAndMeasure(study, {{"weights", weights}, {"activations", activations}});
            for (const std::string& form : forms) {
                Model file;
                const Report report = exportAndMeasure(
                    study, {{"weights", weights}, {"activations", activations}, {"form", form}}, &file);
                VERIFY_NEAR(report.outputs[0].error.sqnrDb(), runtime.outputs[0].error.sqnrDb(), 0.1);
                VERIFY_NEAR(report.layers.at(1).activity.local.sqnrDb(), runtime.layers.at(1).activity.local.sqnrDb(),
                            0.1);
                QCOMPARE(std::ranges::count(file.graph.constants, blockFormatNamed(weights)->element.type,
                                            [](const auto& constant) {
                                                return constant.second.size() > 1000 ? constant.second.type()
                                                                                     : DataType::Undefined;
                                            }),
                         2);
                QVERIFY2(!QTest::currentTestFailed(), (weights + " " + form).c_str());
            }
        }
    }

    void roundedActivationsEqualOurQuantizer() {
        const Tensor x = Random().normal({5, 70}, 3);
        x.values<float>()[0] = 14; // 448 times a power of two, where a logarithm is at its least reliable
        for (const char* name : {"mxfp8", "mxfp4", "nvfp4"}) {
            for (const E8m0Rule rule : {E8m0Rule::Ceiling, E8m0Rule::Ocp}) {
                const BlockSpec spec{.format = blockFormatNamed(name), .rule = rule};
                const BlockTensor expected = quantizeBlocks(x, spec);
                Model model{.graph = {.inputs = {{"x", DataType::Float32}}}, .opsets = {{"", 21}}};
                NameSource names;
                GraphBuilder builder(model.graph, names);
                model.graph.outputs = {{addRounding(builder, "x", spec, expected.tensorScale, ReducedAxis::Last)}};
                QVERIFY2(runStock(model, {x})[0].toVector<float>() == dequantizeBlocks(expected).toVector<float>(),
                         name);
            }
        }
    }

    void activationFormatsShowInLocalError() {
        for (const Model& model : {smallCnn(), languageModel()}) {
            Study study(model, dataFor(model));
            for (const auto& [format, least, most] : {std::tuple{"int16", 70, 110},
                                                      {"dynamic", 35, 55},
                                                      {"uint8", 35, 55},
                                                      {"fp8-e4m3", 26, 38},
                                                      {"mxfp8", 26, 38},
                                                      {"mxfp4", 13, 24},
                                                      {"nvfp4", 15, 26}}) {
                Model file;
                const Report report = exportAndMeasure(study, {{"weights", "float"}, {"activations", format}}, &file);
                VERIFY_NEAR(report.outputs[0].error.sqnrDb(), stockSqnr(model, file, dataFor(model)), 0.3);
                for (const LayerComparison& layer : report.layers) {
                    if (layer.op != "Gather")
                        VERIFY_NEAR(layer.activity.local.sqnrDb(), (least + most) / 2.0, (most - least) / 2.0);
                }
                QVERIFY2(!QTest::currentTestFailed(), format);
            }
        }
    }

    void oneLayerCanHaveItsOwnFormat() {
        Study study(smallCnn(), dataFor(smallCnn()));
        const Candidate mix = study.quantize(
            {{}, {{"second", {{"weights", "nf4"}}}, {"classifier", {{"weights", "int4"}}}}}, nativeTarget());
        const Report report = study.analyse(mix, nativeTarget());
        QVERIFY(layerNamed(report, "first").runsInIntegers);
        VERIFY_NEAR(layerNamed(report, "second").weights.sqnrDb(), 21, 2);
        QCOMPARE(countOf(mix.model, "MatMulNBits"), 1);
        VERIFY_NEAR(report.outputs[0].error.sqnrDb(), stockSqnr(smallCnn(), mix.model, dataFor(smallCnn())), 0.05);
    }

    void halfPrecisionWeightsWork() {
        for (const DataType type : {DataType::Float16, DataType::BFloat16}) {
            const std::string name = describe(type);
            const Model model = modelOf("(" + name + "[1, 256] x) => (" + name + "[1, 256] y) { y = MatMul(x, w) }",
                                        {{"w", Random().normal({256, 256}).convertedTo(type)}});
            Study study(model, randomData(model, 2));
            VERIFY_NEAR(exportAndMeasure(study, {{"weights", "int4"}}).outputs[0].error.sqnrDb(), 20, 2);
        }
    }

    void theOcpRuleClipsAndTheSurveyCountsIt() {
        std::vector<float> weights(64, 0);
        std::ranges::copy(std::array{500.0F, 1e-6F}, weights.begin());
        Study study(
            modelOf("(float[1, 64] x) => (float[] y) { [only] y = MatMul(x, w) }", {{"w", floats({64, 1}, weights)}}),
            {});
        for (const auto& [rule, code, clipped] : {std::tuple{"ceil", 128, 0}, {"ocp", 127, 1}}) {
            const Recipe recipe{{{"e8m0", rule}}};
            const LayerComparison layer = study.survey(recipe).layers.at(0);
            const FormatFigures& figures = layer.formats[static_cast<size_t>(WeightFormat::Mxfp8)];
            QCOMPARE(std::pair(figures.clipped, figures.flushed), (std::pair<uint64_t, uint64_t>(clipped, 1)));
            QCOMPARE(layer.weightBlocks.reference.e8m0Counts(), (std::map<int, uint64_t>{{0, 1}, {code, 1}}));
            const InspectedBlock block =
                inspectBlock(study.reference(), layer, surveyedSpec(*blockFormatNamed("mxfp8"), recipe), 0, 0);
            QCOMPARE(block.scaleCode, code);
            QCOMPARE(block.decoded[0], clipped > 0 ? 448.0F : 512.0F);
        }
    }

    void refusesWhatCouldNotRun() {
        Study study(languageModel(), {});
        const auto failure = [&](const Settings& settings) {
            return failureOf([&] { study.quantize({settings}, nativeTarget()); });
        };
        VERIFY_CONTAINS(failure({{"weights", "uint4"}, {"block-size", "512"}}), "and not of 512");
        VERIFY_CONTAINS(failure({{"weights", "nf4"}, {"form", "standard"}}), "ONNX has no type");
        VERIFY_CONTAINS(failure({{"weights", "int4"}, {"form", "tensorrt"}}), "'down' reduces over 80");
        study.model().graph.constants.at("u").values<float>()[9] = HUGE_VALF;
        VERIFY_CONTAINS(failureOf([&] { Study(study.model(), {}).quantize({{{"weights", "mxfp4"}}}, nativeTarget()); }),
                        "'u' of the layer 'up' holds 1 NaN or infinite");
    }
};

QTEST_GUILESS_MAIN(FormatsTest)
#include "formats_test.moc"
