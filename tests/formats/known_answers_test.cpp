// The published cases in vectors.json, which lies outside the project.

#include <QFile>
#include <QJsonArray>
#include <QJsonDocument>
#include <QJsonObject>
#include <numeric>

#include "core/conv/reference.h"
#include "core/conv/target.h"
#include "core/cpu/cpu.h"
#include "core/formats/affine.h"
#include "core/gpu/vulkan.h"
#include "core/kernels/blocks.h"
#include "core/kernels/instruction_sets.h"
#include "core/kernels/nibbles.h"
#include "tests/support/support.h"

using namespace quantscope;
using namespace quantscope::test;

namespace {

QString fnv1a(std::span<const uint8_t> bytes) {
    uint32_t hash = 2166136261;
    for (const uint8_t byte : bytes) hash = (hash ^ byte) * 16777619;
    return QString("%1").arg(hash, 8, 16, QChar('0'));
}

float real(const QJsonValue& value) {
    return value.isString() ? value.toString().toFloat() : static_cast<float>(value.toDouble());
}

/// Nested lists of numbers.
Tensor tensorOf(const QJsonValue& value) {
    if (!value.isArray()) return floats({1}, {real(value)}).reshaped({});
    std::vector<Tensor> parts;
    for (const QJsonValue entry : value.toArray()) {
        Shape shape = tensorOf(entry).shape();
        shape.insert(shape.begin(), 1);
        parts.push_back(tensorOf(entry).reshaped(shape));
    }
    return Tensor::joined(parts);
}

std::vector<float> flat(const QJsonValue& value) {
    return tensorOf(value).toVector<float>();
}

std::vector<float> storedBytes(const Tensor& tensor) {
    return {tensor.values<uint8_t>().begin(), tensor.values<uint8_t>().end()};
}

DataType typeNamed(const QString& name) {
    int type = 0;
    while (describe(static_cast<DataType>(type)) != name.toStdString()) ++type;
    return static_cast<DataType>(type);
}

std::vector<uint8_t> bytesOf(const QJsonValue& list) {
    std::vector<uint8_t> bytes;
    for (const QJsonValue value : list.toArray()) bytes.push_back(static_cast<uint8_t>(value.toInt()));
    return bytes;
}

void checkConvolution(const QJsonValue& known, const Device& device) {
    const auto size = [&](const char* key) { return int64_t{known[key].toInt()}; };
    const auto axis = [&](const char* key) {
        return Axis{size(key), size("kernel"), size("stride"), 1, size("pad"), size("pad")};
    };
    const FilterShape shape{size("C_out"), size("C_in") / size("group"), size("kernel") * size("kernel"),
                            size("group")};
    std::vector<uint8_t> x(size("N") * size("C_in") * size("H") * size("W"));
    std::vector<uint8_t> w(shape.outChannels * shape.depth());
    uint32_t state = size("case");
    const auto draw = [&] { return (state = 1664525 * state + 1013904223) >> 24; };
    std::ranges::generate(x, draw);
    std::ranges::generate(w, [&] { return draw() - 128; });
    std::fill_n(x.begin(), std::min<int64_t>(2, size("C_in")) * size("H") * size("W"), 255);
    std::fill_n(w.begin(), std::min<int64_t>(2, size("C_in")) * shape.taps, 127);
    QCOMPARE(fnv1a(x), known["x_fnv1a"].toString());
    QCOMPARE(fnv1a(w), known["w_fnv1a"].toString());

    const Activations input{{x}, 7, size("N"), {axis("H"), axis("W")}};
    OutputStage stage{{}, Requantizer{Rounding::Float, {}, 128}};
    for (const QJsonValue bias : known["bias"].toArray()) stage.bias.push_back(bias.toInt());
    for (const QJsonValue scale : known["w_scale"].toArray())
        stage.requantizer->multipliers.push_back(
            chooseMultiplier(1, real(scale), real(known["y_scale"]), Rounding::Float));
    for (const auto& [key, name] : {std::pair{"exact", "onnx"}, {"ort_avx2", "ort-avx2"}, {"ggmlr", "ggmlr"}}) {
        const QJsonValue expected = known[key];
        if (expected.isUndefined()) continue;
        const Target& target = targetNamed(name);
        const auto filters = device.load({{w, true}, shape}, target.pairing({shape}));
        std::vector<uint8_t> y(input.batch * shape.outChannels * input.outputPixels());
        std::vector<int32_t> sums(y.size());
        std::vector<uint64_t> saturated(shape.outChannels);
        filters->convolve(input, stage, {target.clamps, saturated}, y.data());
        filters->convolve(input, {stage.bias}, {target.clamps}, sums.data());
        QCOMPARE(fnv1a(y), expected["y_fnv1a"].toString());
        QCOMPARE(std::reduce(sums.begin(), sums.end(), qint64{0}), expected["acc_sum"].toInteger());
        // A target with exact sums counts what ort-avx2 would clamp.
        QCOMPARE(static_cast<qint64>(std::reduce(saturated.begin(), saturated.end())),
                 known[target.clamps ? key : "ort_avx2"]["saturated_pairs"].toInteger());
    }
}

} // namespace

class KnownAnswersTest : public QObject {
    Q_OBJECT

    [[nodiscard]] QJsonValue section(const char* name) const { return m_vectors[name]; }

    /// Never empty, so that a renamed key cannot pass for success.
    static QJsonArray listed(const QJsonValue& list) {
        if (list.toArray().isEmpty()) QTest::qFail("a list of cases is missing", __FILE__, __LINE__);
        return list.toArray();
    }

    QJsonObject m_vectors;

private slots:
    void initTestCase() {
        QFile file(sharedFile("vectors.json"));
        if (!file.open(QIODevice::ReadOnly)) QSKIP("../shared/vectors.json is not here");
        // Qt would read -0.0 as the integer 0.
        m_vectors =
            QJsonDocument::fromJson(file.readAll().replace("-0.0,", "\"-0\",").replace("-0.0]", "\"-0\"]")).object();
    }

    void convolutions() {
        forEachInstructionSet([&](const std::string&) {
            for (const QJsonValue known : listed(section("qlinearconv")["cases"])) checkConvolution(known, cpuDevice());
        });
    }

    void convolutionsOnVulkan() {
        if (vulkanDevices().empty()) QSKIP("there is no Vulkan device");
        QStringList messages;
        const VulkanDevice device(0,
                                  {.onValidationMessage = [&](const std::string& text) { messages << text.c_str(); }});
        for (const QJsonValue known : listed(section("qlinearconv")["cases"])) checkConvolution(known, device);
        QCOMPARE(messages, QStringList());
    }

    void pairSums() {
        const QJsonValue known = section("pair_saturation")["matmul_integer"];
        const std::vector<uint8_t> x = bytesOf(known["a"][0]);
        for (qsizetype column = 0; column < listed(known["exact"]).size(); ++column) {
            const std::vector<uint8_t> w = bytesOf(QJsonArray{known["b"][0][column], known["b"][1][column]});
            for (const bool clamps : {false, true}) {
                int32_t sum = 0;
                cpuDevice()
                    .load({{w, true}, {1, 2}}, Pairing::AcrossTaps)
                    ->convolve({.codes = {x}, .axes = {{}}}, {}, {clamps}, &sum);
                QCOMPARE(sum, known[clamps ? "ort_avx2" : "exact"][column].toInt());
            }
        }
    }

    void requantization() {
        for (const QJsonValue known : listed(section("requantize")["cases"])) {
            const Multiplier fixed = chooseMultiplier(real(known["multiplier"]), Rounding::FixedPoint);
            QCOMPARE(fixed.fixed, known["q"].toInt());
            QCOMPARE(fixed.firstShift, known["right_shift"].toInt());
            for (const auto& [key, rounding] : {std::pair{"float", Rounding::Float},
                                                {"single", Rounding::FixedPoint},
                                                {"double", Rounding::FixedTwice}}) {
                const Requantizer requantizer{
                    rounding, {chooseMultiplier(real(known["multiplier"]), rounding)}, known["zero_point"].toInt()};
                const int32_t sum = known["acc"].toInt();
                const int expected = known[key].toInt();
                QCOMPARE(reference::requantize(sum, requantizer, 0), expected);
                forEachInstructionSet([&](const std::string&) {
                    uint8_t code = 0;
                    requantize({&sum, 1}, requantizer, 0, &code);
                    QCOMPARE(code, expected);
                });
            }
        }
    }

    void scalesAndZeroPoints() {
        for (const QJsonValue known : listed(section("choose_qparams")["cases"])) {
            for (const auto& [key, smallest] : {std::pair{"dnnlowp", 0.0F}, {"fbgemm", 6.1e-5F}}) {
                const Affine format =
                    chooseAffine(real(known["min"]), real(known["max"]), {},
                                 {known["symmetric"].toBool(), known["power_of_two"].toBool(), smallest});
                QVERIFY(format.scale == real(known[key]["scale"]));
                QCOMPARE(format.zeroPoint, known[key]["zero_point"].toInt());
            }
        }
    }

    void fourBitPacking() {
        for (const QJsonValue known : listed(section("pack4")["cases"])) {
            const Tensor input = tensorOf(known["input"])
                                     .reshaped(tensorOf(known["shape"]).toVector<int64_t>())
                                     .convertedTo(typeNamed(known["dtype"].toString()));
            QCOMPARE(storedBytes(toFourBits(input, known["signed"].toBool())), flat(known["bytes"]));
        }
        const QJsonValue ties = section("pack4")["worked_ties"];
        QCOMPARE(storedBytes(toFourBits(tensorOf(ties["input"]), true)), flat(ties["bytes_half_even"]));
        for (const QJsonValue known : listed(section("pack_rows")["cases"])) {
            const Tensor packed = packHalvingRows(tensorOf(known["input"]));
            QCOMPARE(packed.shape(), tensorOf(known["expected_shape"]).toVector<int64_t>());
            QCOMPARE(storedBytes(packed), flat(known["expected"]));
        }
        for (const QJsonValue known : listed(section("pack_rows")["errors"]))
            VERIFY_CONTAINS(failureOf([&] { packHalvingRows(tensorOf(known["input"])); }), "divisible by 2");
    }

    void blockMaximaAndScales() {
        for (const QJsonValue known : listed(section("amax")["cases"])) {
            const Tensor amax =
                blockAmax(tensorOf(known["weight"]), known["axis"].toInt(), known["block_size"].toInt());
            QCOMPARE(amax.shape(), tensorOf(known["onnx_scale_shape"]).toVector<int64_t>());
            QCOMPARE(amax.toVector<float>(), flat(known["expected"]));
        }
        const QJsonValue column = section("amax")["worked_axis0_defect"];
        QCOMPARE(blockAmax(tensorOf(column["weight"]), 0, 2).toVector<float>(), flat(column["correct"]));

        const auto codesOf = [](const QJsonValue& maxima, float largest, E8m0Rule rule) {
            std::vector<float> codes = flat(maxima);
            for (float& code : codes) code = static_cast<float>(e8m0Code(code, largest, rule));
            return codes;
        };
        for (const QJsonValue known : listed(section("e8m0")["cases"]))
            QCOMPARE(codesOf(known["amax"], 448, E8m0Rule::Ceiling), flat(known["expected"]));
        const QJsonValue worked = section("e8m0")["worked"];
        for (const auto& [name, largest] : {std::pair<QString, float>{"mxfp8", 448}, {"mxfp4", 6}}) {
            QCOMPARE(codesOf(worked["amax"], largest, E8m0Rule::Ceiling), flat(worked[name + "_ceil"]));
            QCOMPARE(codesOf(worked["amax"], largest, E8m0Rule::Ocp), flat(worked[name + "_ocp"]));
        }
    }

    void smallFloats() {
        for (const auto& [name, element] :
             {std::pair{"e4m3fn", elements::e4m3}, {"e5m2", elements::e5m2}, {"e2m1", elements::e2m1}}) {
            const QJsonValue known = section("minifloat")[name];
            const std::vector<float> codes = storedBytes(encode(tensorOf(known["input"]), element));
            QCOMPARE(codes, flat(known["code"]));
            for (size_t i = 0; i < codes.size(); ++i)
                QVERIFY(element.values()[static_cast<size_t>(codes[i])] == flat(known["value"])[i]);
        }
        const QJsonValue known = section("nvfp4");
        const BlockTensor blocks =
            quantizeBlocks(tensorOf(known["input"]).reshaped({1, 48}), {blockFormatNamed("nvfp4")});
        QCOMPARE(blocks.tensorScale, real(known["global_scale"]));
        QCOMPARE(storedBytes(blocks.scaleCodes), flat(known["block_scale_code"]));
        QCOMPARE(storedBytes(blocks.codes), flat(known["codes_rounded_divisor"]));
        QCOMPARE(dequantizeBlocks(blocks).toVector<float>(), flat(known["dequantized_rounded_divisor"]));
    }

    void nf4() {
        const QJsonValue known = section("nf4");
        QVERIFY(std::ranges::equal(nf4Codebook, flat(known["codebook"])) &&
                std::ranges::equal(nf4Thresholds, flat(known["thresholds"])));
        for (const char* key : {"unpack", "size"}) {
            const Tensor packed =
                Tensor::of(DataType::UInt4, {known[key]["count"].toInt()}, bytesOf(known[key]["bytes"]));
            QCOMPARE(packed.byteSize(), 2);
            QCOMPARE(storedBytes(unpacked(packed)), flat(known[key]["codes"]));
        }
        for (const char* type : {"float32", "float16", "bfloat16"}) {
            const Tensor codes = encode(tensorOf(known["ramp"]["input"]).convertedTo(typeNamed(type)), elements::nf4);
            QCOMPARE(storedBytes(codes), flat(known["ramp"]["codes"][type]));
            QCOMPARE(storedBytes(packedAs(codes, DataType::UInt4)), flat(known["ramp"]["bytes_low_first_pad0"]));
            std::vector<uint8_t> packed(21);
            packNibbles(codes.values<const uint8_t>(), NibbleOrder::HighFirst, 7, packed.data());
            QCOMPARE(packed, bytesOf(known["ramp"]["bytes_high_first_pad7"]));
        }
    }

    void closenessAndAdjustment() {
        for (const QJsonValue known : listed(section("dnnlowp_checks")["closeness"]["examples"])) {
            QCOMPARE(
                closenessBound(known["ref_min"].toDouble(), known["ref_max"].toDouble(), known["symmetric"].toBool()),
                known["atol"].toDouble());
        }
        for (const QJsonValue known : listed(section("dnnlowp_checks")["adjust"])) {
            QCOMPARE(
                shrinkToFit(known["x"][0].toInt(), known["w"][0].toInt(), known["x"][1].toInt(), known["w"][1].toInt()),
                known["new_w1"].toInt());
        }
    }
};

QTEST_GUILESS_MAIN(KnownAnswersTest)
#include "known_answers_test.moc"
