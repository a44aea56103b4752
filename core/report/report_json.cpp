#include "core/base/json.h"
#include "core/report/columns.h"
#include "core/report/report.h"

namespace quantscope {
namespace {

template <class T>
Json orNull(const std::optional<T>& value) {
    return value ? Json(*value) : Json();
}

Json orNull(const std::string& text) {
    return text.empty() ? Json() : Json(text);
}

Json toJson(const Bins& bins) {
    return bins.counts.empty() ? Json() : Json{{"edges", bins.edges}, {"counts", bins.counts}};
}

void addBlocks(Json& layer, const std::string& prefix, const BlockHistogram& blocks) {
    layer[prefix + "amax_histogram"] = toJson(amaxBinsOf(blocks));
    Json codes;
    for (const auto& [code, count] : blocks.e8m0Counts()) codes[std::to_string(code)] = count;
    layer[prefix + "e8m0_histogram"] = codes;
}

Json toJson(const LayerComparison& layer) {
    Json json{{"name", layer.name}, {"op", layer.op}, {"runs_in_integers", layer.runsInIntegers}};
    for (const Column& column : layerColumns()) {
        const std::optional<double> value = column.value(layer);
        json[column.key] =
            value && column.kind == Column::Kind::Count ? Json(static_cast<uint64_t>(*value)) : orNull(value);
    }
    json["saturated_pairs_by_channel"] = layer.saturatedPairs > 0 ? Json(layer.saturatedByChannel) : Json();
    const std::optional<Affine>& format = layer.activity.output.format;
    json["output_quantizer"] = format ? Json{{"scale", format->scale}, {"zero_point", format->zeroPoint}} : Json();
    for (size_t i = 0; i < layer.formats.size(); ++i) {
        const FormatFigures& figures = layer.formats[i];
        Json bySize;
        for (const auto& [size, sums] : figures.byBlockSize) bySize[std::to_string(size)] = sums.sqnrDb();
        json["formats"][std::string(blockFormats.at(i).name)] = {{"sqnr_db", figures.error.sqnrDb()},
                                                                 {"bits_per_weight", figures.bitsPerWeight},
                                                                 {"clipped", figures.clipped},
                                                                 {"flushed_to_zero", figures.flushed},
                                                                 {"sqnr_db_by_block_size", bySize}};
    }
    addBlocks(json, "", layer.weightBlocks.reference);
    addBlocks(json, "quantized_", layer.weightBlocks.quantized);
    addBlocks(json, "activation_", layer.activity.inputBlocks.reference);
    addBlocks(json, "quantized_activation_", layer.activity.inputBlocks.quantized);
    json["weight_histogram"] = toJson(binsOf(layer.weightValues.reference));
    json["quantized_weight_histogram"] = toJson(binsOf(layer.weightValues.quantized));
    json["weight_error_histogram"] = toJson(binsOf(layer.weightErrors));
    json["local_error_histogram"] = toJson(binsOf(layer.activity.localErrors));
    json["worst_samples"] = Json::array();
    for (const auto& [name, sqnrDb] : layer.activity.worstSamples)
        json["worst_samples"].push_back({{"name", name}, {"cumulative_sqnr_db", sqnrDb}});
    json["output_histogram"] = toJson(binsOf(layer.activity.outputValues.reference));
    json["quantized_output_histogram"] = toJson(layer.quantizedOutputBins());
    return json;
}

Json toJson(const OutputComparison& output) {
    const bool measured = output.error.count > 0;
    return {{"name", output.name},
            {"sqnr_db", orNull(sqnrOf(output.error))},
            {"cosine", measured ? Json(output.error.cosine()) : Json()},
            {"max_abs_error", measured ? Json(output.error.largestError) : Json()},
            {"agreement", orNull(output.agreement())},
            {"exact_sums_sqnr_db", orNull(sqnrOf(output.errorIfExact))},
            {"clamped_pairs_sqnr_db", orNull(sqnrOf(output.errorIfClamped))}};
}

Json toJson(const Finding& finding) {
    return {
        {"kind", finding.kind},
        {"severity", describe(finding.severity)},
        {"layer", orNull(finding.layer)},
        {"message", finding.message},
        {"fix", orNull(finding.fix)},
        {"recipe_change", finding.change ? Json::parse(toJson(Recipe{{}, {*finding.change}}))["layers"][0] : Json()}};
}

Json toJson(const Verdict& verdict) {
    return {{"limit", verdict.limit}, {"passed", verdict.passed}, {"message", verdict.message}};
}

Json toJson(const TuningStep& step) {
    return {{"step", step.name}, {"gain_db", step.gainDb}, {"kept", step.isKept}};
}

Json toJson(const MixPoint& mix) {
    return {{"bytes", mix.bytes},
            {"sqnr_db", mix.sqnrDb},
            {"integer_share", mix.integerShare},
            {"meets_goal", mix.meetsGoal}};
}

template <class T>
Json listOf(const std::vector<T>& items) {
    Json list = Json::array();
    for (const T& item : items) list.push_back(toJson(item));
    return list;
}

} // namespace

std::string toJson(const Report& report) {
    const Classification& top1 = report.top1;
    const Perplexity& perplexity = report.perplexity;
    Json json;
    json["schema"] = 1;
    json["version"] = QUANTSCOPE_VERSION;
    json["model"] = report.model;
    json["quantized_model"] = orNull(report.quantizedModel);
    json["data"] = orNull(report.data);
    json["target"] = orNull(report.target);
    json["recipe"] = report.recipe ? Json::parse(toJson(*report.recipe)) : Json();
    json["samples"] = report.samples;
    json["calibration_samples"] = report.calibrationSamples;
    json["model_bytes"] = report.modelBytes;
    json["quantized_bytes"] = report.quantizedBytes;
    json["integer_share"] = orNull(report.integerShare());
    json["saturated_pairs"] = report.saturatedPairs();
    json["risky_pairs"] = report.riskyPairs();
    json["top1"] = top1.labelled == 0 ? Json()
                                      : Json{{"labelled", top1.labelled},
                                             {"float_percent", top1.percent(top1.referenceCorrect)},
                                             {"quantized_percent", top1.percent(top1.quantizedCorrect)},
                                             {"drop_points", top1.dropPoints()},
                                             {"changed_percent", top1.percent(top1.changed)}};
    json["perplexity"] = perplexity.tokens == 0 ? Json()
                                                : Json{{"tokens", perplexity.tokens},
                                                       {"float", perplexity.of(perplexity.referenceLoss)},
                                                       {"quantized", perplexity.of(perplexity.quantizedLoss)},
                                                       {"kl_divergence", perplexity.meanDivergence()}};
    json["passed"] = report.verdicts.empty() ? Json() : Json(report.passed());
    json["limits"] = listOf(report.verdicts);
    json["outputs"] = listOf(report.outputs);
    json["tuning"] = listOf(report.tuning);
    json["mixes"] = listOf(report.mixes);
    json["findings"] = listOf(report.findings);
    json["notes"] = report.notes;
    json["unmatched_layers"] = report.unmatched;
    json["layers"] = listOf(report.layers);
    return toText(json);
}

} // namespace quantscope
