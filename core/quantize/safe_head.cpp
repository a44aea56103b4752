#include "core/quantize/safe_head.h"

#include <algorithm>

#include "core/model/decode.h"
#include "core/model/graph_index.h"
#include "core/model/operators.h"
#include "core/model/weights.h"

namespace quantscope {
namespace {

/// The product that gives a language model's logits, or null.
const Node* headOf(const Model& model, const GraphIndex& index) {
    if (std::ranges::count(model.graph.inputs, "input_ids", &Value::name) == 0) return nullptr;
    const Node* node = index.producer("logits");
    while (node != nullptr && !isProduct(node->op))
        node = index.producer(node->input(index.isFixed(node->input(0)) ? 1 : 0));
    return node;
}

} // namespace

Recipe withSafeHead(Recipe recipe, const Model& model) {
    const Scheme scheme = recipe.scheme();
    if (scheme.weights == WeightFormat::Float || scheme.weightBlocks().format->element.bits() > 4 ||
        scheme.form != Form::Runtime)
        return recipe;
    const GraphIndex index(model.graph);
    const Node* head = headOf(model, index);
    const Tensor* weights = head != nullptr ? storedWeights(index, head->input(1)) : nullptr;
    const auto setsHead = [&](const LayerRule& rule) {
        return rule.matches(head->name) && rule.settings.contains("weights");
    };
    if (weights == nullptr || std::ranges::any_of(recipe.rules, setsHead)) return recipe;

    // ONNX Runtime keeps 8-bit blocks packed. It would decode any other 8-bit head again for each token.
    constexpr int64_t blockSize = 16;
    Settings eightBits{{"weights", "int8"}, {"activations", "float"}};
    if (weights->shape().size() == 2 &&
        WeightLayout(*head, head->op, weights->shape()).filters().depth() % blockSize == 0)
        eightBits = {{"weights", "int8"}, {"block-size", std::to_string(blockSize)}, {"activations", "dynamic"}};
    for (const Node* node : index.nodes()) {
        const size_t table = isEmbedding(index, *node) ? storedWeights(index, node->input(0))->size() : 0;
        if (node == head || table == weights->size() || (table > 0 && table < weights->size() / 10))
            recipe.rules.insert(recipe.rules.begin(), {node->name, eightBits});
    }
    return recipe;
}

} // namespace quantscope
