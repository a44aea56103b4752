#pragma once

// What a plot shows, apart from how it is drawn.

#include <QColor>
#include <QStringList>
#include <QVector>

#include <string>

namespace quantscope {

struct Series {
    enum class Kind : std::uint8_t {
        Line,
        Dashes,
        Points,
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
    bool limitsMove = false;
    QStringList ticks;  ///< for a chart of a few named bars, their names
    QStringList layers; ///< where x counts layers from 1, their names
    QString whyEmpty;   ///< shown where no series has a point

    [[nodiscard]] bool isEmpty() const;
    [[nodiscard]] std::string toCsv() const;
};

} // namespace quantscope
