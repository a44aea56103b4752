#pragma once

#include <QTemporaryDir>
#include <QTest>
#include <map>
#include <random>

#include "core/analysis/study.h"

namespace quantscope::test {

using Arrays = std::map<std::string, Tensor>;

/// Seeded, so that a failure repeats.
class Random {
public:
    explicit Random(unsigned seed = 1) : m_engine(seed) {}

    int64_t between(int64_t low, int64_t high) { return std::uniform_int_distribution(low, high)(m_engine); }
    bool coin() { return between(0, 1) == 1; }
    Tensor normal(const Shape& shape, float deviation = 1, float mean = 0);
    Tensor bytes(DataType type, const Shape& shape);

private:
    std::mt19937 m_engine;
};

inline Tensor floats(const Shape& shape, const std::vector<float>& values) {
    return Tensor::of(DataType::Float32, shape, values);
}

inline Tensor integers(DataType type, const Shape& shape, const std::vector<int64_t>& values) {
    return Tensor::of(DataType::Int64, shape, values).convertedTo(type);
}

/// A graph in ONNX's text syntax, with these constants added.
Model modelOf(const std::string& graph, const Arrays& constants = {}, int opset = 13);

/// Two convolutions, a pool and a classifier, on "x" of [N, 3, 8, 8].
Model smallCnn(unsigned seed = 1);

/// Normal samples for a model's float inputs, with 1 for each free dimension.
Dataset randomData(const Model& model, size_t count, float deviation = 1, unsigned seed = 7);

std::vector<Tensor> runStock(const Model& model, const Sample& sample);

/// The first output's SQNR, with both models in stock ONNX Runtime and the sums in plain loops.
double stockSqnr(const Model& reference, const Model& quantized, const Dataset& data, size_t output = 0);

/// The target that this machine's ONNX Runtime follows.
const Target& nativeTarget();

/// How many nodes of this kind a model has.
int countOf(const Model& model, const std::string& op);

const LayerComparison& layerNamed(const Report& report, const std::string& name);

/// The message of what `action` throws, or "" if it does not.
QString failureOf(const std::function<void()>& action);

class Folder {
public:
    Path operator/(const Path& name) const { return Path(m_folder.path().toStdString()) / name; }
    Path write(const Path& name, std::string_view contents) const;
    Path save(const Path& name, const Arrays& arrays) const;
    Path save(const Path& name, const Model& model) const;
    [[nodiscard]] QStringList list() const;

private:
    QTemporaryDir m_folder;
};

Arrays readArrays(const Path& file);

struct Outcome {
    int status;
    QString output;
    QString errors;
};

/// Runs a program with no display. A name with no folder is one of ours.
Outcome runProgram(const Path& program, const std::vector<std::string>& arguments);

inline Outcome run(const std::vector<std::string>& arguments) {
    return runProgram("quantscope", arguments);
}

/// As --device names them: the processor, and a Vulkan device if there is one.
std::vector<const char*> devicesHere();

/// Empty if it is not installed, or in a build with sanitizers, which it cannot run.
Path valgrindProgram();

inline Path sharedFile(const Path& name) {
    return Path(SHARED_FOLDER) / name;
}

} // namespace quantscope::test

#define VERIFY_CONTAINS(text, part)                                    \
    do {                                                               \
        const QString checkedText = (text);                            \
        QVERIFY2(checkedText.contains(part), qPrintable(checkedText)); \
    } while (false)

#define VERIFY_ABOVE(value, least)                                                                \
    do {                                                                                          \
        const double checkedValue = (value);                                                      \
        QVERIFY2(checkedValue > (least),                                                          \
                 qPrintable(QString("%1 is not above %2").arg(checkedValue).arg(double(least)))); \
    } while (false)

#define VERIFY_NEAR(value, expected, tolerance)                                                \
    do {                                                                                       \
        const double checkedValue = (value);                                                   \
        const double checkedGoal = (expected);                                                 \
        QVERIFY2(std::abs(checkedValue - checkedGoal) <= (tolerance),                          \
                 qPrintable(QString("%1 is not near %2").arg(checkedValue).arg(checkedGoal))); \
    } while (false)
