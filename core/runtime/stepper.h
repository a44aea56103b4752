#pragma once

#include <functional>
#include <map>
#include <span>

#include "core/base/progress.h"
#include "core/data/samples.h"

namespace quantscope {

/// Runs a model's main graph one node at a time on a few samples, so that a node can be changed in the light of what
/// reaches it. A tensor is dropped after its last reader.
class Stepper {
public:
    using Change = std::function<Tensor(const std::string& name, const Tensor& value)>;

    Stepper(const Model& model, std::span<const Sample> samples, const Progress& progress);

    /// The next node of the model, with these constants in place of its own. The changes, if given,
    /// apply to each tensor as it is read and as it is written. Throws where a value is not a plain tensor.
    void run(const Node& node, const std::map<std::string, Tensor>& constants = {}, const Change& onRead = {},
             const Change& onWrite = {});

    /// One for each sample.
    [[nodiscard]] const std::vector<Tensor>& values(const std::string& tensor) const { return m_values.at(tensor); }

private:
    const Model& m_model;
    const Progress& m_progress;
    int64_t m_samples;
    std::map<std::string, std::vector<Tensor>> m_values;
    std::map<std::string, int> m_readersLeft;
};

} // namespace quantscope
