// Real models, which lie outside the project.

#include "app/input/request.h"
#include "core/model/onnx_file.h"
#include "tests/support/support.h"

using namespace quantscope;
using namespace quantscope::test;

namespace {

Request corpusRequest(const std::string& model, const std::string& data, const ImageOptions& images, size_t samples) {
    return {sharedFile("corpus/models/" + model + ".onnx"),
            {.data = sharedFile("corpus/" + data), .samples = samples, .images = images}};
}

} // namespace

class CorpusTest : public QObject {
    Q_OBJECT

    Folder m_folder;

private slots:
    void initTestCase() {
        if (!std::filesystem::exists(sharedFile("corpus"))) QSKIP("../shared/corpus is not here");
    }

    void exportsScoreAsReported_data() {
        QTest::addColumn<Request>("request");
        const auto photos = [](const char* model, const ImageOptions& images) {
            QTest::newRow(model) << corpusRequest(model, "imagenet", images, 8);
        };
        const auto arrays = [](const char* model, const std::string& file, size_t samples) {
            QTest::newRow(model) << corpusRequest(model, "inputs/" + file + ".npz", {}, samples);
        };
        photos("squeezenet_fp32", {"caffe"});
        photos("squeezenet_fp16", {"caffe"});
        photos("mobilenet_v1_025_128", {.preset = "signed", .resize = "crop"});
        photos("ultraface_rfb320", {.mean = {127}, .deviation = {128}});
        photos("yunet", {.preset = "raw", .bgr = true});
        photos("yolox_nano", {"yolox"});
        photos("selfie_segmentation", {"unit"});
        arrays("mnist", "mnist", 64);
        arrays("ppocr_cls", "text_lines", 16);
        arrays("vittrack", "vittrack", 8);
        arrays("silero_vad", "silero_vad", 64);
        arrays("magika", "magika", 16);
        arrays("minifasnet", "face_crops", 16);
        arrays("meshnet_3d", "brain_t1", 1);
    }

    void exportsScoreAsReported() {
        QFETCH(Request, request);
        request.data.evaluation = request.data.data;
        Study study = openStudy(request);
        const Analysis analysis = analyse(study, request, {});
        study.save(analysis.quantized, Style::Qdq, m_folder / "export.onnx");
        QVERIFY(analysis.report.unmatched.empty());
        QCOMPARE(analysis.report.riskyPairs(), 0);
        const double stock =
            stockSqnr(study.model(), loadModel(m_folder / "export.onnx"), openData(request.data, study.model()));
        VERIFY_NEAR(analysis.report.outputs[0].error.sqnrDb(), stock, 0.5);
    }

    void aFileThatOnnxRuntimeCannotRunIsStillAnalysed() {
        Request request = corpusRequest("yunet", "imagenet", {.preset = "raw", .bgr = true}, 2);
        request.against = sharedFile("corpus/models/yunet_int8_blocked.onnx");
        Study study = openStudy(request);
        const Report report = analyse(study, request, {}).report;
        VERIFY_CONTAINS(report.notes.at(0).c_str(), "26 DequantizeLinear nodes");
        VERIFY_ABOVE(report.outputs[0].error.sqnrDb(), 25);
    }

    void theMiscalibratedModelsFirstFindingIsItsInputScale() {
        const Request request = corpusRequest("mobilenet_v2_int8_qdq_miscalibrated", "imagenet", {"imagenet"}, 4);
        Study study = openStudy(request);
        VERIFY_CONTAINS(analyse(study, request, {}).report.findings.at(0).message.c_str(), "levels: the scale 1.077");
    }

    void mobileNetV2EqualsOnnxRuntimeOnAvx2() {
        const Path valgrind = valgrindProgram();
        if (valgrind.empty()) QSKIP("valgrind is not installed, or cannot run this build");
        const Request request = corpusRequest("mobilenet_v2_int8_qoperator", "imagenet", {"imagenet"}, 1);
        const Path data =
            m_folder.save("photo.npz", {{"input", openData(request.data, loadModel(request.model)).read(0)[0]}});
        QCOMPARE(runProgram(valgrind, {"--tool=none", "-q", Path(BINARY_FOLDER) / "stock_runtime", request.model, data,
                                       m_folder / "stock.npz"})
                     .status,
                 0);
        const auto ours = [&](const char* target) {
            run({"infer", request.model, "--data", data, "--target", target, "-o", m_folder / "ours.npz"});
            return readArrays(m_folder / "ours.npz").at("output").toVector<float>();
        };
        const std::vector<float> expected = readArrays(m_folder / "stock.npz").at("output").toVector<float>();
        QVERIFY(ours("ort-avx2") == expected);
        QVERIFY(ours("onnx") != expected);
    }

    void mobileNetV2EqualsOnnxRuntimeAsItRunsHere() {
        const Request request = corpusRequest("mobilenet_v2_int8_qoperator", "imagenet", {"imagenet"}, 1);
        const Model model = loadModel(request.model);
        const Sample photo = openData(request.data, model).read(0);
        const Path data = m_folder.save("photo.npz", {{"input", photo[0]}});
        for (const char* device : devicesHere()) {
            const Outcome outcome =
                run({"infer", request.model, "--data", data, "--target", std::string(nativeTarget().name), "--device",
                     device, "-o", m_folder / "ours.npz"});
            QCOMPARE(outcome.status, 0);
            QVERIFY2(readArrays(m_folder / "ours.npz").at("output").toVector<float>() ==
                         runStock(model, photo)[0].toVector<float>(),
                     device);
        }
    }
};

QTEST_GUILESS_MAIN(CorpusTest)
#include "corpus_test.moc"
