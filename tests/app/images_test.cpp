#include <QImage>

#include "app/input/request.h"
#include "core/base/files.h"
#include "tests/support/support.h"

using namespace quantscope;
using namespace quantscope::test;

namespace {

QImage filled(QSize size, const QColor& colour, QImage::Format format = QImage::Format_RGB32) {
    QImage image(size, QImage::Format_ARGB32);
    image.fill(colour);
    return image.convertToFormat(format);
}

} // namespace

class ImagesTest : public QObject {
    Q_OBJECT

    Folder m_folder;

    Path save(const Path& name, const QImage& image) const {
        image.save(QString::fromStdString(m_folder.write(name, "")), nullptr, 100);
        return m_folder / name;
    }

    static Tensor read(const Path& path, const Shape& shape, const ImageOptions& options,
                       DataType type = DataType::Float32) {
        return openImageSource(path, {{"x", type, shape}}, options)->read(0)[0];
    }

private slots:
    void takesSizeAndLayoutFromTheModel() {
        const Path file = save("colour.png", filled({30, 20}, {10, 20, 30}));
        QCOMPARE(read(file, {1, 3, 1, 2}, {"raw"}).toVector<float>(), (std::vector<float>{10, 10, 20, 20, 30, 30}));
        QCOMPARE(read(file, {-1, 2, 1, 3}, {.mean = {30, 0, 0}, .deviation = {10}, .bgr = true}).toVector<float>(),
                 (std::vector<float>{0, 2, 1, 0, 2, 1}));
        QCOMPARE(read(file, {1, 1, 1, 1}, {}, DataType::UInt8).toVector<float>(), std::vector<float>{18});
        QCOMPARE(read(file, {-1, -1, -1, -1}, {.preset = "unit", .size = "5x4"}).shape(), (Shape{1, 3, 4, 5}));
    }

    void greyAlphaAndDeepImagesLookTheSame() {
        for (const QImage::Format format : {QImage::Format_Grayscale8, QImage::Format_Grayscale16,
                                            QImage::Format_ARGB32, QImage::Format_RGBA64, QImage::Format_Indexed8}) {
            QCOMPARE(read(save("grey.png", filled({9, 9}, {102, 102, 102}, format)), {1, 3, 1, 1}, {"raw"})
                         .toVector<float>(),
                     std::vector<float>(3, 102));
        }
    }

    void followsExifRotation() {
        QImage image = filled({32, 16}, Qt::black);
        for (int y = 0; y < 16; ++y) std::fill_n(image.scanLine(y), 16 * 4, 255); // the left half is white
        const std::string exif(
            "\xFF\xE1\x00\x22"
            "Exif\0\0"
            "MM\0*\0\0\0\x08"
            "\0\x01"
            "\x01\x12\0\x03\0\0\0\x01\0\x06\0\0"
            "\0\0\0\0",
            36);
        const Path file = m_folder.write("turned.JPG", File::open(save("plain.jpg", image)).readAll().insert(2, exif));
        const std::vector<float> values = read(file, {1, 1, 2, 2}, {"unit"}).toVector<float>();
        QVERIFY(values[0] > 0.9 && values[1] > 0.9 && values[2] < 0.1);
    }

    void resizesThreeWays() {
        QImage image = filled({64, 16}, Qt::black);
        for (int y = 0; y < 16; ++y)
            std::fill_n(image.scanLine(y) + 24 * 4, 16 * 4, 255); // a white square in the middle
        const Path file = save("wide.png", image);
        const auto column = [&](const char* mode) {
            return read(file, {1, 1, 4, 4}, {.preset = "raw", .resize = mode}).toVector<float>();
        };
        QCOMPARE(column("stretch")[12], 0.0F);
        QCOMPARE(column("crop")[12], 255.0F);
        QCOMPARE(column("letterbox")[12], 114.0F);
    }

    void walksFoldersAndCountsWhatItSkips() {
        save("set/b/1.PNG", filled({8, 8}, Qt::red));
        save("set/a/1.jpg", filled({8, 8}, Qt::blue));
        m_folder.write("set/Thumbs.db", "?");
        m_folder.write("set/a/._1.jpg", "?");
        const Dataset data =
            openData({.data = m_folder / "set", .labels = m_folder / "set", .images = {"unit"}}, smallCnn());
        QCOMPARE(std::pair(data.size(), data.labelsOf(1)[0]), (std::pair<size_t, int64_t>(2, 1)));
        VERIFY_CONTAINS(data.source().notes().at(0).c_str(), "1 file that is not an image: Thumbs.db");
    }

    void refusesToGuess() {
        const Path file = save("any.jpg", filled({64, 64}, Qt::red));
        const auto failure = [](const Path& path, const Shape& shape, const ImageOptions& options) {
            return failureOf([&] { read(path, shape, options); });
        };
        VERIFY_CONTAINS(failure(file, {1, 3, 4, 4}, {}), "imagenet");
        VERIFY_CONTAINS(failure(file, {1, 3, -1, -1}, {"unit"}), "--size");
        VERIFY_CONTAINS(failure(file, {1, 3, 4, 4}, {.preset = "unit", .size = "5x5"}), "4x4, found --size 5x5");
        VERIFY_CONTAINS(failure(file, {1, 100}, {"unit"}), "found 'x' [1, 100]");
        VERIFY_CONTAINS(failure(file, {1, 3, 4, 4}, {.mean = {0.485F}, .deviation = {0.229F}}), "multiply both by 255");
        VERIFY_CONTAINS(failure(m_folder.write("fake.png", "text"), {1, 3, 4, 4}, {"unit"}),
                        "fake.png: expected an image");
        const std::string whole = File::open(file).readAll();
        VERIFY_CONTAINS(failure(m_folder.write("cut.jpg", whole.substr(0, whole.size() - 20)), {1, 3, 4, 4}, {"unit"}),
                        "truncated");
    }
};

QTEST_GUILESS_MAIN(ImagesTest)
#include "images_test.moc"
