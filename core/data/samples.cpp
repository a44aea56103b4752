#include "core/data/samples.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>
#include <random>

#include "core/data/labels.h"

namespace quantscope {
namespace {

bool hasFiniteValue(const Tensor& tensor) {
    if (!isFloating(tensor.type()) || tensor.size() == 0) return true;
    const Tensor wide = tensor.convertedTo(DataType::Float32);
    return std::ranges::any_of(wide.values<const float>(), [](float value) { return std::isfinite(value); });
}

} // namespace

Dataset::Dataset(std::shared_ptr<const SampleSource> source, Path labelsFile)
    : m_source(std::move(source)),
      m_labelsFile(std::move(labelsFile)),
      m_samples((m_source->items() + m_source->batchSize() - 1) / m_source->batchSize()) {
    if (m_samples.empty()) throw InputError(m_source->origin(), "expected at least one sample, found none");
    std::iota(m_samples.begin(), m_samples.end(), 0);
    if (!m_labelsFile.empty()) m_labels = readLabels(m_labelsFile, *m_source);
}

Sample Dataset::read(size_t index) const {
    Sample sample = blaming(m_source->origin(), nameOf(index), [&] { return m_source->read(m_samples[index]); });
    if (!std::ranges::all_of(sample, hasFiniteValue)) {
        throw InputError(m_source->origin(),
                         fmt::format("{}: expected numbers, found an input with only NaN or infinity", nameOf(index)));
    }
    return sample;
}

std::string Dataset::nameOf(size_t index) const {
    const size_t item = m_samples[index] * m_source->batchSize();
    const std::string file = m_source->fileOf(item);
    return file.empty() ? fmt::format("sample {}", item) : file;
}

size_t Dataset::itemsIn(size_t index) const {
    return std::min(m_source->batchSize(), m_source->items() - m_samples[index] * m_source->batchSize());
}

size_t Dataset::items() const {
    return empty() ? 0 : (size() - 1) * m_source->batchSize() + itemsIn(size() - 1);
}

std::span<const int64_t> Dataset::labelsOf(size_t index) const {
    if (m_labels.empty()) return {};
    return std::span(m_labels).subspan(m_samples[index] * m_source->batchSize(), itemsIn(index));
}

std::pair<Dataset, Dataset> Dataset::split(size_t items) const {
    if (empty()) return {};
    // std::shuffle differs between standard libraries; the generator's own output does not.
    std::vector<size_t> order = m_samples;
    std::mt19937_64 random(0);
    for (size_t i = order.size(); i > 1; --i) std::swap(order[i - 1], order[random() % i]);

    const auto cut = order.begin() + static_cast<ptrdiff_t>(std::min(
                                         order.size(), (items + m_source->batchSize() - 1) / m_source->batchSize()));
    std::pair parts{*this, *this};
    parts.first.m_samples.assign(order.begin(), cut);
    parts.second.m_samples.assign(cut, order.end());
    std::ranges::sort(parts.first.m_samples);
    std::ranges::sort(parts.second.m_samples);
    return parts;
}

Dataset datasetOf(std::vector<Sample> samples) {
    class Held : public SampleSource {
    public:
        explicit Held(std::vector<Sample> samples) : SampleSource("memory"), m_samples(std::move(samples)) {}
        [[nodiscard]] size_t items() const override { return m_samples.size(); }
        [[nodiscard]] Sample read(size_t sample) const override { return m_samples[sample]; }

    private:
        std::vector<Sample> m_samples;
    };
    return Dataset(std::make_shared<Held>(std::move(samples)));
}

std::vector<Path> filesUnder(const Path& folder) {
    namespace fs = std::filesystem;
    std::vector<Path> files;
    blaming(folder, "cannot list it", [&] {
        for (auto entry = fs::recursive_directory_iterator(folder, fs::directory_options::follow_directory_symlink);
             entry != fs::end(entry); ++entry) {
            const std::string name = entry->path().filename();
            if (name.starts_with('.') || name == "__MACOSX") {
                entry.disable_recursion_pending();
            } else if (entry->is_regular_file()) {
                files.push_back(entry->path());
            }
        }
    });
    std::ranges::sort(files, [](const Path& a, const Path& b) { return ::strverscmp(a.c_str(), b.c_str()) < 0; });
    return files;
}

} // namespace quantscope
