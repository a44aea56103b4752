#pragma once

// Small questions to the user, and texts to read.

#include <QStringList>
#include <optional>
#include <vector>

#include "core/base/error.h"

class QWidget;

namespace quantscope {

/// "" if the user backs out. With a suggestion it asks where to save, and a name with no extension gets that of the
/// chosen filter.
Path askForFile(QWidget* parent, const QString& title, const QStringList& filters, const Path& folder,
                const Path& suggestion = {});

struct NumberField {
    QString name;
    QString label;
    std::optional<double>* value; ///< none for a field left empty
};

/// False, with no value changed, if the user backs out.
bool askForNumbers(QWidget* parent, const QString& title, const QString& explanation,
                   const std::vector<NumberField>& fields);

void showGuide(QWidget* parent);
void showText(QWidget* parent, const QString& title, const QString& text);

} // namespace quantscope
