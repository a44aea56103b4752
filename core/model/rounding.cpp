#include "core/model/rounding.h"

#include <numbers>

namespace quantscope {
namespace {

/// Starts the name of each of these nodes. Following their first inputs leads back to the source.
constexpr std::string_view marker = "quantscope.round/";

class Rounder {
public:
    explicit Rounder(GraphBuilder& builder) : m_builder(builder) {}

    std::string apply(const std::string& op, std::vector<std::string> inputs,
                      GraphBuilder::Attributes attributes = {}) {
        std::string output = m_builder.freshName(std::string(marker) + op);
        m_builder.add({op, std::move(inputs), {output}, std::move(attributes), output});
        return output;
    }
    std::string apply(const std::string& op, const std::string& input, float operand) {
        return apply(op, {input, m_builder.scalar(operand)});
    }

    std::string toElement(const std::string& value, const Element& element) {
        if (element.bits() == 8) {
            const std::string narrow = apply("Cast", {value}, {{"to", static_cast<int64_t>(element.type)}});
            return apply("Cast", {narrow}, {{"to", static_cast<int64_t>(DataType::Float32)}});
        }
        const std::string clamped =
            apply("Clip", {value, m_builder.scalar(-element.largest), m_builder.scalar(element.largest)});
        const std::string magnitude = apply("Abs", {clamped});
        const std::string coarse =
            apply("Where", {apply("Less", magnitude, 4), m_builder.scalar(1), m_builder.scalar(2)});
        const std::string step = apply("Where", {apply("Less", magnitude, 2), m_builder.scalar(0.5), coarse});
        return apply("Mul", {apply("Round", {apply("Div", {clamped, step})}), step});
    }

    std::string blockScale(const std::string& amax, const BlockSpec& spec, float tensorScale) {
        const float largest = spec.format->element.largest;
        if (spec.format->scaling == Scaling::TwoLevel) {
            const std::string wanted =
                apply("Max", apply("Div", amax, largest * tensorScale), elements::e4m3.values()[1]);
            return apply("Mul", toElement(wanted, elements::e4m3), tensorScale);
        }
        // The nearest power of two, and then a step to the right side of it: a float logarithm alone can miss by one.
        const bool isOcp = spec.rule == E8m0Rule::Ocp;
        const std::string ratio =
            apply("Max", apply("Div", amax, isOcp ? std::exp2(std::floor(std::log2(largest))) : largest), 0x1p-126F);
        const std::string exponent =
            apply("Round", {apply("Mul", apply("Log", {ratio}), std::numbers::log2e_v<float>)});
        const std::string nearest = apply("Pow", {m_builder.scalar(2), exponent});
        return apply("Where", {apply(isOcp ? "Greater" : "Less", {nearest, ratio}),
                               apply("Mul", nearest, isOcp ? 0.5F : 2.0F), nearest});
    }

    std::string inBlocks(const std::string& tensor, const BlockSpec& spec, float tensorScale, ReducedAxis axis) {
        // As [outer, 1, length, inner], a block's maximum is a MaxPool.
        const std::string shape = apply("Shape", {tensor});
        const auto sizeOf = [&](int64_t index) { return apply("Gather", {shape, m_builder.integers({index})}); };
        const std::string length = sizeOf(axis == ReducedAxis::Channels ? 1 : axis == ReducedAxis::Last ? -1 : -2);
        const std::string inner =
            axis == ReducedAxis::SecondLast ? sizeOf(-1) : m_builder.integers({axis == ReducedAxis::Last ? 1 : -1});
        const std::string outer = m_builder.integers({axis == ReducedAxis::Channels ? 0 : -1, 1});
        const std::string values =
            apply("Reshape", {tensor, apply("Concat", {outer, length, inner}, {{"axis", int64_t{0}}})});
        const Shape window{spec.blockSize, 1};
        const std::string amax =
            apply("MaxPool", {apply("Abs", {values})},
                  {{"kernel_shape", window}, {"strides", window}, {"pads", Shape{0, 0, spec.blockSize - 1, 0}}});

        const std::string blockOfEach = m_builder.blockIndices(apply("Squeeze", {length}), spec.blockSize);
        const std::string scales =
            apply("Gather", {blockScale(amax, spec, tensorScale), blockOfEach}, {{"axis", int64_t{2}}});
        return apply("Reshape",
                     {apply("Mul", {toElement(apply("Div", {values, scales}), spec.format->element), scales}), shape});
    }

private:
    GraphBuilder& m_builder;
};

} // namespace

ReducedAxis reducedAxisOf(const Node& product, size_t operand) {
    if (product.op.starts_with("Conv")) return ReducedAxis::Channels;
    const bool isTransposed = product.integer(operand == 0 ? "transA" : "transB", 0) != 0;
    return (operand == 0) != isTransposed ? ReducedAxis::Last : ReducedAxis::SecondLast;
}

std::string addRounding(GraphBuilder& builder, const std::string& tensor, const BlockSpec& spec, float tensorScale,
                        ReducedAxis axis) {
    Rounder rounder(builder);
    if (spec.blockSize > 0) return rounder.inBlocks(tensor, spec, tensorScale, axis);
    return rounder.apply("Mul", rounder.toElement(rounder.apply("Div", tensor, tensorScale), spec.format->element),
                         tensorScale);
}

Rounded beforeRounding(const GraphIndex& index, const std::string& tensor) {
    Rounded found{tensor, {}};
    const Element* element = nullptr;
    for (const Node* node = index.producer(tensor); node != nullptr && node->name.starts_with(marker);
         node = index.producer(found.source)) {
        found = {node->input(0), {}};
        if (node->op == "Cast") element = elements::ofType(static_cast<DataType>(node->integer("to", 0)));
        const Tensor* scale = node->op == "Div" ? index.constant(node->input(1)) : nullptr;
        if (scale == nullptr || element == nullptr) continue;
        const auto largest = static_cast<int64_t>(element->largest);
        found.range = Affine{scale->values<const float>()[0], 0, {-largest, largest}};
    }
    return found;
}

} // namespace quantscope
