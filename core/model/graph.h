#pragma once

// An ONNX model as plain values. Copying one is cheap, because tensors share their memory.

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <unordered_set>
#include <variant>
#include <vector>

#include "core/base/error.h"
#include "core/base/tensor.h"

namespace quantscope {

inline constexpr const char* microsoftDomain = "com.microsoft";

/// Starts the name of a node that we added around a layer, and that is no layer itself.
inline constexpr std::string_view helperPrefix = "quantscope.";

/// The metadata entry in which our exports record their recipe.
inline constexpr const char* recipeKey = "quantscope.recipe";

/// A protobuf message that passes through untouched.
struct Opaque {
    std::string bytes;

    bool operator==(const Opaque&) const = default;
};

using Attribute = std::variant<int64_t, float, std::string, std::vector<int64_t>, Tensor, Opaque>;

struct Graph;

struct Node {
    std::string op;
    std::vector<std::string> inputs; ///< "" for an optional one left out
    std::vector<std::string> outputs;
    std::map<std::string, Attribute> attributes;
    std::string name;
    std::string domain;        ///< "" for ONNX's own
    std::vector<Graph> bodies; ///< of If, Loop and Scan

    /// "" beyond the last.
    [[nodiscard]] const std::string& input(size_t index) const;

    template <class T>
    [[nodiscard]] T attribute(const std::string& key, const T& fallback) const {
        const auto found = attributes.find(key);
        const T* value = found == attributes.end() ? nullptr : std::get_if<T>(&found->second);
        return value != nullptr ? *value : fallback;
    }
    [[nodiscard]] int64_t integer(const std::string& key, int64_t fallback) const { return attribute(key, fallback); }
};

/// What a graph declares about a tensor.
struct Value {
    std::string name;
    DataType type = DataType::Undefined; ///< also for sequences and maps
    std::optional<Shape> shape;          ///< -1 for a free dimension
    Opaque declaration;                  ///< the file's own, with its dimension names; empty for one that we made
};

struct Graph {
    std::vector<Node> nodes; ///< in topological order
    std::vector<Value> inputs;
    std::vector<Value> outputs;
    std::map<std::string, Tensor> constants;
    std::map<std::string, Value> inferred; ///< what is known of inner tensors; never saved
    std::string role;                      ///< for a body, the attribute that holds it
    Opaque rest;
};

struct Model {
    Path file; ///< where it, or the model that it was made from, was read
    Graph graph;
    std::map<std::string, int64_t> opsets;
    std::map<std::string, std::string> metadata;
    uint64_t fileBytes = 0; ///< with external data
    Opaque rest;

    [[nodiscard]] int64_t opset() const;

    /// Copies of such a model's weights wait in temporary files, so that memory holds one tensor at a time.
    [[nodiscard]] bool isVeryLarge() const { return fileBytes > uint64_t{1} << 30; }
};

/// Visits a graph's bodies, and then the graph, so that the visitor may change the list of nodes.
void forEachGraph(Graph& graph, const std::function<void(Graph&)>& visit);

/// Visits every node in order, each before the nodes of its bodies.
void forEachNode(const Graph& graph, const std::function<void(const Node&, const Graph& owner)>& visit);

/// Drops the nodes and constants that no output depends on.
void removeUnused(Graph& graph);

/// Hands out names that a graph does not use yet.
class NameSource {
public:
    NameSource() = default;
    explicit NameSource(const Graph& graph);

    /// `wish`, or that with a number added.
    std::string take(const std::string& wish);

private:
    std::unordered_set<std::string> m_taken;
    std::map<std::string, int> m_lastNumber;
};

} // namespace quantscope
