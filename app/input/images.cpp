#include "app/input/images.h"

#include <fmt/format.h>

#include <QBuffer>
#include <QImageReader>
#include <QRegularExpression>
#include <algorithm>
#include <array>
#include <utility>

#include "core/base/files.h"
#include "core/conv/operands.h"

namespace quantscope {
namespace {

/// The options with the preset's values filled in.
ImageOptions resolved(ImageOptions options, const Value& input) {
    if (options.preset.empty() && options.mean.empty() && options.deviation.empty() && isFloating(input.type)) {
        std::string presets;
        for (const ImagePreset& preset : imagePresets())
            presets += fmt::format("\n  {:9} {}", preset.options.preset, preset.description);
        throw std::runtime_error("say how the model wants its pixels scaled, with --mean and --std or a --preset:" +
                                 presets);
    }
    const auto preset = std::ranges::find(imagePresets(), options.preset,
                                          [](const ImagePreset& known) { return known.options.preset; });
    const ImageOptions& defaults = (preset != imagePresets().end() ? *preset : imagePresets()[0]).options;
    if (options.mean.empty()) options.mean = defaults.mean;
    if (options.deviation.empty()) options.deviation = defaults.deviation;
    if (options.resize.empty()) options.resize = defaults.resize;
    options.bgr = options.bgr || defaults.bgr;

    if (!std::ranges::all_of(options.deviation, [](float value) { return value > 0; }))
        throw std::runtime_error("expected a --std above zero");
    if (std::ranges::max(options.deviation) < 1 && std::ranges::min(options.mean) > 0 &&
        std::ranges::max(options.mean) < 1) {
        throw std::runtime_error(
            "expected --mean and --std for pixels from 0 to 255, found values for pixels from 0 to 1; multiply both by "
            "255");
    }
    return options;
}

/// How the model's input holds an image.
struct ImageLayout {
    ImageLayout(const Value& input, const ImageOptions& options) {
        Shape shape = input.shape.value_or(Shape(4, -1));
        hasBatch = shape.size() != 3;
        if (!hasBatch) shape.insert(shape.begin(), 1);
        const auto isChannels = [&](size_t axis) {
            return shape.size() == 4 && (shape[axis] == 1 || shape[axis] == 3 || shape[axis] == 4);
        };
        channelsLast = !isChannels(1) && isChannels(3);
        if (shape.size() != 4 || !(channelsLast || isChannels(1) || shape[1] < 0)) {
            throw std::runtime_error(fmt::format(
                "expected an input of shape [N, C, H, W] or [N, H, W, C] with 1, 3 or 4 channels, found '{}' {}",
                input.name, describe(*input.shape))); // NOLINT(*-optional-access)
        }
        if (channelsLast) shape = {shape[0], shape[3], shape[1], shape[2]};
        batch = std::max<int64_t>(shape[0], 1);
        channels = shape[1] < 0 ? 3 : shape[1];
        size = {static_cast<int>(shape[3]), static_cast<int>(shape[2])};

        if (!options.size.empty()) {
            const auto match = QRegularExpression(R"(^(\d{1,4})(?:[xX](\d{1,4}))?$)")
                                   .match(QString::fromStdString(options.size).remove(' '));
            const QSize given(match.captured(1).toInt(), match.captured(match.lastCapturedIndex()).toInt());
            if (given.isEmpty())
                throw std::runtime_error("expected a --size such as 224x224, found '" + options.size + "'");
            if ((size.width() > 0 && size.width() != given.width()) ||
                (size.height() > 0 && size.height() != given.height())) {
                throw std::runtime_error(fmt::format("expected the size of the input '{}', {}x{}, found --size {}",
                                                     input.name, size.width(), size.height(), options.size));
            }
            size = given;
        }
        if (size.isEmpty())
            throw std::runtime_error(
                fmt::format("the input '{}' has no fixed size; give one with --size WxH", input.name));
        for (const size_t count : {options.mean.size(), options.deviation.size()}) {
            if (count != 1 && std::cmp_not_equal(count, channels))
                throw std::runtime_error(
                    fmt::format("expected 1 or {} values of mean and std, found {}", channels, count));
        }
    }

    int64_t batch = 1;
    int64_t channels = 3;
    QSize size;
    bool hasBatch = true;
    bool channelsLast = false;
};

/// The decoder fills the missing part of a cut-off JPEG with grey. In a whole one, a marker ends the last scan.
bool isTruncatedJpeg(const QByteArray& bytes) {
    if (!bytes.startsWith("\xFF\xD8")) return false;
    for (qsizetype at = bytes.lastIndexOf("\xFF\xDA") + 2;
         (at = bytes.indexOf('\xFF', at) + 1) > 0 && at < bytes.size();) {
        const auto marker = static_cast<uint8_t>(bytes[at]);
        if (marker != 0 && (marker & 0xF8) != 0xD0) return false;
    }
    return true;
}

QImage decode(const Path& file) {
    QByteArray bytes = QByteArray::fromStdString(File::open(file).readAll());
    if (isTruncatedJpeg(bytes)) throw InputError(file, "expected an image, found a JPEG that is truncated");
    QBuffer buffer(&bytes);
    QImageReader reader(&buffer);
    reader.setAutoTransform(true);
    const QImage image = reader.read();
    if (image.isNull())
        throw InputError(
            file, "expected an image, found a file that cannot be decoded: " + reader.errorString().toStdString());
    return image;
}

QImage fitted(const QImage& image, QSize size, const std::string& mode) {
    if (image.size() == size) return image;
    if (mode == "stretch") return image.scaled(size, Qt::IgnoreAspectRatio, Qt::SmoothTransformation);
    if (mode == "crop") {
        constexpr double centre = 224.0 / 256; // as ImageNet models are evaluated
        const QSize part = (size.scaled(image.size(), Qt::KeepAspectRatio) * centre).expandedTo({1, 1});
        return fitted(
            image.copy({QPoint((image.width() - part.width()) / 2, (image.height() - part.height()) / 2), part}), size,
            "stretch");
    }
    const QImage inside = fitted(image, image.size().scaled(size, Qt::KeepAspectRatio).expandedTo({1, 1}), "stretch")
                              .convertToFormat(image.format());
    QImage padded(size, image.format());
    padded.fill(qRgb(114, 114, 114)); // as the YOLO family pads
    for (int y = 0; y < inside.height(); ++y)
        std::copy_n(inside.constScanLine(y), 4 * inside.width(), padded.scanLine(y));
    return padded;
}

class ImageSource : public SampleSource {
public:
    ImageSource(const Path& path, const Value& input, const ImageOptions& options)
        : SampleSource(path), m_type(input.type), m_options(resolved(options, input)), m_layout(input, m_options) {
        for (const Path& file : std::filesystem::is_directory(path) ? filesUnder(path) : std::vector{path}) {
            (isImageFile(file) ? m_files : m_skipped).push_back(file);
        }
    }

    [[nodiscard]] size_t items() const override { return m_files.size(); }
    [[nodiscard]] size_t batchSize() const override { return m_layout.batch; }
    [[nodiscard]] bool isSliced() const override { return m_layout.hasBatch; }
    [[nodiscard]] std::string fileOf(size_t item) const override {
        return m_files[item] == origin() ? origin().filename() : m_files[item].lexically_relative(origin());
    }

    [[nodiscard]] std::vector<std::string> notes() const override {
        if (m_skipped.empty()) return {};
        const std::string first = m_skipped[0].filename();
        return {m_skipped.size() == 1
                    ? fmt::format("Skipped 1 file that is not an image: {}.", first)
                    : fmt::format("Skipped {} files that are not images, such as {}.", m_skipped.size(), first)};
    }

    [[nodiscard]] Sample read(size_t sample) const override {
        const int64_t height = m_layout.size.height();
        const int64_t width = m_layout.size.width();
        Shape shape =
            m_layout.channelsLast ? Shape{height, width, m_layout.channels} : Shape{m_layout.channels, height, width};
        if (m_layout.hasBatch) shape.insert(shape.begin(), m_layout.batch);
        const Tensor tensor(DataType::Float32, shape);
        for (size_t i = 0; i < batchSize(); ++i) {
            const QImage image = decode(m_files[(sample * batchSize() + i) % items()]).convertToFormat(pixelFormat());
            write(fitted(image, m_layout.size, m_options.resize).convertToFormat(pixelFormat()),
                  &tensor.values<float>()[i * tensor.size() / batchSize()]);
        }
        return {tensor.convertedTo(m_type)};
    }

private:
    [[nodiscard]] QImage::Format pixelFormat() const {
        return m_layout.channels == 4 ? QImage::Format_ARGB32 : QImage::Format_RGB32;
    }

    void write(const QImage& image, float* values) const {
        const int64_t pixels = int64_t{image.width()} * image.height();
        const int64_t step = m_layout.channelsLast ? m_layout.channels : 1;
        const auto* const colours = reinterpret_cast<const QRgb*>(image.constBits());
        const auto luma = [](QRgb colour) {
            return (299 * qRed(colour) + 587 * qGreen(colour) + 114 * qBlue(colour) + 500) / 1000;
        };
        for (int64_t channel = 0; channel < m_layout.channels; ++channel) {
            std::array<float, 256> scaled{};
            for (int level = 0; level < 256; ++level) {
                scaled[level] = (static_cast<float>(level) - forChannel(m_options.mean, channel)) /
                                forChannel(m_options.deviation, channel);
            }
            const int shift = (m_options.bgr ? std::array{0, 8, 16, 24} : std::array{16, 8, 0, 24})[channel];
            float* const plane = values + (m_layout.channelsLast ? channel : channel * pixels);
            for (int64_t i = 0; i < pixels; ++i)
                plane[i * step] = scaled[m_layout.channels == 1 ? luma(colours[i]) : (colours[i] >> shift) & 0xFF];
        }
    }

    DataType m_type;
    ImageOptions m_options;
    ImageLayout m_layout;
    std::vector<Path> m_files;
    std::vector<Path> m_skipped;
};

} // namespace

const std::vector<ImagePreset>& imagePresets() {
    static const std::vector<ImagePreset> presets{
        {"0 to 255, unchanged", {"raw", {0}, {1}, false, "stretch"}},
        {"0 to 1", {"unit", {0}, {255}, false, "stretch"}},
        {"-1 to 1, as for MobileNet, Inception and ViT", {"signed", {127.5}, {127.5}, false, "stretch"}},
        {"ImageNet's mean and std, centre crop",
         {"imagenet", {123.675, 116.28, 103.53}, {58.395, 57.12, 57.375}, false, "crop"}},
        {"BGR less 104, 117, 123, centre crop", {"caffe", {104, 117, 123}, {1}, true, "crop"}},
        {"BGR, 0 to 255, letterbox", {"yolox", {0}, {1}, true, "letterbox"}},
    };
    return presets;
}

const std::vector<std::string>& resizeModes() {
    static const std::vector<std::string> modes{"stretch", "crop", "letterbox"};
    return modes;
}

bool isImageFile(const Path& file) {
    static const QList<QByteArray> formats = QImageReader::supportedImageFormats();
    return file.has_extension() && formats.contains(QByteArray::fromStdString(extensionOf(file).substr(1)));
}

std::shared_ptr<const SampleSource> openImageSource(const Path& path, const std::vector<Value>& inputs,
                                                    const ImageOptions& options) {
    return blaming(path, "cannot feed images to the model", [&] {
        if (inputs.size() != 1)
            throw std::runtime_error(
                fmt::format("expected a model with one input, found {}; use a .npz", inputs.size()));
        return std::make_shared<ImageSource>(path, inputs[0], options);
    });
}

} // namespace quantscope
