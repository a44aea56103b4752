#include "core/data/array_source.h"

#include <fmt/format.h>

#include <algorithm>

#include "core/data/implied_inputs.h"
#include "core/data/npy.h"
#include "core/model/onnx_file.h"

namespace quantscope {
namespace {

std::string expectation(const Value& input) {
    return fmt::format("{} {}", describe(input.type), input.shape ? describe(*input.shape) : "of any shape");
}

bool fits(std::span<const int64_t> found, std::span<const int64_t> expected) {
    return std::ranges::equal(found, expected,
                              [](int64_t size, int64_t wanted) { return wanted < 0 || size == wanted; });
}

[[noreturn]] void refuse(const Path& file, const Value& input, DataType type, const Shape& shape) {
    std::string hint;
    if (input.shape && shape.size() == 4 && input.shape->size() == 4) {
        const auto expected = std::span(*input.shape).subspan(1);
        if (fits(Shape{shape[3], shape[1], shape[2]}, expected))
            hint = "; it has channels last, and the model wants them first";
        if (fits(Shape{shape[2], shape[3], shape[1]}, expected))
            hint = "; it has channels first, and the model wants them last";
    }
    throw InputError(file, fmt::format("input '{}': expected {}, found {} {}{}", input.name, expectation(input),
                                       describe(type), describe(shape), hint));
}

Tensor asInput(const Tensor& tensor, const Value& input) {
    try {
        return tensor.convertedTo(input.type);
    } catch (const std::runtime_error& error) {
        throw std::runtime_error(fmt::format("input '{}': expected {}, found {}: {}", input.name, describe(input.type),
                                             describe(tensor.type()), error.what()));
    }
}

/// How one array feeds one input.
class Feed {
public:
    Feed(const Path& file, Array array, Value input) : m_array(std::move(array)), m_input(std::move(input)) {
        const std::span<const int64_t> shape = m_array.shape();
        const Shape expected = m_input.shape.value_or(Shape(shape.size(), -1));
        if (shape.empty() && fits(Shape(expected.size(), 1), expected)) {
            m_mode = Mode::Constant;
        } else if (!shape.empty() && fits(shape.subspan(1), expected)) {
            m_mode = Mode::Entries;
        } else if (!shape.empty() && !expected.empty() && fits(shape.subspan(1), std::span(expected).subspan(1))) {
            m_batchSize = std::max<int64_t>(expected[0], 1);
        } else if (shape.size() + 1 == expected.size() && fits(shape, std::span(expected).subspan(1)) &&
                   expected[0] <= 1) {
            m_mode = Mode::Single;
        } else {
            refuse(file, m_input, m_array.type(), m_array.shape());
        }
        // Bytes for a float input are pixels that missed their preprocessing; converting them would miscalibrate.
        if (isFloating(m_input.type) && isByte(m_array.type())) refuse(file, m_input, m_array.type(), m_array.shape());
    }

    [[nodiscard]] const std::string& name() const { return m_input.name; }
    [[nodiscard]] bool isConstant() const { return m_mode == Mode::Constant; }
    [[nodiscard]] bool isSliced() const { return m_mode != Mode::Entries; }
    [[nodiscard]] int64_t batchSize() const { return m_batchSize; }
    [[nodiscard]] int64_t items() const {
        return m_mode == Mode::Constant || m_mode == Mode::Single ? 1 : m_array.shape()[0];
    }
    [[nodiscard]] int64_t samples() const { return (items() + m_batchSize - 1) / m_batchSize; }

    [[nodiscard]] Tensor read(int64_t sample) const { return asInput(readAsStored(sample), m_input); }

private:
    enum class Mode : std::uint8_t { Slices, Entries, Single, Constant };

    [[nodiscard]] Tensor readAsStored(int64_t sample) const {
        Shape shape = m_array.shape();
        if (m_mode == Mode::Entries) return m_array.rows(sample, 1).reshaped({shape.begin() + 1, shape.end()});
        if (m_mode != Mode::Slices) {
            shape.insert(shape.begin(), m_input.shape.value_or(shape).size() - shape.size(), 1);
            return m_array.whole().reshaped(shape);
        }
        if ((sample + 1) * m_batchSize <= items()) return m_array.rows(sample * m_batchSize, m_batchSize);
        std::vector<Tensor> rows;
        for (int64_t i = 0; i < m_batchSize; ++i) rows.push_back(m_array.rows((sample * m_batchSize + i) % items(), 1));
        return Tensor::joined(rows);
    }

    Array m_array;
    Value m_input;
    Mode m_mode = Mode::Slices;
    int64_t m_batchSize = 1;
};

class ArrayFile : public SampleSource {
public:
    ArrayFile(const Path& file, std::vector<Value> inputs) : SampleSource(file), m_inputs(std::move(inputs)) {
        const std::map<std::string, Array> arrays = openArrays(file);
        const auto required = std::ranges::count_if(m_inputs, [](const Value& input) { return !isImplied(input); });
        for (const Value& input : m_inputs) {
            const bool onlyMatch = arrays.size() == 1 && required == 1 && !isImplied(input);
            const auto array = onlyMatch ? arrays.begin() : arrays.find(input.name);
            if (array != arrays.end()) {
                m_feeds.emplace_back(file, array->second, input);
            } else if (!isImplied(input)) {
                std::vector<std::string> names;
                for (const auto& [name, unused] : arrays)
                    names.push_back(name.empty() ? "one with no name; use a .npz" : "'" + name + "'");
                throw InputError(
                    file,
                    fmt::format("expected an array for the input '{}' ({}), found {}", input.name, expectation(input),
                                names.empty() ? "no arrays" : fmt::format("{}", fmt::join(names, ", "))));
            }
        }
        if (m_feeds.empty()) throw InputError(file, "it has no array for any input of the model");
        std::ranges::stable_partition(m_feeds, std::not_fn(&Feed::isConstant));
        for (const Feed& feed : m_feeds) {
            if (feed.isConstant() || feed.samples() == m_feeds[0].samples()) continue;
            throw InputError(
                file,
                fmt::format("expected the same number of samples for every input, found {} for '{}' and {} for '{}'",
                            m_feeds[0].samples(), m_feeds[0].name(), feed.samples(), feed.name()));
        }
    }

    [[nodiscard]] size_t items() const override { return m_feeds[0].items(); }
    [[nodiscard]] size_t batchSize() const override { return m_feeds[0].batchSize(); }
    [[nodiscard]] bool isSliced() const override { return m_feeds[0].isSliced(); }

    [[nodiscard]] Sample read(size_t sample) const override {
        std::map<std::string, Tensor> given;
        for (const Feed& feed : m_feeds) given[feed.name()] = feed.read(static_cast<int64_t>(sample));
        return completeSample(m_inputs, given);
    }

private:
    std::vector<Value> m_inputs;
    std::vector<Feed> m_feeds;
};

/// Files are opened for each read, since a folder may hold more than a process can keep open.
class ArrayFolder : public SampleSource {
public:
    ArrayFolder(const Path& folder, std::vector<Path> files, std::vector<Value> inputs)
        : SampleSource(folder), m_files(std::move(files)), m_inputs(std::move(inputs)) {
        for (const Path& file : m_files) {
            const ArrayFile opened(file, m_inputs);
            m_isSliced = m_isSliced && opened.isSliced() && opened.batchSize() == 1;
            m_starts.push_back(m_starts.back() + (opened.items() + opened.batchSize() - 1) / opened.batchSize());
        }
    }

    [[nodiscard]] size_t items() const override { return m_starts.back(); }
    [[nodiscard]] bool isSliced() const override { return m_isSliced; }
    [[nodiscard]] std::string fileOf(size_t item) const override {
        return m_files[fileIndex(item)].lexically_relative(origin());
    }

    [[nodiscard]] Sample read(size_t sample) const override {
        return ArrayFile(m_files[fileIndex(sample)], m_inputs).read(sample - m_starts[fileIndex(sample)]);
    }

private:
    [[nodiscard]] size_t fileIndex(size_t sample) const {
        return std::ranges::upper_bound(m_starts, sample) - m_starts.begin() - 1;
    }

    std::vector<Path> m_files;
    std::vector<Value> m_inputs;
    std::vector<size_t> m_starts{0};
    bool m_isSliced = true;
};

/// Folders of input_0.pb, input_1.pb and so on, each one whole sample.
class TestDataSets : public SampleSource {
public:
    TestDataSets(const Path& folder, std::vector<Path> firstInputs, std::vector<Value> inputs)
        : SampleSource(folder), m_firstInputs(std::move(firstInputs)), m_inputs(std::move(inputs)) {}

    [[nodiscard]] size_t items() const override { return m_firstInputs.size(); }
    [[nodiscard]] std::string fileOf(size_t item) const override {
        return m_firstInputs[item].parent_path().filename();
    }
    [[nodiscard]] bool isSliced() const override { return false; }

    [[nodiscard]] Sample read(size_t sample) const override {
        std::map<std::string, Tensor> given;
        for (size_t i = 0; i < m_inputs.size(); ++i) {
            const Path file = m_firstInputs[sample].parent_path() / fmt::format("input_{}.pb", i);
            if (isImplied(m_inputs[i]) && !std::filesystem::exists(file)) continue;
            const auto [name, tensor] = loadTensor(file);
            const auto named = std::ranges::find(m_inputs, name, &Value::name);
            const Value& input = named != m_inputs.end() ? *named : m_inputs[i];
            if (input.shape && !fits(tensor.shape(), *input.shape)) refuse(file, input, tensor.type(), tensor.shape());
            given[input.name] = asInput(tensor, input);
        }
        return completeSample(m_inputs, given);
    }

private:
    std::vector<Path> m_firstInputs;
    std::vector<Value> m_inputs;
};

bool isNumpyFile(const Path& file) {
    return extensionOf(file) == ".npy" || extensionOf(file) == ".npz";
}

} // namespace

bool isArrayFile(const Path& file) {
    return isNumpyFile(file) || file.filename() == "input_0.pb";
}

std::shared_ptr<const SampleSource> openArraySource(const Path& path, const std::vector<Value>& inputs) {
    if (!std::filesystem::is_directory(path)) {
        File::open(path);
        if (!isNumpyFile(path))
            throw InputError(path,
                             "expected a .npy file, a .npz file, an image or a folder, found a file of another kind");
        return std::make_shared<ArrayFile>(path, inputs);
    }
    std::vector<Path> files = filesUnder(path);
    std::erase_if(files, std::not_fn(isArrayFile));
    if (std::ranges::none_of(files, isNumpyFile)) return std::make_shared<TestDataSets>(path, files, inputs);
    std::erase_if(files, std::not_fn(isNumpyFile));
    return std::make_shared<ArrayFolder>(path, files, inputs);
}

} // namespace quantscope
