#include "core/quantize/flat_ends.h"

#include <algorithm>
#include <deque>
#include <utility>

#include "core/model/operators.h"

namespace quantscope {
namespace {

using Curve = std::vector<float>;

/// From -2^20 to 2^20, in steps of a sixteenth of an octave.
const Curve& abscissae() {
    static const Curve points = [] {
        Curve all;
        for (int step = -32; step <= 320; ++step) {
            for (const float sign : {-1.0F, 1.0F}) all.push_back(sign * std::exp2(static_cast<float>(step) / 16));
        }
        std::ranges::sort(all);
        return all;
    }();
    return points;
}

/// Empty for an operator that is not one of those that activation functions are made of.
std::function<float(float, float)> functionOf(const GraphIndex& index, const Node& node) {
    const auto ramp = [](float x, float slope, float offset) { return std::clamp(slope * x + offset, 0.0F, 1.0F); };
    static const std::map<std::string, std::function<float(float, float)>> plain{
        {"Add", std::plus()},
        {"Sub", std::minus()},
        {"Mul", std::multiplies()},
        {"Div", std::divides()},
        {"Erf", [](float x, float) { return std::erf(x); }},
        {"Tanh", [](float x, float) { return std::tanh(x); }},
        {"Sigmoid", [](float x, float) { return 1 / (1 + std::exp(-x)); }},
        {"Gelu", [](float x, float) { return x * std::erfc(-x / std::sqrt(2.0F)) / 2; }},
        {"HardSwish", [ramp](float x, float) { return x * ramp(x, 1.0F / 6, 0.5F); }}};
    if (const auto limits = clampOf(index, node))
        return [limits = *limits](float x, float) { return std::min(std::max(x, limits.first), limits.second); };
    if (node.op == "HardSigmoid")
        return [=, slope = node.attribute("alpha", 0.2F), offset = node.attribute("beta", 0.5F)](float x, float) {
            return ramp(x, slope, offset);
        };
    return plain.contains(node.op) ? plain.at(node.op) : nullptr;
}

/// The functions of one tensor that the rest of the graph reads, by the name of their result.
std::map<std::string, Curve> functionsOf(const GraphIndex& index, const std::string& tensor) {
    std::map<std::string, Curve> curves{{tensor, abscissae()}};
    const auto operand = [&](const std::string& name) {
        const Tensor* constant = index.constant(name);
        if (curves.contains(name)) return curves[name];
        if (!name.empty() && (constant == nullptr || constant->size() != 1)) return Curve();
        return Curve(abscissae().size(), name.empty() ? 0 : constant->toVector<float>()[0]);
    };
    std::set<const Node*> followed;
    for (std::deque<std::string> fresh{tensor}; !fresh.empty(); fresh.pop_front()) {
        for (const Node* node : index.consumers(fresh.front())) {
            const auto function = functionOf(index, *node);
            Curve first = operand(node->input(0));
            const Curve second = operand(node->input(1));
            if (!function || first.empty() || second.empty() || !followed.insert(node).second) continue;
            std::ranges::transform(first, second, first.begin(), function);
            curves[fresh.emplace_back(node->outputs[0])] = std::move(first);
        }
    }
    std::erase_if(curves, [&](const auto& curve) {
        const auto isFollowed = [&](const Node* reader) { return followed.contains(reader); };
        return !index.isOutput(curve.first) && std::ranges::all_of(index.consumers(curve.first), isFollowed);
    });
    return curves;
}

Extent steepPart(const Curve& curve) {
    const auto isNear = [&](float x) { return std::abs(x) <= 4; };
    const auto start = curve.begin() + (std::ranges::find_if(abscissae(), isNear) - abscissae().begin());
    const Extent near = extentOf({start, start + std::ranges::count_if(abscissae(), isNear)});
    const float tolerance = 1e-3F * std::min(near.high - near.low, 2.0F);
    size_t low = 0;
    size_t high = curve.size() - 1;
    while (low < high && std::abs(curve[low + 1] - curve.front()) <= tolerance) ++low;
    while (high > low && std::abs(curve[high - 1] - curve.back()) <= tolerance) --high;
    return {low > 0 ? std::min(abscissae()[low], 0.0F) : -INFINITY,
            high + 1 < curve.size() ? std::max(abscissae()[high], 0.0F) : INFINITY};
}

} // namespace

TensorRanges findFlatEnds(const GraphIndex& index, const Placement& placement) {
    // At a model's outputs, even a score that is nearly zero may be looked at.
    std::set<std::string> feedsProduct;
    for (auto node = index.nodes().rbegin(); node != index.nodes().rend(); ++node) {
        if (isProduct((*node)->op) || feedsProduct.contains((*node)->outputs[0]))
            feedsProduct.insert((*node)->inputs.begin(), (*node)->inputs.end());
    }
    TensorRanges ends;
    for (const auto& [name, tensor] : placement.tensors) {
        if (!tensor.isResult || !tensor.copyOf.empty() || !feedsProduct.contains(name) ||
            tensor.scheme.calibration != CalibrationMethod::Auto)
            continue;
        Extent steep;
        for (const auto& [result, curve] : functionsOf(index, name)) steep.merge(steepPart(curve));
        if (tensor.activation == nullptr && !steep.isEmpty() && (std::isfinite(steep.low) || std::isfinite(steep.high)))
            ends[name] = steep;
    }
    return ends;
}

TensorRanges usefulRanges(const TensorRanges& ends, const ChannelFactors& factors, const Calibration& calibration) {
    TensorRanges ranges = ends;
    for (auto& [name, range] : ranges) {
        const auto seen = calibration.channels.find(name);
        if (!factors.contains(name)) continue;
        const Extent steep = std::exchange(range, {-INFINITY, INFINITY});
        if (seen == calibration.channels.end() || seen->second.extents.size() != factors.at(name).size()) continue;
        range = {0, 0};
        for (size_t i = 0; i < seen->second.extents.size(); ++i) {
            // Other samples may go further than those seen.
            const Extent& extent = seen->second.extents[i];
            range.merge({std::max(1.2F * extent.low, steep.low / factors.at(name)[i]),
                         std::min(1.2F * extent.high, steep.high / factors.at(name)[i])});
        }
    }
    return ranges;
}

} // namespace quantscope
