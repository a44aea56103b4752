#pragma once

#include <memory>
#include <string>
#include <vector>

#include "core/model/graph.h"

namespace quantscope {

/// What one run of a model takes: a tensor for each input, in the model's order.
using Sample = std::vector<Tensor>;

/// Items (images, rows or files) that are read on demand, from any thread. A model with a fixed batch size takes
/// several in one sample, and its last sample is filled up from the first items.
class SampleSource {
public:
    explicit SampleSource(Path origin) : m_origin(std::move(origin)) {}
    SampleSource(const SampleSource&) = delete;
    SampleSource& operator=(const SampleSource&) = delete;
    virtual ~SampleSource() = default;

    [[nodiscard]] const Path& origin() const { return m_origin; }
    [[nodiscard]] virtual size_t items() const = 0;
    [[nodiscard]] virtual size_t batchSize() const { return 1; }
    [[nodiscard]] virtual Sample read(size_t sample) const = 0;

    /// Its file's path under the origin, or "" for a row of an array.
    [[nodiscard]] virtual std::string fileOf(size_t /*item*/) const { return {}; }

    /// Whether samples are slices along the batch axis, and not whole tensors listed one after another.
    [[nodiscard]] virtual bool isSliced() const { return true; }

    /// What a user should know about how the data was read.
    [[nodiscard]] virtual std::vector<std::string> notes() const { return {}; }

private:
    Path m_origin;
};

inline constexpr int64_t noLabel = -1;

/// Some or all of a source's samples, with their labels.
class Dataset {
public:
    Dataset() = default;

    /// `labelsFile` may be empty; see readLabels.
    explicit Dataset(std::shared_ptr<const SampleSource> source, Path labelsFile = {});

    [[nodiscard]] size_t size() const { return m_samples.size(); }
    [[nodiscard]] bool empty() const { return m_samples.empty(); }
    [[nodiscard]] const SampleSource& source() const { return *m_source; }

    /// Throws for an input with no finite value.
    [[nodiscard]] Sample read(size_t index) const;

    /// A file name or a row number, for messages.
    [[nodiscard]] std::string nameOf(size_t index) const;

    /// Items in a sample, or in all of them, not counting those that fill up the last batch.
    [[nodiscard]] size_t itemsIn(size_t index) const;
    [[nodiscard]] size_t items() const;

    [[nodiscard]] const Path& labelsFile() const { return m_labelsFile; }
    [[nodiscard]] std::span<const int64_t> labelsOf(size_t index) const;

    /// About `items` items, and the rest. They are drawn by a fixed-seed shuffle, and each part keeps its order.
    [[nodiscard]] std::pair<Dataset, Dataset> split(size_t items) const;

private:
    std::shared_ptr<const SampleSource> m_source;
    Path m_labelsFile;
    std::vector<int64_t> m_labels;
    std::vector<size_t> m_samples;
};

/// Samples that are already in memory.
Dataset datasetOf(std::vector<Sample> samples);

/// The files under a folder, at any depth, in natural order ("2" before "10"). Hidden ones are left out.
std::vector<Path> filesUnder(const Path& folder);

} // namespace quantscope
