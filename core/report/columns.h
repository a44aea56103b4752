#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "core/measure/comparison.h"

namespace quantscope {

/// One figure that every layer has. JSON, CSV, the terminal and the window's table are all made from this list.
struct Column {
    enum class Kind : std::uint8_t { Decibels, Count, Real };

    std::string key;
    std::string title;
    std::string meaning;
    Kind kind;
    bool isHeadline; ///< shown in the terminal, which has room for few
    std::function<std::optional<double>(const LayerComparison&)> value;

    [[nodiscard]] bool appliesTo(const Comparison& comparison) const;

    /// "" where the figure does not apply.
    [[nodiscard]] std::string text(const LayerComparison& layer) const;
};

const std::vector<Column>& layerColumns();

} // namespace quantscope
