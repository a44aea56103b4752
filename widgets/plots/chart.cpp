#include "widgets/plots/chart.h"

#include <fmt/format.h>

#include <algorithm>

namespace quantscope {

bool Chart::isEmpty() const {
    return std::ranges::all_of(series, [](const Series& one) { return one.x.isEmpty(); });
}

std::string Chart::toCsv() const {
    std::string csv = "series,x,y\n";
    for (const Series& one : series) {
        for (qsizetype i = 0; i < one.x.size(); ++i)
            csv += fmt::format("{},{},{}\n", one.name.toStdString(), one.x[i], one.y[i]);
    }
    return csv;
}

} // namespace quantscope
