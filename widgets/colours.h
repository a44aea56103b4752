#pragma once

#include <QColor>

namespace quantscope {

// Okabe and Ito's colours, which colour-blind readers can tell apart.
namespace colours {
inline constexpr QColor blue(0x1F, 0x86, 0xCC); // lighter than theirs, to show on a dark ground too
inline constexpr QColor sky(0x56, 0xB4, 0xE9);
inline constexpr QColor orange(0xE6, 0x9F, 0x00);
inline constexpr QColor green(0x00, 0x9E, 0x73);
inline constexpr QColor red(0xD5, 0x5E, 0x00);
inline constexpr QColor purple(0xCC, 0x79, 0xA7);
inline constexpr QColor grey(0x8C, 0x8C, 0x8C);
} // namespace colours

/// From 0, pale, to 1, dark. One hue reads the same to every eye, and in either theme.
inline QColor heatColour(double shade) {
    return QColor::fromHslF(0.07F, 0.85F, 0.96F - 0.62F * static_cast<float>(shade));
}

inline QColor textOnHeat(double shade) {
    return shade > 0.75 ? Qt::white : Qt::black;
}

} // namespace quantscope
