#include <QJsonArray>
#include <QJsonDocument>
#include <QJsonObject>
#include <QXmlStreamReader>

#include "core/base/files.h"
#include "core/model/onnx_file.h"
#include "tests/support/support.h"

using namespace quantscope;
using namespace quantscope::test;

namespace {

using Arguments = std::vector<std::string>;

QByteArray contentsOf(const Path& file) {
    return QByteArray::fromStdString(File::open(file).readAll());
}

QJsonValue jsonOf(const Path& file) {
    return QJsonDocument::fromJson(contentsOf(file)).object();
}

} // namespace

class CommandLineTest : public QObject {
    Q_OBJECT

    Folder m_folder;
    Tensor m_samples = Random().normal({20, 3, 8, 8});
    Path m_model = m_folder.save("float.onnx", smallCnn());
    Path m_data = m_folder.save("data.npz", {{"x", m_samples}});
    Path m_unseen = m_folder.save("unseen.npz", {{"x", Random(2).normal({20, 3, 8, 8}, 1.1F)}});
    Path m_quantized = m_folder / "int8.onnx";
    Path m_json = m_folder / "report.json";

    [[nodiscard]] Outcome validate(const Arguments& more, const Path& quantized = {}) const {
        Arguments arguments{"validate", m_model, quantized.empty() ? m_quantized : quantized, "--data", m_data};
        arguments.insert(arguments.end(), more.begin(), more.end());
        return run(arguments);
    }

private slots:
    void initTestCase() { QCOMPARE(run({"quantize", m_model, "--data", m_data, "-o", m_quantized}).status, 0); }

    void withNoDisplayItPrintsTheSample() {
        const Outcome outcome = run({});
        QCOMPARE(outcome.status, 0);
        VERIFY_CONTAINS(outcome.output, "block1/depthwise/Conv");
        VERIFY_CONTAINS(outcome.output, "Top-1");
        VERIFY_CONTAINS(run({"--version"}).output, QUANTSCOPE_VERSION);
        VERIFY_CONTAINS(run({"selftest"}).output, "ONNX Runtime on this machine");
    }

    void theJsonReportKeepsItsContract() {
        QCOMPARE(run({"analyze", m_model, "--data", m_data, "--json", m_json}).status, 0);
        const QJsonValue report = jsonOf(m_json);
        QCOMPARE(report["schema"], 1);
        QVERIFY(report["findings"].isArray());
        for (const char* key : {"sqnr_db", "cosine", "max_abs_error"})
            QVERIFY2(report["outputs"][0][key].isDouble(), key);
        const QJsonValue layer = report["layers"][0];
        QCOMPARE(layer["name"], "first");
        for (const char* key :
             {"weight_sqnr_db", "local_sqnr_db", "cumulative_sqnr_db", "clipped", "saturated_pairs", "risky_pairs"})
            QVERIFY2(layer[key].isDouble(), key);
        for (const QString prefix : {"", "quantized_", "activation_", "quantized_activation_"}) {
            const QJsonValue amax = layer[prefix + "amax_histogram"];
            QCOMPARE(amax["edges"].toArray().size(), amax["counts"].toArray().size() + 1);
            QVERIFY(!layer[prefix + "e8m0_histogram"].toObject().isEmpty());
        }
    }

    void tunedFiguresComeFromOtherSamples() {
        VERIFY_CONTAINS(run({"analyze", m_model, "--data", m_data}).output, "from 5 samples that were kept out");
        VERIFY_CONTAINS(run({"analyze", m_model, "--data", m_data, "--tune", "none"}).output,
                        "from the samples that calibrated it");
    }

    void withNoDataItAnalysesWeights() {
        QCOMPARE(run({"analyze", m_model, "--json", m_json}).status, 0);
        VERIFY_ABOVE(jsonOf(m_json)["layers"][0]["weight_sqnr_db"].toDouble(), 35);
        QVERIFY(jsonOf(m_json)["layers"][0]["local_sqnr_db"].isNull());
        QCOMPARE(run({"quantize", m_model, "--activations", "float", "-o", m_folder / "weights.onnx"}).status, 0);
    }

    void formatsCoversEveryWeight() {
        const Outcome outcome =
            run({"formats", m_model, "--block-size", "16", "--json", m_json, "--html", m_folder / "formats.html"});
        VERIFY_CONTAINS(outcome.output, "nvfp4");
        const QJsonValue formats = jsonOf(m_json)["layers"][2]["formats"];
        QCOMPARE(formats.toObject().size(), 10);
        QCOMPARE(formats["mxfp8"]["bits_per_weight"], 8.5);
        VERIFY_NEAR(formats["mxfp8"]["sqnr_db"].toDouble(), 31.5, 1);
    }

    void bothStylesScoreInOnnxRuntimeAsReported() {
        for (const char* style : {"qdq", "qoperator"}) {
            const Path file = m_folder / "styled.onnx";
            QCOMPARE(run({"quantize", m_model, "--data", m_data, "--style", style, "-o", file}).status, 0);
            QCOMPARE(countOf(loadModel(file), "QLinearConv"), style == std::string("qdq") ? 0 : 2);
            QCOMPARE(validate({"--json", m_json}, file).status, 0);
            VERIFY_NEAR(jsonOf(m_json)["outputs"][0]["sqnr_db"].toDouble(),
                        stockSqnr(smallCnn(), loadModel(file), datasetOf({{m_samples}})), 0.01);
        }
    }

    void exportsAreRepeatable() {
        QCOMPARE(run({"quantize", m_model, "--data", m_data, "--threads", "5", "-o", m_folder / "again.onnx"}).status,
                 0);
        QCOMPARE(contentsOf(m_folder / "again.onnx"), contentsOf(m_quantized));
    }

    void calibrationsMergeAndAreReused() {
        Arguments merged{"quantize", m_model, "-o", m_folder / "merged.onnx"};
        for (const int64_t half : {0, 1}) {
            const Path data = m_folder.save(
                "half.npz", {{"x", m_samples.part(half * m_samples.byteSize() / 2, DataType::Float32, {10, 3, 8, 8})}});
            merged.insert(merged.end(), {"--load-calibration", m_folder / (std::to_string(half) + ".json")});
            QCOMPARE(run({"analyze", m_model, "--data", data, "--save-calibration", merged.back()}).status, 0);
        }
        QCOMPARE(run(merged).status, 0);
        QCOMPARE(run({"quantize", m_model, "--data", m_data, "--tune", "none", "-o", m_folder / "whole.onnx"}).status,
                 0);
        QCOMPARE(contentsOf(m_folder / "merged.onnx"), contentsOf(m_folder / "whole.onnx"));
        merged[1] = m_folder.save("other.onnx", smallCnn(2));
        VERIFY_CONTAINS(run(merged).errors, "0.json: not a calibration of this model");
    }

    void minMaxCountsValuesOnlyWhereTheyAreNeeded() {
        const auto exported = [&](const Arguments& more) {
            Arguments arguments{"quantize", m_model, "--tune", "none", "-o", m_folder / "ranged.onnx"};
            arguments.insert(arguments.end(), more.begin(), more.end());
            return run(arguments).status == 0 ? contentsOf(m_folder / "ranged.onnx") : QByteArray();
        };
        const Path saved = m_folder / "counted.json";
        const QByteArray counted = exported({"--data", m_data, "--calibration", "minmax", "--save-calibration", saved});
        QVERIFY(!counted.isEmpty());
        QCOMPARE(exported({"--data", m_data, "--calibration", "minmax"}), counted);
        for (const Arguments& method :
             {Arguments{"--calibration", "entropy"}, {"--calibration", "minmax", "--rule", "?*:calibration=entropy"}}) {
            const auto with = [&](Arguments source) {
                source.insert(source.end(), method.begin(), method.end());
                return exported(source);
            };
            QVERIFY(!with({"--data", m_data}).isEmpty());
            QCOMPARE(with({"--data", m_data}), with({"--load-calibration", saved}));
        }
    }

    void eachLimitCanPassAndFail() {
        for (const auto& [limit, loose, tight] :
             {std::tuple{"--min-sqnr", "20", "90"}, {"--min-layer-sqnr", "20", "90"}, {"--max-clipped", "1", "0"}}) {
            QCOMPARE(validate({limit, loose, "--eval-data", m_unseen}).status, 0);
            const Outcome failed = validate({limit, tight, "--eval-data", m_unseen});
            QCOMPARE(failed.status, 1);
            VERIFY_CONTAINS(failed.output, QString("FAIL ") + QString(limit).mid(2));
        }
        QCOMPARE(validate({"--limits", m_folder.write("limits.json", R"({"Min_SQNR": 90})")}).status, 1);

        const Path unsafe = m_folder / "unsafe.onnx";
        QCOMPARE(run({"quantize", m_model, "--data", m_data, "--allow-pair-saturation", "-o", unsafe}).status, 0);
        QCOMPARE(validate({}, unsafe).status, 1);
        QCOMPARE(validate({"--min-sqnr", "10"}, unsafe).status, 0); // a limit replaces the defaults
    }

    void labelsGateTopOne() {
        const std::vector<float> scores = runStock(smallCnn(), {m_samples})[0].toVector<float>();
        std::string labels;
        for (auto row = scores.begin(); row != scores.end(); row += 5)
            labels += std::to_string(std::max_element(row, row + 5) - row) + "\n";
        const Path file = m_folder.write("labels.csv", labels);
        const Path coarse = m_folder / "coarse.onnx";
        QCOMPARE(run({"quantize", m_model, "--data", m_data, "--weight-bits", "2", "-o", coarse}).status, 0);
        VERIFY_CONTAINS(validate({"--labels", file, "--json", m_json}, coarse).output, "FAIL max-top1-drop");
        QCOMPARE(jsonOf(m_json)["top1"]["float_percent"], 100);
        QCOMPARE(validate({"--labels", file, "--max-top1-drop", "100"}, coarse).status, 0);

        QCOMPARE(validate({"--json", m_folder / "baseline.json"}).status, 0);
        QCOMPARE(validate({"--baseline", m_folder / "baseline.json"}).status, 0);
        QCOMPARE(validate({"--baseline", m_folder / "baseline.json"}, coarse).status, 1);
    }

    void inferStacksOutputsInOrder() {
        const Path file = m_folder / "out.npz";
        QCOMPARE(
            run({"infer", m_quantized, "--data", m_data, "--target", "ort-avx2", "-o", file, "--json", m_json}).status,
            0);
        const Tensor expected = runStock(loadModel(m_quantized), {m_samples})[0];
        QCOMPARE(readArrays(file).at("y").shape(), expected.shape());
        QCOMPARE(readArrays(file).at("y").toVector<float>(), expected.toVector<float>());
        QCOMPARE(jsonOf(m_json)["layers"][0]["saturated_pairs"], 0);
    }

    void layerNamesStayText() {
        Model model = smallCnn();
        model.graph.nodes[0].name = "=1,\"<script>&\x1b\xff";
        const Path file = m_folder.save("odd.onnx", model);
        const Outcome outcome = run({"validate", file, m_quantized, "--data", m_unseen, "--max-clipped", "0",
                                     "--min-layer-sqnr", "90", "--json", m_json, "--csv", m_folder / "r.csv", "--html",
                                     m_folder / "r.html", "--junit", m_folder / "r.xml"});
        QCOMPARE(outcome.status, 1);
        QVERIFY(!outcome.output.contains('\x1b'));
        VERIFY_CONTAINS(jsonOf(m_json)["layers"][0]["name"].toString(), "=1,\"<script>&");
        VERIFY_CONTAINS(contentsOf(m_folder / "r.csv"), "\n\"'=1,\"\"<script>&");
        VERIFY_CONTAINS(contentsOf(m_folder / "r.html"), "data:image/png");
        QVERIFY(!contentsOf(m_folder / "r.html").contains("<script>"));
        QXmlStreamReader xml(contentsOf(m_folder / "r.xml"));
        int failures = 0;
        while (!xml.atEnd())
            failures += xml.readNext() == QXmlStreamReader::StartElement && xml.name() == u"failure" ? 1 : 0;
        QCOMPARE(std::pair(xml.hasError(), failures), std::pair(false, 2));
    }

    void badInputIsNamedAndNothingIsWritten() {
        const Folder out;
        const Path kept = out.write("kept.onnx", "precious");
        const Path cut = m_folder.write("cut.onnx", contentsOf(m_model).first(900).toStdString());
        const Path small = m_folder.save("small.npz", {{"x", Random().normal({2, 3, 4, 4})}});
        for (const auto& [arguments, message] : std::vector<std::pair<Arguments, QString>>{
                 {{"quantize", m_folder / "absent.onnx", "-o", kept}, "absent.onnx: cannot open it"},
                 {{"quantize", cut, "--data", m_data, "-o", kept}, "cut.onnx: expected an ONNX model"},
                 {{"quantize", m_model, "--data", small, "-o", kept},
                  "small.npz: input 'x': expected float32 [?, 3, 8, 8], found float32 [2, 3, 4, 4]"},
                 {{"quantize", m_model, "-o", kept}, "--data"},
                 {{"quantize", m_model, "--data", m_data, "-o", m_model}, "already uses that file"},
                 {{"quantize", m_model, "--data", m_data, "-o", kept, "--json", out / "no/such.json"},
                  "such.json: cannot write in its folder"},
                 {{"quantize", m_model, "--weights", "int3", "-o", kept}, "int3"},
                 {{"infer", m_model, "--data", m_model, "-o", kept}, "expected a .npy file"},
                 {{"validate", m_model, m_quantized, "--data", m_data, "--max-top1-drop", "1"}, "needs --labels"}}) {
            const Outcome outcome = run(arguments);
            QCOMPARE(outcome.status, 2);
            VERIFY_CONTAINS(outcome.errors, message);
            QCOMPARE(outcome.output, "");
        }

        const Outcome full =
            runProgram("/bin/bash", {"-c", R"(ulimit -f 1; exec "$@")", "-", Path(BINARY_FOLDER) / "quantscope",
                                     "quantize", m_model, "--data", m_data, "-o", kept});
        QCOMPARE(full.status, 2);
        QCOMPARE(contentsOf(kept), "precious");
        QCOMPARE(out.list(), QStringList{"kept.onnx"});
    }
};

QTEST_GUILESS_MAIN(CommandLineTest)
#include "command_line_test.moc"
