#include "core/base/files.h"
#include "core/model/onnx_file.h"
#include "core/runtime/normalise.h"
#include "tests/support/support.h"

using namespace quantscope;
using namespace quantscope::test;

namespace {

Arrays batchNorm(Random& random, int64_t channels) {
    return {{"gain", random.normal({channels})},
            {"shift", random.normal({channels})},
            {"mean", random.normal({channels})},
            {"variance", random.normal({channels}, 0.1F, 1)}};
}

/// A model whose "w" is four floats in another file. ONNX's text syntax names external data in brackets.
std::string withExternalData(const std::string& location, uint64_t offset) {
    return R"(<ir_version: 8, opset_import: ["" : 13]> g (float[4] x) => (float[4] y) <float[4] w = ["location": ")" +
           location + R"(", "offset": ")" + std::to_string(offset) + R"("]> { y = Add(x, w) })";
}

} // namespace

class ModelTest : public QObject {
    Q_OBJECT

    Folder m_folder;

private slots:
    void savesAndLoadsTheSameModel() {
        const Model model = smallCnn();
        const Path file = m_folder.save("cnn.onnx", model);
        QCOMPARE(savedSize(model), std::filesystem::file_size(file));
        const Model loaded = loadModel(file);
        QCOMPARE(loaded.graph.inputs[0].shape, (Shape{-1, 3, 8, 8}));
        VERIFY_ABOVE(stockSqnr(model, loaded, randomData(model, 2)), 200);
        QCOMPARE(File::open(m_folder.save("again.onnx", loaded)).readAll(), File::open(file).readAll());
    }

    void aLargeModelSavesItsWeightsBesideIt() {
        const Folder folder;
        saveModel(smallCnn(), folder / "large.onnx", 1000);
        QCOMPARE(folder.list(), (QStringList{"large.onnx", "large.onnx.data"}));
        VERIFY_ABOVE(stockSqnr(smallCnn(), loadModel(folder / "large.onnx"), randomData(smallCnn(), 1)), 200);
    }

    void refusesFilesThatAreNotModels() {
        const std::string whole = File::open(m_folder.save("whole.onnx", smallCnn())).readAll();
        const auto failure = [&](const std::string& contents) {
            return failureOf([&] { loadModel(m_folder.write("bad.onnx", contents)); });
        };
        VERIFY_CONTAINS(failure(""), "bad.onnx: expected an ONNX model, found an empty file");
        VERIFY_CONTAINS(failure("version https://git-lfs.github.com/spec/v1\n"), "Git LFS");
        for (size_t length = 1; length < whole.size(); length += 97)
            VERIFY_CONTAINS(failure(whole.substr(0, length)), "truncated");
        VERIFY_CONTAINS(failureOf([&] { loadModel(m_folder / "absent.onnx"); }),
                        "absent.onnx: cannot open it: No such file");
    }

    void ordersAndNamesNodes() {
        const Model model =
            modelOf("(float[1] x) => (float[1] y) { [twice] y = Neg(b) [twice] b = Abs(a) a = Relu(x) }");
        std::vector<std::string> names;
        for (const Node& node : model.graph.nodes) names.push_back(node.name);
        QCOMPARE(names, (std::vector<std::string>{"a", "twice", "twice_2"}));
        VERIFY_CONTAINS(failureOf([] { modelOf("(float[1] x) => (float[1] y) { a = Add(x, y) y = Neg(a) }"); }),
                        "cycle");
    }

    void mapsExternalDataOnlyFromItsFolder() {
        constexpr uint64_t farOffset = (uint64_t{1} << 32) + 2;
        const std::vector<float> weights{1, 2, 3, 4};
        replaceFile(m_folder / "sparse.bin",
                    [&](const File& file) { file.write(farOffset, std::as_bytes(std::span(weights))); });
        const Path before = std::filesystem::current_path();
        std::filesystem::current_path(m_folder / "");
        QCOMPARE(parseModel(withExternalData("sparse.bin", farOffset)).graph.constants.at("w").toVector<float>(),
                 weights);
        VERIFY_CONTAINS(failureOf([&] { parseModel(withExternalData("sparse.bin", farOffset + 4)); }),
                        "expected 16 bytes at offset");
        VERIFY_CONTAINS(failureOf([] { parseModel(withExternalData("inner/../../sparse.bin", 0)); }),
                        "outside the model's folder");
        VERIFY_CONTAINS(failureOf([] { parseModel(withExternalData("absent.bin", 0)); }), "absent.bin: cannot open it");
        std::filesystem::current_path(before);
    }

    void upgradesAndFoldsWithoutChangingOutputs() {
        Random random;
        Arrays constants = batchNorm(random, 4);
        constants.insert({{"flat", random.normal({72})},
                          {"bias", random.normal({1, 4, 1, 1})},
                          {"shape", integers(DataType::Int64, {4}, {4, 2, 3, 3})}});
        const Model model = modelOf(R"((float[1, 2, 6, 6] x) => (float[1, 4, 4, 4] y) {
            w = Reshape(flat, shape)
            a = Conv(x, w)
            b = Add(a, bias)
            c = BatchNormalization(b, gain, shift, mean, variance)
            d = Dropout(c)
            y = Clip <min = 0.0, max = 6.0> (d) })",
                                    constants, 9);
        const Model folded = normalised(model);
        QCOMPARE(folded.opset(), 13);
        QCOMPARE(folded.graph.nodes.size(), 2);
        VERIFY_ABOVE(stockSqnr(model, folded, randomData(model, 2)), 100);
    }

    void oldResizingKeepsItsRules() {
        for (const std::string mode : {"linear", "nearest"}) {
            const Model model =
                modelOf("(float[1, 1, 3, 3] x) => (float[] y) { y = Upsample <mode = \"" + mode + "\"> (x, scales) }",
                        {{"scales", floats({4}, {1, 1, 2, 2.5})}}, 9);
            VERIFY_ABOVE(stockSqnr(model, normalised(model), randomData(model, 1)), 100);
        }
    }

    void foldsBatchNormIntoOtherProducts() {
        Random random;
        for (const auto& [graph, weights] :
             {std::pair<std::string, Shape>{"(float[1, 2, 3, 3] x) => (float[] y) { a = ConvTranspose(x, w)",
                                            {2, 4, 2, 2}},
              {"(float[3, 5] x) => (float[] y) { a = Gemm <alpha = 0.5, beta = 2.0> (x, w, shift)", {5, 4}}}) {
            Arrays constants = batchNorm(random, 4);
            constants["w"] = random.normal(weights);
            const Model model = modelOf(graph + " y = BatchNormalization(a, gain, shift, mean, variance) }", constants);
            QCOMPARE(normalised(model).graph.nodes.size(), 1);
            VERIFY_ABOVE(stockSqnr(model, normalised(model), randomData(model, 2)), 100);
        }
    }

    void widensHalfPrecisionInside() {
        const Model model = modelOf("(float16[1, 6] x) => (float16[1, 3] y) { y = MatMul(x, w) }",
                                    {{"w", Random().normal({6, 3}).convertedTo(DataType::Float16)}});
        const Model wide = normalised(model);
        QCOMPARE(wide.graph.constants.at("w").type(), DataType::Float32);
        QCOMPARE(wide.graph.outputs[0].type, DataType::Float16);
        VERIFY_ABOVE(stockSqnr(model, wide, randomData(model, 4)), 55);
    }

    void noticesChangedOutputs() {
        const Sample sample = randomData(smallCnn(), 1).read(0);
        QCOMPARE(failureOf([&] { checkUnchanged(smallCnn(), normalised(smallCnn()), sample); }), "");
        VERIFY_CONTAINS(failureOf([&] { checkUnchanged(smallCnn(), smallCnn(2), sample); }), "changed the output 'y'");
    }

    void aFailedWriteKeepsTheOldFile() {
        const Folder folder;
        const Path file = folder.write("kept", "old");
        VERIFY_CONTAINS(
            failureOf([&] { replaceFile(file, [](const File&) { throw InputError("the disk is full"); }); }), "full");
        QCOMPARE(File::open(file).readAll(), "old");
        QCOMPARE(folder.list(), QStringList{"kept"});
    }
};

QTEST_GUILESS_MAIN(ModelTest)
#include "model_test.moc"
