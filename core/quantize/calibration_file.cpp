#include <fmt/format.h>

#include "core/base/files.h"
#include "core/base/json.h"
#include "core/quantize/calibration.h"

namespace quantscope {

constexpr int formatVersion = 1;

/// FNV-1a.
std::string fingerprintOf(const Model& model) {
    uint64_t hash = 14695981039346656037U;
    const auto add = [&](std::string_view bytes) {
        for (const unsigned char byte : bytes) hash = (hash ^ byte) * 1099511628211U;
    };
    for (const Node& node : model.graph.nodes) add(node.outputs[0]);
    for (const auto& [name, tensor] : model.graph.constants)
        add({tensor.values<const char>().data(), std::min<size_t>(tensor.byteSize(), 4096)});
    return fmt::format("{:016x}", hash);
}

void saveCalibration(const Calibration& calibration, const Model& model, const Path& file) {
    Json tensors = Json::array();
    for (const auto& [name, histogram] : calibration.tensors) {
        const Extent& extent = histogram.extent();
        tensors.push_back({{"name", name},
                           {"range", extent.isEmpty() ? Json() : Json{extent.low, extent.high}},
                           {"non_finite", extent.nonFinite},
                           {"counts", histogram.counts()}});
    }
    const Json json{{"schema", formatVersion},
                    {"model", fingerprintOf(model)},
                    {"samples", calibration.samples},
                    {"tensors", tensors}};
    replaceFile(file, json.dump(-1, ' ', false, Json::error_handler_t::replace) + "\n");
}

Calibration loadCalibration(const Path& file, const Model& model) {
    return blaming(file, "not a calibration of this model", [&] {
        const Json json = parseTyped(readText(file));
        if (json.at("schema") != formatVersion)
            throw std::runtime_error("expected schema 1, found " + json.at("schema").dump());
        if (json.at("model") != fingerprintOf(model))
            throw std::runtime_error("it was made for other weights than those of " + model.file.string());
        Calibration calibration{.samples = json.at("samples").get<size_t>()};
        for (const Json& tensor : json.at("tensors")) {
            Extent extent{.nonFinite = tensor.at("non_finite").get<uint64_t>()};
            if (!tensor.at("range").is_null())
                std::tie(extent.low, extent.high) = tensor.at("range").get<std::pair<float, float>>();
            calibration.tensors.try_emplace(tensor.at("name").get<std::string>(), Calibration::resolutionBits, extent,
                                            tensor.at("counts").get<std::vector<uint64_t>>());
        }
        return calibration;
    });
}

} // namespace quantscope
