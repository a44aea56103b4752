#include <fmt/format.h>

#include "core/data/array_source.h"
#include "core/data/labels.h"
#include "core/data/npy.h"
#include "tests/support/support.h"

using namespace quantscope;
using namespace quantscope::test;

namespace {

/// A .npy file as NumPy's format description gives it.
template <class T>
std::string npy(const std::string& type, const std::string& shape, const std::vector<T>& values, bool fortran = false) {
    const std::string header =
        fmt::format("{:<117}\n", fmt::format("{{'descr': '{}', 'fortran_order': {}, 'shape': ({}), }}", type,
                                             fortran ? "True" : "False", shape));
    return std::string("\x93NUMPY\x01\x00\x76\x00", 10) + header +
           std::string(reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T));
}

std::vector<Value> oneInput(const Shape& shape, DataType type = DataType::Float32) {
    return {{"x", type, shape}};
}

Dataset open(const Path& path, const std::vector<Value>& inputs) {
    return Dataset(openArraySource(path, inputs));
}

} // namespace

class DataTest : public QObject {
    Q_OBJECT

    Folder m_folder;

private slots:
    void everyEncodingGivesTheSameSamples() {
        for (const std::string& contents :
             {npy<float>("<f4", "2, 3", {1, 2, 3, 4, 5, 6}), npy<double>("<f8", "2, 3", {1, 2, 3, 4, 5, 6}),
              npy<float>("<f4", "2, 3", {1, 4, 2, 5, 3, 6}, true), npy<int32_t>("<i4", "2, 1, 3", {1, 2, 3, 4, 5, 6}),
              npy<uint16_t>(">i2", "2, 3", {0x100, 0x200, 0x300, 0x400, 0x500, 0x600})}) {
            const Dataset data = open(m_folder.write("x.NPY", contents), oneInput({-1, 3}));
            QCOMPARE(data.size(), 2);
            QCOMPARE(data.read(1)[0].shape(), (Shape{1, 3}));
            QCOMPARE(data.read(1)[0].type(), DataType::Float32);
            QCOMPARE(data.read(1)[0].toVector<float>(), (std::vector<float>{4, 5, 6}));
        }
    }

    void readsNumpysCompressedArchive() {
        const Dataset data = open(Path(BINARY_FOLDER) / "../share/quantscope/fashion.npz", oneInput({-1, 1, 28, 28}));
        QCOMPARE(data.size(), 400);
        QCOMPARE(std::ranges::max(data.read(399)[0].toVector<float>()), 1.0F);
    }

    void feedsSeveralInputsByName() {
        const Path file = m_folder.save(
            "two.npz", {{"rate", integers(DataType::Int32, {2}, {8, 16})}, {"x", floats({2, 1, 2}, {1, 2, 3, 4})}});
        const Sample sample =
            open(file, {{"x", DataType::Float32, Shape{-1, 2}}, {"rate", DataType::Int64, Shape{}}}).read(1);
        QCOMPARE(sample[0].toVector<float>(), (std::vector<float>{3, 4}));
        QCOMPARE(sample[1].shape(), Shape{});
        QCOMPARE(sample[1].values<int64_t>()[0], 16);
    }

    void fillsTheLastBatch() {
        const Dataset data =
            open(m_folder.save("five.npz", {{"x", floats({5, 1}, {1, 2, 3, 4, 5})}}), oneInput({2, 1}));
        QCOMPARE(std::tuple(data.size(), data.items(), data.itemsIn(2)), std::tuple(size_t{3}, size_t{5}, size_t{1}));
        QCOMPARE(data.read(2)[0].toVector<float>(), (std::vector<float>{5, 1}));
    }

    void foldersMayChangeShape() {
        m_folder.write("lengths/10.npy", npy<float>("<f4", "1, 5", {1, 2, 3, 4, 5}));
        m_folder.write("lengths/2.npy", npy<float>("<f4", "3,", {1, 2, 3}));
        m_folder.write("lengths/Thumbs.db", "?");
        const Dataset data = open(m_folder / "lengths", oneInput({1, -1}));
        QCOMPARE(data.read(0)[0].shape(), (Shape{1, 3}));
        QCOMPARE(data.read(1)[0].shape(), (Shape{1, 5}));
    }

    void impliesATransformersOtherInputs() {
        const Path file = m_folder.write("tokens.npy", npy<int32_t>("<i4", "1, 3", {7, 8, 9}));
        const Sample sample = open(file, {{"input_ids", DataType::Int64, Shape{-1, -1}},
                                          {"attention_mask", DataType::Int64, Shape{-1, -1}},
                                          {"position_ids", DataType::Int64, Shape{-1, -1}},
                                          {"past_key_values.0.key", DataType::Float32, Shape{-1, 4, -1, 8}}})
                                  .read(0);
        QCOMPARE(sample[1].toVector<int64_t>(), (Shape{1, 1, 1}));
        QCOMPARE(sample[2].toVector<int64_t>(), (Shape{0, 1, 2}));
        QCOMPARE(sample[3].shape(), (Shape{1, 4, 0, 8}));
    }

    void subsetsAreMixedAndRepeatable() {
        std::vector<Sample> samples;
        for (int i = 0; i < 100; ++i) samples.push_back({Tensor::scalar(static_cast<float>(i))});
        const auto [some, rest] = datasetOf(samples).split(10);
        QCOMPARE(std::pair(some.size(), rest.size()), (std::pair<size_t, size_t>(10, 90)));
        QVERIFY(some.read(9)[0].values<float>()[0] > 50);
        QCOMPARE(some.nameOf(4), datasetOf(samples).split(10).first.nameOf(4));
    }

    void refusesWhatDoesNotFit() {
        const auto failure = [&](const std::string& name, const std::string& contents,
                                 const std::vector<Value>& inputs = oneInput({1, 3})) {
            const QString message = failureOf([&] { (void)open(m_folder.write(name, contents), inputs).read(0); });
            return message.contains(name.c_str()) ? message : "the file is not named in: " + message.left(9);
        };
        const std::string good = npy<float>("<f4", "1, 3", {1, 2, 3.5});
        VERIFY_CONTAINS(failure("a.npy", good, oneInput({1, 4})), "expected float32 [1, 4], found float32 [1, 3]");
        VERIFY_CONTAINS(failure("b.npy", good.substr(0, 130)), "truncated");
        VERIFY_CONTAINS(failure("c.npy", "1,2,3\n"), "does not start as a NumPy array");
        VERIFY_CONTAINS(failure("d.npz", good), "expected a zip archive");
        VERIFY_CONTAINS(failure("e.npy", npy<float>("|O", "1, 3", {1, 2, 3})), "dtype '|O'");
        VERIFY_CONTAINS(failure("f.npy", npy<float>("<f4", "99999999999, 99999999999", {1})), "impossible");
        VERIFY_CONTAINS(failure("g.npy", npy<float>("<f4", "0, 3", {})), "found none");
        VERIFY_CONTAINS(failure("h.npy", npy<float>("<f4", "1, 3", {NAN, NAN, HUGE_VALF})), "only NaN or infinity");
        VERIFY_CONTAINS(failure("i.npy", good, oneInput({1, 3}, DataType::Int64)), "3.5 does not fit");
        VERIFY_CONTAINS(failure("j.npy", npy<uint8_t>("|u1", "1, 3", {1, 2, 3})), "found uint8");
        VERIFY_CONTAINS(failure("k.npy", npy<float>("<f4", "1, 1, 2, 3", {1, 2, 3, 4, 5, 6}), oneInput({1, 3, 1, 2})),
                        "channels last");
    }

    /// Seeded mutations of valid files: each must be read or refused, and the sanitizer preset watches how.
    void survivesDamagedFiles() {
        const std::string archive =
            File::open(m_folder.save("whole.npz", {{"x", floats({2, 3}, {1, 2, 3, 4, 5, 6})}})).readAll();
        const std::shared_ptr<const SampleSource> source = openArraySource(m_folder / "whole.npz", oneInput({1, 3}));
        Random random;
        int refused = 0;
        for (int round = 0; round < 1500; ++round) {
            const auto [name, original] = std::array<std::pair<const char*, std::string>, 3>{
                {{"m.npy", npy<float>("<f4", "2, 3", {1, 2, 3, 4, 5, 6}, true)},
                 {"m.npz", archive},
                 {"m.csv", "index;\"label\"\n0;1\n1;2\n"}}}[round % 3];
            std::string damaged =
                original.substr(0, round % 7 == 0 ? random.between(1, std::ssize(original)) : original.size());
            for (int i = 0; i < 3; ++i)
                damaged[random.between(0, std::min<int64_t>(std::ssize(damaged), 130) - 1)] =
                    "09(),'\"-\n;\xff"[random.between(0, 10)];
            const Path file = m_folder.write(name, damaged);
            const QString message = failureOf(
                [&] { round % 3 == 2 ? (void)readLabels(file, *source) : (void)open(file, oneInput({1, 3})).read(0); });
            QVERIFY2(message.isEmpty() || message.contains(name), qPrintable(message));
            refused += message.isEmpty() ? 0 : 1;
        }
        QVERIFY(refused > 300);
    }

    void labelsReadAsPeopleTypeThem_data() {
        QTest::addColumn<QByteArray>("text");
        QTest::newRow("plain") << QByteArray("file,label\na.npy,3\nb.npy,1\n");
        QTest::newRow("no header") << QByteArray("b.npy,1\na.npy,3");
        QTest::newRow("spreadsheet") << QByteArray(
            "\xEF\xBB\xBF"
            "File;Label;\r\n\"A.NPY\";3,0;\r\n;;\r\nb.npy;1;\r\n");
        QTest::newRow("title") << QByteArray("Labels for batch 7\n\nfile\tlabel\na.npy\t3\nb.npy\t 1\n");
        QTest::newRow("swapped") << QByteArray("label,file\n3,a\n1,b\n");
        QTest::newRow("spaces and paths") << QByteArray("val\\a.npy 3\nval/b.npy 1\nval/c.npy 2\n");
        QTest::newRow("one column") << QByteArray("label\n3\n1\n");
    }

    void labelsReadAsPeopleTypeThem() {
        QFETCH(QByteArray, text);
        for (const char* name : {"named/a.npy", "named/b.npy"}) m_folder.write(name, npy<float>("<f4", "1,", {1}));
        QCOMPARE(readLabels(m_folder.write("labels.csv", text.toStdString()),
                            *openArraySource(m_folder / "named", oneInput({1}))),
                 (Shape{3, 1}));
    }

    void classFoldersAreLabels() {
        for (const char* name : {"pets/dog/1.npy", "pets/cat/1.npy", "pets/cat/2.npy"})
            m_folder.write(name, npy<float>("<f4", "1,", {1}));
        QCOMPARE(readLabels(m_folder / "pets", *openArraySource(m_folder / "pets", oneInput({1}))), (Shape{0, 0, 1}));
    }

    void unclearLabelsAreRefused() {
        const auto source =
            openArraySource(m_folder.write("rows.npy", npy<float>("<f4", "2, 1", {1, 2})), oneInput({1, 1}));
        const auto failure = [&](const std::string& text) {
            return failureOf([&] { readLabels(m_folder.write("bad.csv", text), *source); });
        };
        VERIFY_CONTAINS(failure("index,label\n0,1\n1,cat\n"),
                        "bad.csv: line 3: expected a whole class number, found 'cat'");
        VERIFY_CONTAINS(failure("index,label\n0,n/a\n1,2\n"), "line 2");
        VERIFY_CONTAINS(failure("0,n/a\n1,2\n"), "line 1");
        VERIFY_CONTAINS(failure("0,1\n0,2\n"), "already has the label 1");
        VERIFY_CONTAINS(failure("1,5\n2,6\n"), "start from 0");
        VERIFY_CONTAINS(failure("4\n5\n6\n"), "expected 2 labels");
        VERIFY_CONTAINS(failure("x.jpg,1\ny.jpg,1\n"), "none of its rows");
    }
};

QTEST_GUILESS_MAIN(DataTest)
#include "data_test.moc"
