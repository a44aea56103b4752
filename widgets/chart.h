#pragma once

// What a plot shows, apart from how it is drawn.

#include <QColor>
#include <QStringList>
#include <QVector>

#include "core/analysis/report.h"

namespace quantscope {

struct Series {
    enum class Kind : std::uint8_t {
        Line,
        Bars,
        Area,    ///< a histogram: x has the edges, and y one value for each bin, with the last repeated
        Outline, ///< the same, not filled
    };

    QString name;
    Kind kind;
    QColor colour;
    QVector<double> x;
    QVector<double> y;
};

struct Chart {
    enum class Scale : std::uint8_t { Linear, Whole, Logarithmic, Octaves };

    QString title;
    QString xTitle;
    QString yTitle;
    Scale xScale = Scale::Linear;
    Scale yScale = Scale::Linear;
    QVector<Series> series;
    QVector<double> limits; ///< x positions to mark, such as where a quantizer clips
    QStringList layers;     ///< where x counts layers from 1, their names
    QString whyEmpty;       ///< shown where no series has a point

    [[nodiscard]] bool isEmpty() const;
    [[nodiscard]] std::string toCsv() const;
};

Chart errorByLayer(const Report& report);
Chart saturationByLayer(const Report& report);

/// Which of a layer's tensors the histograms describe.
enum class Operand : std::uint8_t { Weights, Activations };

Chart valueHistogram(const LayerComparison& layer, Operand operand);
Chart amaxHistogram(const LayerComparison& layer, Operand operand);
Chart e8m0Histogram(const LayerComparison& layer, Operand operand);
Chart saturationByChannel(const LayerComparison& layer);

/// Of a survey's figures, in the order of blockFormats.
Chart errorByBlockSize(const std::vector<FormatFigures>& formats);

} // namespace quantscope
