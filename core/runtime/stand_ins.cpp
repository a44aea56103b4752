#include "core/runtime/stand_ins.h"

#include <algorithm>

#include "core/model/graph_index.h"
#include "core/model/operators.h"
#include "core/runtime/session.h"

namespace quantscope {
namespace {

/// Whether this decodes weights or a bias for products alone. ONNX Runtime fuses those whatever their codes are.
bool decodesForProducts(const GraphIndex& index, const Node& node) {
    const Tensor* codes = node.op == "DequantizeLinear" ? index.constant(node.input(0)) : nullptr;
    const auto isForProduct = [&](const Node* reader) {
        return isProduct(reader->op) && !index.isFixed(reader->input(0));
    };
    return codes != nullptr && (isByte(codes->type()) || codes->type() == DataType::Int32) &&
           node.integer("block_size", 0) == 0 && index.soleConsumer(node.input(0)) == &node &&
           std::ranges::all_of(index.consumers(node.outputs[0]), isForProduct);
}

} // namespace

std::map<std::string, Tensor> replaceCodesWithStandIns(Graph& graph) {
    const GraphIndex index(graph);
    std::map<std::string, Tensor> withheld;
    std::vector<Node> nodes;
    std::vector<Value> outputs = graph.outputs;
    std::string last;
    for (const Node& node : graph.nodes) {
        if (decodesForProducts(index, node)) {
            const std::string& name = node.input(0);
            if (!last.empty()) { // the first codes stay, for the chain to start from
                const Tensor& codes = withheld[name] = *index.constant(name);
                nodes.push_back(hostNode(0, {last}, name, codes.type()));
                outputs.push_back({name, codes.type(), codes.shape()});
            }
            last = name;
        }
        nodes.push_back(node);
    }
    std::erase_if(graph.constants, [&](const auto& constant) { return withheld.contains(constant.first); });
    std::tie(graph.nodes, graph.outputs) = std::pair(std::move(nodes), std::move(outputs));
    return withheld;
}

} // namespace quantscope
