#pragma once

#include <optional>

#include "core/conv/device.h"
#include "core/conv/target.h"
#include "core/model/operators.h"
#include "core/runtime/session.h"

namespace quantscope {

/// What one run found in one integer layer.
struct LayerTally {
    std::vector<uint64_t> saturated; ///< pairs, for each output channel

    /// The output's largest distance from real arithmetic on the dequantized operands, in output steps.
    std::optional<double> deviationSteps;

    void merge(const LayerTally& other);
    [[nodiscard]] uint64_t saturatedPairs() const;
};

struct RunMode {
    bool clampPairs = false;
    bool measureDeviation = false; ///< costs a second pass

    /// Called with the input of each product in which some pair saturated.
    std::function<void(size_t layer, const Activations& input, const LayerTally& tally)> onSaturation;
};

/// A convolution or matrix product on 8-bit codes, computed by our kernels as a target would. It stands for
/// QLinearConv, ConvInteger, QLinearMatMul, MatMulInteger, MatMulIntegerToFloat or QGemm.
class IntegerLayer {
public:
    static bool canRun(const Node& node);

    /// Without `countPairs`, a target with exact sums skips the counting.
    IntegerLayer(const Node& node, const GraphIndex& index, const Target& target, bool countPairs);

    [[nodiscard]] const Node& node() const { return m_node; }
    [[nodiscard]] Node asHostNode(int64_t id) const;
    void run(const HostCall& call, const RunMode& mode, LayerTally& tally) const;

    /// Null where the weights are not constant.
    [[nodiscard]] const Filters* filters() const { return m_weights ? &m_weights->filters : nullptr; }
    [[nodiscard]] Pairing pairing() const { return m_weights ? m_weights->pairing : Pairing::None; }
    [[nodiscard]] const std::string& weightsName() const { return m_parts.operands[1].codes; }

    /// Weight pairs that could clamp on some input. Zero proves that the layer cannot saturate.
    [[nodiscard]] std::optional<uint64_t> riskyPairs() const;

    /// How many times the largest sum that any input can cause could double, and still fit int32. Negative if it can
    /// overflow.
    [[nodiscard]] std::optional<double> headroomBits() const;

private:
    struct Weights {
        Tensor rows;
        Filters filters;
        Pairing pairing;
        std::shared_ptr<const LoadedFilters> loaded;
    };
    using Operands = std::map<std::string, Tensor>;

    [[nodiscard]] Weights pack(const Tensor& stored, const Tensor& zeroPoints, bool unsignedInput) const;
    void runConvolution(const HostCall& call, Operands& operands, const RunMode& mode, LayerTally& tally) const;
    void runMatrixProduct(const HostCall& call, Operands& operands, const RunMode& mode, LayerTally& tally) const;
    void compute(size_t id, Activations input, const Weights& weights, Operands& operands, const Tensor& output,
                 const RunMode& mode, LayerTally& tally) const;

    Node m_node;
    QuantizedNode m_parts;
    Target m_target;
    bool m_countPairs;
    bool m_signedInput = false;
    DataType m_outputType;
    Operands m_constants;
    std::vector<std::string> m_variables;
    std::optional<Weights> m_weights;
};

} // namespace quantscope
