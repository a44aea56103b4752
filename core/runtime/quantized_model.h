#pragma once

#include <vector>

#include "core/runtime/integer_layer.h"

namespace quantscope {

/// A model as ONNX Runtime would run it, but with every integer product computed by our kernels, as on a target.
///
/// ONNX Runtime's fusion decides which nodes of a QDQ model run in integers, so we ask it for its optimised graph,
/// and replace the integer products in that with host nodes.
class QuantizedModel {
public:
    QuantizedModel(const Model& model, const Target& target, bool countPairs);
    QuantizedModel(const QuantizedModel&) = delete;
    QuantizedModel& operator=(const QuantizedModel&) = delete;

    /// On what had to be rewritten before ONNX Runtime could take the model.
    [[nodiscard]] const std::vector<std::string>& notes() const { return m_notes; }
    [[nodiscard]] const Model& fused() const { return m_fused; }
    [[nodiscard]] const GraphIndex& index() const { return m_index; }
    [[nodiscard]] const std::vector<IntegerLayer>& layers() const { return m_layers; }

    /// Where the node with this name is in layers().
    [[nodiscard]] std::optional<size_t> layerNamed(const std::string& name) const;

    /// The fused model, or a part of it, with host nodes in place.
    [[nodiscard]] Model lowered(Model model) const;

    /// Ids from here on are free for probes.
    [[nodiscard]] int64_t firstFreeId() const { return std::ssize(m_layers) + std::ssize(m_pools); }

    /// Runs one of our host nodes. `tallies` is empty, or has one for each of layers().
    void run(const HostCall& call, const RunMode& mode, std::span<LayerTally> tallies = {}) const;

private:
    std::vector<std::string> m_notes;
    Model m_fused;
    GraphIndex m_index;
    std::vector<IntegerLayer> m_layers;
    std::vector<const Node*> m_pools;
    std::map<std::string, size_t> m_ids;
};

} // namespace quantscope
