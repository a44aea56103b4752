// Our integer layers against ONNX's own node tests, and against real ONNX Runtime, byte for byte.

#include <fmt/format.h>

#include "core/data/array_source.h"
#include "core/gpu/vulkan.h"
#include "core/model/onnx_file.h"
#include "core/runtime/quantized_model.h"
#include "tests/support/support.h"

using namespace quantscope;
using namespace quantscope::test;

namespace {

/// One integer operator on "x", with full-range weights "w" and zero point "wz".
struct Case {
    Model model;
    Tensor input;
};

Case drawCase(unsigned seed) {
    Random random(seed);
    const bool isSigned = seed % 7 == 3;
    const DataType inputType = isSigned ? DataType::Int8 : DataType::UInt8;
    const DataType weightType = seed % 7 == 5 ? DataType::UInt8 : DataType::Int8;
    const int64_t groups = std::array{1, 1, 2, 5}[random.between(0, 3)];
    const int64_t depth = groups == 5 ? 1 : random.between(1, 9);
    const int64_t channels = groups * (groups == 5 ? random.between(1, 2) : random.between(1, 20));
    const int64_t rank = random.between(1, 3);

    Shape x{random.between(1, 2), groups * depth};
    Shape w{channels, depth};
    Shape strides, dilations, pads;
    for (int64_t i = 0; i < rank; ++i) {
        x.push_back(random.between(5, 9));
        w.push_back(random.between(1, 3));
        strides.push_back(random.between(1, 2));
        dilations.push_back(seed % 3 == 0 ? 1 : random.between(1, 2));
        pads.insert(pads.end(), {random.between(0, 2), random.between(0, 2)});
    }
    const std::string padding =
        seed % 3 == 0 ? fmt::format("auto_pad = \"{}\"", std::array{"SAME_UPPER", "SAME_LOWER", "VALID"}[seed / 3 % 3])
                      : fmt::format("pads = [{}]", fmt::join(pads, ","));
    const std::string window = fmt::format("<group = {}, strides = [{}], dilations = [{}], {}>", groups,
                                           fmt::join(strides, ","), fmt::join(dilations, ","), padding);

    const std::string codes = describe(inputType);
    const std::array<std::pair<std::string, std::string>, 10> forms{{
        {codes, "y = QLinearConv " + window + " (x, xs, xz, w, ws, wz, ys, yz, b)"},
        {codes, "y = QLinearConv " + window + " (x, xs, xz, w, ws, wz, ys, yz)"},
        {codes, "c = QLinearConv " + window +
                    fmt::format(" (x, xs, xz, w, ws, wz, ys, yz, b) y = MaxPool <kernel_shape = [{}], strides = [{}], "
                                "pads = [{}], ceil_mode = {}> (c)",
                                fmt::join(Shape(rank, 3), ","), fmt::join(strides, ","),
                                fmt::join(Shape(2 * rank, 1), ","), seed / 10 % 2)},
        {codes, "y = QLinearConv " + window + " (x, xs, xz, w, ws, wz, ys, yz, b)"},
        {"int32", "y = ConvInteger " + window + " (x, w, xz, wz)"},
        {codes, "y = QLinearMatMul(x, xs, xz, w, ws, wzs, ys, yz)"},
        {"int32", "y = MatMulInteger(x, w, xz, wzs)"},
        {codes, "y = com.microsoft.QGemm <transB = 1, alpha = 0.75> (x, xs, xz, w, ws, wzs, b, ys, yz)"},
        {"float", "y = com.microsoft.QGemm <transB = 1> (x, xs, xz, w, ws, wzs, b)"},
        {"float", "y = com.microsoft.MatMulIntegerToFloat(x, w, xs, ws, xz, wzs, f)"},
    }};
    const size_t form = seed % forms.size();
    if (form >= 5) {
        const int64_t length = random.between(1, 70);
        const bool isGemm = form == 7 || form == 8;
        x = isGemm ? Shape{random.between(1, 40), length} : Shape{2, random.between(1, 40), length};
        w = isGemm ? Shape{channels, length} : Shape{length, channels};
    }
    const int64_t weightZero = (weightType == DataType::UInt8 ? 128 : 0) + (seed % 4 == 1 ? random.between(-9, 9) : 0);
    return {modelOf(fmt::format("({}[{}] x) => ({}[] y) {{ {} }}", codes, fmt::join(x, ","), forms[form].first,
                                forms[form].second),
                    {{"w", random.bytes(weightType, w)},
                     {"xs", Tensor::scalar(0.031F)},
                     {"ys", Tensor::scalar(0.37F)},
                     {"ws", random.normal({channels}, 0.001F, 0.01F)},
                     {"f", random.normal({channels})},
                     {"xz", random.bytes(inputType, {})},
                     {"yz", integers(inputType, {}, {isSigned ? -5 : 120})},
                     {"wz", integers(weightType, {}, {weightZero})},
                     {"wzs", integers(weightType, {channels}, std::vector(channels, weightZero))},
                     {"b", random.bytes(DataType::Int16, {channels}).convertedTo(DataType::Int32)}}),
            random.bytes(inputType, x)};
}

Tensor runOurs(const Model& model, const Sample& sample, const char* targetName, uint64_t* saturated = nullptr,
               const char* device = "cpu") {
    Target target = targetNamed(targetName);
    target.device = &deviceNamed(device);
    const QuantizedModel quantized(model, target, true);
    std::vector<LayerTally> tallies(quantized.layers().size());
    const Session session(quantized.lowered(quantized.fused()), Optimisation::None);
    const Tensor result =
        session.run(sample, [&](const HostCall& call) { quantized.run(call, {target.clamps}, tallies); })[0];
    if (saturated != nullptr) *saturated += tallies.at(0).saturatedPairs();
    return tallies.at(0).saturated.empty() ? Tensor() : result; // our kernel must be what ran
}

/// Float results may differ in the last bit, where ONNX Runtime fuses a multiply and an add.
bool areEqual(const Tensor& found, const Tensor& expected) {
    const double tolerance = isFloating(expected.type()) ? 1e-6 : 0;
    return found.shape() == expected.shape() && found.type() == expected.type() &&
           std::ranges::equal(found.toVector<double>(), expected.toVector<double>(),
                              [&](double a, double b) { return std::abs(a - b) <= tolerance * (4 + std::abs(b)); });
}

constexpr unsigned caseCount = 120;

} // namespace

class IntegerLayerTest : public QObject {
    Q_OBJECT

private slots:
    void passesOnnxNodeTests() {
        const Path folder = "/usr/share/libonnx-testdata/data/node";
        if (!std::filesystem::exists(folder)) QSKIP("libonnx-testdata is not installed");
        for (const char* name :
             {"test_qlinearconv", "test_qlinearmatmul_2D", "test_qlinearmatmul_3D", "test_matmulinteger",
              "test_basic_convinteger", "test_convinteger_with_padding", "test_convinteger_without_padding"}) {
            const Model model = loadModel(folder / name / "model.onnx");
            const Dataset data(openArraySource(folder / name, model.graph.inputs));
            QVERIFY2(areEqual(runOurs(model, data.read(0), "onnx"),
                              loadTensor(folder / name / "test_data_set_0/output_0.pb").second),
                     name);
        }
    }

    /// Without VNNI, ONNX Runtime still has exact sums for uint8 weights, so there the same weights are given that way.
    void exactSumsEqualOnnxRuntime() {
        for (unsigned seed = 0; seed < caseCount; ++seed) {
            const auto [model, input] = drawCase(seed);
            Model exact = model;
            if (nativeTarget().clamps && input.type() == DataType::UInt8 &&
                model.graph.constants.at("w").type() == DataType::Int8) {
                for (const char* name : {"w", "wz", "wzs"}) {
                    Tensor& tensor = exact.graph.constants[name];
                    tensor = tensor.copy().part(0, DataType::UInt8, tensor.shape());
                    for (uint8_t& code : tensor.values<uint8_t>()) code ^= 0x80;
                }
            }
            const Tensor expected = runStock(exact, {input})[0];
            for (const char* device : devicesHere()) {
                QVERIFY2(areEqual(runOurs(model, {input}, "onnx", nullptr, device), expected),
                         qPrintable(QString("seed %1 on %2").arg(seed).arg(device)));
            }
        }
    }

    void clampedPairsEqualOnnxRuntimeOnAvx2() {
        const Path valgrind = valgrindProgram();
        if (valgrind.empty()) QSKIP("valgrind is not installed, or cannot run this build");
        const Folder folder;
        std::vector<std::string> arguments{"--tool=none", "-q", Path(BINARY_FOLDER) / "stock_runtime"};
        for (unsigned seed = 0; seed < caseCount; ++seed) {
            const auto [model, input] = drawCase(seed);
            const std::string name = std::to_string(seed);
            arguments.insert(arguments.end(),
                             {folder.save(name + ".onnx", model), folder.save(name + ".npz", {{"x", input}}),
                              folder / (name + "_out.npz")});
        }
        const Outcome outcome = runProgram(valgrind, arguments);
        QVERIFY2(outcome.status == 0, qPrintable(outcome.errors));

        uint64_t saturated = 0;
        for (unsigned seed = 0; seed < caseCount; ++seed) {
            const auto [model, input] = drawCase(seed);
            const Tensor expected = readArrays(folder / (std::to_string(seed) + "_out.npz")).at("y");
            QVERIFY2(areEqual(runOurs(model, {input}, "ort-avx2", &saturated), expected),
                     qPrintable(QString("seed %1").arg(seed)));
        }
        QVERIFY(saturated > 10'000);
    }

    void broadcastsStacksOfMatrices() {
        Random random;
        for (const auto& [a, b] : {std::pair<Shape, Shape>{{2, 1, 5, 9}, {3, 9, 4}},
                                   {{5, 9}, {2, 9, 4}},
                                   {{9}, {2, 9, 4}},
                                   {{2, 5, 9}, {9}}}) {
            const Model model = modelOf("(uint8[] a, uint8[] b) => (int32[] y) { y = MatMulInteger(a, b, z, z) }",
                                        {{"z", integers(DataType::UInt8, {}, {77})}});
            const Sample sample{random.bytes(DataType::UInt8, a), random.bytes(DataType::UInt8, b)};
            QVERIFY(areEqual(runOurs(model, sample, "onnx"), runStock(model, sample)[0]));
        }
    }

    void namesTheLayerThatDoesNotFit() {
        const Model model = modelOf("(uint8[] x) => (int32[] y) { [narrow] y = ConvInteger(x, w) }",
                                    {{"w", Random().bytes(DataType::Int8, {2, 3, 1, 1})}});
        VERIFY_CONTAINS(failureOf([&] { runOurs(model, {Random().bytes(DataType::UInt8, {1, 4, 2, 2})}, "onnx"); }),
                        "'narrow': expected 3 input channels");
    }

    void knowsItsWorstCase() {
        const Model model = modelOf("(uint8[1, 4] x) => (int32[] y) { y = MatMulInteger(x, w) }",
                                    {{"w", integers(DataType::Int8, {4, 1}, {127, 2, -64, -64})}});
        const QuantizedModel quantized(model, targetNamed("onnx"), true);
        QCOMPARE(quantized.layers()[0].riskyPairs(), 1);
        VERIFY_NEAR(quantized.layers()[0].headroomBits().value_or(0), 31 - std::log2(255 * 129), 1e-9);
    }
};

QTEST_GUILESS_MAIN(IntegerLayerTest)
#include "integer_layer_test.moc"
