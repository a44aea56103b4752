#include "tests/support/support.h"

#include <QDir>
#include <QProcess>
#include <QStandardPaths>
#include <algorithm>

#include "core/analysis/selftest.h"
#include "core/data/npy.h"
#include "core/gpu/vulkan.h"
#include "core/model/onnx_file.h"
#include "core/runtime/session.h"

namespace quantscope::test {

Tensor Random::normal(const Shape& shape, float deviation, float mean) {
    Tensor tensor(DataType::Float32, shape);
    std::normal_distribution<float> draw(mean, deviation);
    std::ranges::generate(tensor.values<float>(), [&] { return draw(m_engine); });
    return tensor;
}

Tensor Random::bytes(DataType type, const Shape& shape) {
    Tensor tensor(type, shape);
    std::ranges::generate(tensor.values<uint8_t>(), [&] { return static_cast<uint8_t>(m_engine()); });
    return tensor;
}

Model modelOf(const std::string& graph, const Arrays& constants, int opset) {
    Model model = parseModel(R"(<ir_version: 8, opset_import: ["" : )" + std::to_string(opset) + "]> test " + graph);
    if (graph.find(microsoftDomain) != std::string::npos) model.opsets[microsoftDomain] = 1;
    model.graph.constants.insert(constants.begin(), constants.end());
    return model;
}

Model smallCnn(unsigned seed) {
    Random random(seed);
    return modelOf(R"((float[N, 3, 8, 8] x) => (float[N, 5] y) {
        [first] a = Conv <pads = [1, 1, 1, 1]> (x, w1, b1)
        b = Relu(a)
        [second] c = Conv <pads = [1, 1, 1, 1]> (b, w2, b2)
        [sum] d = Add(b, c)
        e = Relu(d)
        f = MaxPool <kernel_shape = [2, 2], strides = [2, 2]> (e)
        g = Flatten(f)
        [classifier] y = Gemm <transB = 1> (g, w3, b3) })",
                   {{"w1", random.normal({8, 3, 3, 3}, 0.3F)},
                    {"b1", random.normal({8}, 0.1F)},
                    {"w2", random.normal({8, 8, 3, 3}, 0.15F)},
                    {"b2", random.normal({8}, 0.1F)},
                    {"w3", random.normal({5, 128}, 0.1F)},
                    {"b3", random.normal({5}, 0.1F)}});
}

Dataset randomData(const Model& model, size_t count, float deviation, unsigned seed) {
    Random random(seed);
    std::vector<Sample> samples(count);
    for (Sample& sample : samples) {
        for (const Value& input : model.graph.inputs) {
            Shape shape = input.shape.value_or(Shape());
            std::ranges::replace(shape, -1, 1);
            sample.push_back(random.normal(shape, deviation).convertedTo(input.type));
        }
    }
    return datasetOf(samples);
}

std::vector<Tensor> runStock(const Model& model, const Sample& sample) {
    return Session(model, Optimisation::Stock).run(sample);
}

double stockSqnr(const Model& reference, const Model& quantized, const Dataset& data, size_t output) {
    const Session first(reference, Optimisation::Stock);
    const Session second(quantized, Optimisation::Stock);
    double signal = 0;
    double noise = 1e-300;
    for (size_t index = 0; index < data.size(); ++index) {
        const Sample sample = data.read(index);
        const std::vector<double> expected = first.run(sample)[output].toVector<double>();
        const std::vector<double> found = second.run(sample)[output].toVector<double>();
        for (size_t i = 0; i < expected.size(); ++i) {
            signal += expected[i] * expected[i];
            noise += (found.at(i) - expected[i]) * (found.at(i) - expected[i]);
        }
    }
    return 10 * std::log10(signal / noise);
}

const Target& nativeTarget() {
    static const Target& target = targetNamed(onnxRuntimeSaturates() ? "ort-avx2" : "onnx");
    return target;
}

int countOf(const Model& model, const std::string& op) {
    int count = 0;
    forEachNode(model.graph, [&](const Node& node, const Graph&) { count += node.op == op ? 1 : 0; });
    return count;
}

const LayerComparison& layerNamed(const Report& report, const std::string& name) {
    return report.layers.at(std::ranges::find(report.layers, name, &LayerComparison::name) - report.layers.begin());
}

QString failureOf(const std::function<void()>& action) {
    try {
        action();
    } catch (const std::exception& error) {
        return error.what();
    }
    return {};
}

Path Folder::write(const Path& name, std::string_view contents) const {
    std::filesystem::create_directories((*this / name).parent_path());
    replaceFile(*this / name, contents);
    return *this / name;
}

Path Folder::save(const Path& name, const Arrays& arrays) const {
    NpzWriter writer;
    for (const auto& [key, array] : arrays) writer.append(key, array);
    std::filesystem::create_directories((*this / name).parent_path());
    writer.save(*this / name);
    return *this / name;
}

Path Folder::save(const Path& name, const Model& model) const {
    saveModel(model, *this / name);
    return *this / name;
}

QStringList Folder::list() const {
    return QDir(m_folder.path()).entryList(QDir::AllEntries | QDir::Hidden | QDir::NoDotAndDotDot);
}

Arrays readArrays(const Path& file) {
    Arrays arrays;
    for (const auto& [name, array] : openArrays(file)) arrays[name] = array.whole();
    return arrays;
}

std::vector<const char*> devicesHere() {
    static const bool hasVulkan = !vulkanDevices().empty();
    return hasVulkan ? std::vector{"cpu", "vulkan"} : std::vector{"cpu"};
}

Path valgrindProgram() {
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
    return {};
#else
    return QStandardPaths::findExecutable("valgrind").toStdString();
#endif
}

Outcome runProgram(const Path& program, const std::vector<std::string>& arguments) {
    QProcessEnvironment environment = QProcessEnvironment::systemEnvironment();
    for (const char* name : {"DISPLAY", "WAYLAND_DISPLAY", "QT_QPA_PLATFORM"}) environment.remove(name);
    QStringList list;
    for (const std::string& argument : arguments) list << QString::fromStdString(argument);
    QProcess process;
    process.setProcessEnvironment(environment);
    process.start(QString::fromStdString(Path(BINARY_FOLDER) / program), list);
    const bool exited = process.waitForFinished(280'000) && process.exitStatus() == QProcess::NormalExit;
    return {exited ? process.exitCode() : -1, process.readAllStandardOutput(), process.readAllStandardError()};
}

} // namespace quantscope::test
