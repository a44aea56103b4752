#pragma once

// ONNX Runtime, on the calling thread, with a way for our own code to run inside its graphs.

#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "core/model/graph.h"

namespace quantscope {

/// A node whose work is done by the handler given to Session::run, which knows it by `id`.
Node hostNode(int64_t id, std::vector<std::string> inputs, std::string output, DataType outputType);

/// What a host node is asked to do. Its inputs live only for the call.
struct HostCall {
    int64_t id;
    std::vector<Tensor> inputs;
    std::function<Tensor(const Shape&)> allocateOutput;
};
using HostHandler = std::function<void(const HostCall&)>;

/// Tensors to be shown together to the handler, as a call with this id and no output.
struct Probe {
    int64_t id;
    std::vector<std::string> tensors;
};

/// Adds probes, listed in the order of the graph. Each runs as soon as its tensors exist, and lets them go.
void addProbes(Graph& graph, const std::vector<Probe>& probes);

enum class Optimisation : std::uint8_t {
    None,
    Fold,  ///< constants, batch norm and no-ops are folded, using only standard operators
    Fuse,  ///< and quantized patterns become integer operators, exactly as in Stock
    Stock, ///< ONNX Runtime's default
    Quick, ///< Stock, for a graph that is folded or fused already
};

/// A loaded model. Any number of threads may run it at once. Failures throw an InputError that names its file.
class Session {
public:
    /// A session copies and packs its weights. Told that few `runs` will come, it reads them where they lie instead.
    Session(const Model& model, Optimisation optimisation, size_t runs = SIZE_MAX);

    /// Inputs and outputs are in the model's order. An output that is not a plain tensor comes back empty.
    std::vector<Tensor> run(std::span<const Tensor> inputs, const HostHandler& handler = {}) const;

private:
    struct State;
    std::shared_ptr<State> m_state;
};

/// The graph that ONNX Runtime makes of a model. On x86 it turns int8
/// activations into uint8, unless `keepSigned` is set.
Model optimised(const Model& model, Optimisation optimisation, bool keepSigned = false);

} // namespace quantscope
