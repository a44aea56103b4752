#include "core/tune/input_choice.h"

#include "core/model/adjusted_inputs.h"
#include "core/model/tied_weights.h"
#include "core/quantize/placement.h"

namespace quantscope {
namespace {

bool isPlainProduct(const Node& node) {
    return (node.op == "MatMul" || node.op == "Gemm") && node.integer("transA", 0) == 0 &&
           node.attribute("alpha", 1.0F) == 1 && node.attribute("beta", 1.0F) == 1;
}

} // namespace

std::optional<Model> rangedWhereUseful(const Model& model, const Recipe& recipe, const Calibration& calibration) {
    constexpr double leastWaste = 3;
    const GraphIndex index(model.graph);
    const Placement placement(index, recipe);
    // A vector would leave the result with no axis for the peaks to meet.
    const auto isMatrix = [&](const std::string& operand) {
        const auto seen = calibration.channels.find(operand);
        return index.shapeOf(operand).value_or(Shape()).size() > 1 ||
               (seen != calibration.channels.end() && seen->second.count > 0);
    };
    RowRanges ranges;
    for (const Node* node : index.nodes()) {
        const auto input = placement.tensors.find(node->input(0));
        if (!isPlainProduct(*node) || !placement.integerNodes.contains(node) || input == placement.tensors.end() ||
            input->second.isResult || !isMatrix(node->input(1)) || !recipe.schemeFor(node->name).rowRanges)
            continue;
        const ChannelSummary& seen = calibration.channels.at(node->input(0));
        if (seen.rows == 0) continue;
        const Extent& extent = calibration.tensors.at(node->input(0)).extent();
        const double usualPeak = std::exp2(seen.logRowPeaks / static_cast<double>(seen.rows));
        // Far smaller rows matter little, and a shallow negative side, like GELU's, then needs no Abs and few codes.
        const auto leastPeak = static_cast<float>(usualPeak / 4);
        // Queries gain little, and ONNX Runtime would move their Transpose in among the new nodes.
        if (extent.low < 0 && !index.isFixed(node->input(1))) continue;
        if (std::max(-extent.low, extent.high) > leastWaste * usualPeak)
            ranges[node->name] = {leastPeak, extent.low < -leastPeak};
    }
    return ranges.empty() ? std::nullopt : std::optional(withRowRanges(model, ranges));
}

std::vector<const Node*> centrableProducts(const GraphIndex& index, const Recipe& recipe) {
    std::vector<const Node*> products;
    for (const auto& [table, product] : tiedProducts(index)) {
        if (isPlainProduct(*product) && recipe.schemeFor(product->name).activations != ActivationFormat::Float)
            products.push_back(product);
    }
    return products;
}

std::optional<Model> centredWhereUseful(const Model& model, const Recipe& recipe, const Calibration& calibration) {
    const GraphIndex index(model.graph);
    Centres centres;
    for (const Node* product : centrableProducts(index, recipe)) {
        const ChannelSummary& seen = calibration.channels.at(product->input(0));
        std::vector<float> means;
        double power = 0;
        double constantPower = 0;
        for (size_t i = 0; i < seen.sums.size(); ++i) {
            const double mean = seen.sums[i] / static_cast<double>(seen.count);
            means.push_back(static_cast<float>(mean));
            power += seen.squares[i] / static_cast<double>(seen.count);
            constantPower += mean * mean;
        }
        if (constantPower > power / 2) centres[product->name] = std::move(means);
    }
    return centres.empty() ? std::nullopt : std::optional(withCentredInputs(model, centres));
}

} // namespace quantscope
