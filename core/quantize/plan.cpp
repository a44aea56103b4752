#include "core/quantize/plan.h"

#include <algorithm>

#include "core/base/parallel.h"
#include "core/model/operators.h"
#include "core/quantize/flat_ends.h"
#include "core/quantize/ranges.h"

namespace quantscope {
namespace {

Recipe withoutUnreached(const GraphIndex& index, Recipe recipe, const Calibration& calibration,
                        std::vector<std::string>& unreached) {
    const Placement placement(index, recipe);
    const std::function<bool(const std::string&)> isUnseen = [&](const std::string& name) {
        const auto tensor = placement.tensors.find(name);
        if (tensor == placement.tensors.end()) return false;
        return tensor->second.copyOf.empty() ? calibration.tensors.at(name).extent().isEmpty()
                                             : isUnseen(tensor->second.copyOf);
    };
    for (const Node* node : index.nodes()) {
        if (!placement.integerNodes.contains(node)) continue;
        const Node* next = index.soleConsumer(node->outputs[0]);
        const bool seen = std::ranges::none_of(node->inputs, isUnseen) &&
                          std::ranges::none_of(node->outputs, isUnseen) &&
                          !(next != nullptr && clampOf(index, *next) && isUnseen(next->outputs[0]));
        if (seen) continue;
        recipe.rules.push_back({node->name, {{"activations", "float"}}});
        if (isProduct(node->op)) unreached.push_back(node->name);
    }
    return recipe;
}

} // namespace

Plan::Plan(const Model& model, const GraphIndex& index, const Recipe& recipe, const Calibration& calibration)
    : recipe(withoutUnreached(index, recipe, calibration, unreached)), placement(index, this->recipe) {
    const TensorRanges ranges = usefulRanges(recordedFlatEnds(model), recordedFactors(model), calibration);
    std::vector<std::string> names;
    for (const auto& [name, tensor] : placement.tensors) {
        if (tensor.copyOf.empty()) names.push_back(name);
    }
    mapReduce(
        names.size(),
        [&](size_t i) {
            const QuantizedTensor& tensor = placement.tensors.at(names[i]);
            const auto useful = ranges.find(names[i]);
            const auto clamp = tensor.activation != nullptr ? clampOf(index, *tensor.activation) : std::nullopt;
            return chooseFormat(calibration.tensors.at(names[i]), tensor.scheme,
                                clamp                    ? Extent{clamp->first, clamp->second}
                                : useful != ranges.end() ? useful->second
                                                         : unlimited);
        },
        [&](size_t i, const Affine& format) {
            const QuantizedTensor& tensor = placement.tensors.at(names[i]);
            formats[names[i]] = tensor.isResult ? withShares(format, tensor.scheme) : format;
        });

    const std::function<Affine(const std::string&)> resolve = [&](const std::string& name) {
        const QuantizedTensor& tensor = placement.tensors.at(name);
        if (!tensor.copyOf.empty()) return resolve(tensor.copyOf);
        if (tensor.joinedInto.empty() || tensor.scheme.lowShare != 1 || tensor.scheme.highShare != 1)
            return formats.at(name);
        const Affine joined = resolve(tensor.joinedInto);
        const bool keepsFusion = tensor.activation == nullptr || enforces(joined, index, *tensor.activation);
        return keepsFusion && joined.codes == formats.at(name).codes ? joined : formats.at(name);
    };
    for (const auto& [name, tensor] : placement.tensors) formats[name] = resolve(name);

    for (const Node* conv : placement.roundingByChannel) {
        const std::string& input = conv->input(0);
        const auto seen = calibration.channels.find(input);
        if (seen != calibration.channels.end() && std::ssize(seen->second.extents) == conv->integer("group", 1))
            channelFormats[conv] = chooseFormats(seen->second, this->recipe.schemeFor(conv->name));
    }
}

std::span<const Affine> Plan::formatsByChannel(const Node& node) const {
    return channelFormats.contains(&node) ? std::span(channelFormats.at(&node)) : std::span<const Affine>();
}

bool Plan::enforces(const Affine& format, const GraphIndex& index, const Node& activation) {
    const auto limits = clampOf(index, activation);
    return limits && format.quantize(limits->first) == format.codes.min &&
           format.quantize(limits->second) == format.codes.max;
}

} // namespace quantscope
