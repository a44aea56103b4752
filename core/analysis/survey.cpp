#include "core/analysis/survey.h"

#include <algorithm>

#include "core/base/parallel.h"
#include "core/kernels/blocks.h"
#include "core/kernels/nibbles.h"
#include "core/measure/layer_meter.h"
#include "core/model/decode.h"

namespace quantscope {
namespace {

/// Rows are taken a few at a time, so that all formats find them in the cache.
constexpr int64_t sliceValues = 1 << 15;

/// The sweep over block sizes takes about this many weights of a layer, in evenly spaced slices.
constexpr int64_t sweptValues = 1 << 19;

FormatFigures measure(const Tensor& rows, const BlockSpec& spec, float amax) {
    const BlockTensor blocks = quantizeBlocks(rows, spec, amax);
    const Tensor decoded = dequantizeBlocks(blocks);
    const std::span<const float> before = rows.values<const float>();
    const std::span<const float> after = decoded.values<const float>();
    FormatFigures figures{errorSums(before, after), blocks.bitsPerWeight()};

    uint32_t flushed = 0;
#pragma omp simd reduction(+ : flushed)
    for (size_t i = 0; i < before.size(); ++i)
        flushed += static_cast<uint32_t>(before[i] != 0) & static_cast<uint32_t>(after[i] == 0);
    figures.flushed = flushed;

    // Only a scale that was rounded down can clip.
    if (spec.format->scaling != Scaling::TwoLevel &&
        (spec.format->scaling != Scaling::E8m0 || spec.rule != E8m0Rule::Ocp))
        return figures;
    const float* scale = blocks.scales.values<const float>().data();
    for (int64_t row = 0, length = rows.shape()[1]; row < std::ssize(before); row += length) {
        for (int64_t start = 0; start < length; start += blocks.blockSize) {
            const float limit = *scale++ * blocks.element.largest * (1 + 1e-6F);
            figures.clipped +=
                std::ranges::count_if(before.subspan(row + start, std::min(blocks.blockSize, length - start)),
                                      [&](float value) { return std::abs(value) > limit; });
        }
    }
    return figures;
}

std::vector<FormatFigures> surveyRows(const Tensor& rows, float amax, const Recipe& recipe, const Progress& progress) {
    const int64_t length = rows.shape()[1];
    const int64_t sliceRows = std::max<int64_t>(sliceValues / length, 1);
    const auto sweepStep = rows.size() / sweptValues + 1;
    std::vector<FormatFigures> totals(blockFormats.size());
    mapReduce((rows.shape()[0] + sliceRows - 1) / sliceRows,
              [&](size_t index) {
                  progress.checkpoint();
                  const auto first = static_cast<int64_t>(index) * sliceRows;
                  const Tensor slice = rows.part(first * length * sizeof(float), DataType::Float32,
                                                 {std::min(sliceRows, rows.shape()[0] - first), length});
                  std::vector<FormatFigures> found;
                  for (const BlockFormat& format : blockFormats) {
                      BlockSpec spec = surveyedSpec(format, recipe);
                      FormatFigures& figures = found.emplace_back(measure(slice, spec, amax));
                      for (const int64_t size : format.usualBlockSize > 0 && index % sweepStep == 0
                                                    ? std::span(surveyedBlockSizes)
                                                    : std::span<const int64_t>()) {
                          spec.blockSize = size;
                          figures.byBlockSize[size] = measure(slice, spec, amax).error;
                      }
                  }
                  return found;
              },
              [&](size_t, const std::vector<FormatFigures>& found) {
                  for (size_t i = 0; i < found.size(); ++i) totals[i].merge(found[i]);
              });
    return totals;
}

} // namespace

BlockSpec surveyedSpec(const BlockFormat& format, const Recipe& recipe) {
    const bool resized = format.usualBlockSize > 0 && recipe.settings.contains("block-size");
    return {&format, resized ? recipe.scheme().blockSize : format.usualBlockSize, recipe.scheme().e8m0};
}

Comparison surveyFormats(const Model& model, const Recipe& recipe, const Progress& progress) {
    const GraphIndex index(model.graph);
    std::vector<Layer> layers = findLayers(index);
    std::erase_if(layers, [](const Layer& layer) { return !layer.hasWeights; });
    Comparison result;
    for (const Layer& layer : layers) {
        progress.report("Trying formats", result.layers.size(), layers.size());
        LayerComparison& entry = result.layers.emplace_back(LayerComparison{layer.node->name, layer.op});
        const Tensor rows =
            blaming(model.file, "'" + entry.name + "'", [&] { return readWeights(model, index, layer).rows; });
        const BlockSpec mxfp8 = surveyedSpec(*blockFormatNamed("mxfp8"), recipe);
        describeWeights(rows, {mxfp8.blockSize, mxfp8.format->element.largest, mxfp8.rule},
                        entry.weightValues.reference, entry.weightBlocks.reference);
        const Extent& extent = entry.weightExtent = extentOf(rows.values<const float>());
        if (extent.nonFinite == 0)
            entry.formats = surveyRows(rows, std::max(-extent.low, extent.high), recipe, progress);
        evictWeights(index, layer);
    }
    return result;
}

InspectedBlock inspectBlock(const Model& model, const LayerComparison& layer, const BlockSpec& spec, int64_t row,
                            int64_t block) {
    const Node* node = nullptr;
    forEachNode(model.graph,
                [&](const Node& candidate, const Graph&) { node = candidate.name == layer.name ? &candidate : node; });
    const GraphIndex index(model.graph);
    const Tensor* stored = node != nullptr ? storedWeights(index, node->input(node->op == "Gather" ? 0 : 1)) : nullptr;
    if (stored == nullptr || layer.weightExtent.nonFinite > 0) return {};

    const WeightLayout layout(*node, layer.op, stored->shape());
    const auto [outer, rows, inner] = layout.aroundChannels();
    row = std::clamp<int64_t>(row, 0, rows - 1);
    std::vector<Tensor> pieces;
    for (int64_t i = 0; i < outer; ++i)
        pieces.push_back(stored->part((i * rows + row) * inner * bitsOf(stored->type()) / 8, stored->type(), {inner}));
    const Tensor values = toFloat32(Tensor::joined(pieces)).reshaped({1, outer * inner});
    const BlockTensor blocks = quantizeBlocks(values, spec, std::max(-layer.weightExtent.low, layer.weightExtent.high));
    const Tensor decoded = dequantizeBlocks(blocks);

    InspectedBlock result{rows, blocks.scales.shape()[1]};
    block = std::clamp<int64_t>(block, 0, result.blocks - 1);
    const auto inBlock = [&]<class T>(std::span<T> all) {
        const std::span<T> rest = all.subspan(block * blocks.blockSize);
        return std::vector<T>(rest.begin(), rest.begin() + std::min(blocks.blockSize, std::ssize(rest)));
    };
    result.values = inBlock(values.values<float>());
    result.decoded = inBlock(decoded.values<float>());
    result.packed = result.codes = inBlock(blocks.codes.values<uint8_t>());
    if (blocks.element.bits() == 4) {
        const bool isNf4 = blocks.element == elements::nf4;
        result.packed.resize((result.codes.size() + 1) / 2);
        packNibbles(result.codes, isNf4 ? NibbleOrder::HighFirst : NibbleOrder::LowFirst, isNf4 ? 7 : 0,
                    result.packed.data());
    }
    result.scale = blocks.scales.values<const float>()[block];
    if (blocks.scaleCodes) result.scaleCode = blocks.scaleCodes.values<const uint8_t>()[block];
    if (blocks.zeroPoints) result.zeroPoint = blocks.zeroPoints.values<const uint8_t>()[block];
    return result;
}

} // namespace quantscope
