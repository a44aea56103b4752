#pragma once

#include <QDialog>

#include "app/input/request.h"

class QCheckBox;
class QComboBox;
class QFormLayout;
class QLineEdit;
class QSpinBox;

namespace quantscope {

/// Asks for samples, their labels, and how images are prepared.
class DataDialog : public QDialog {
    Q_OBJECT

public:
    DataDialog(const DataRequest& current, const std::vector<Value>& inputs, QWidget* parent);

    [[nodiscard]] DataRequest request() const;

private:
    QLineEdit* addPathRow(QFormLayout* form, const QString& label, const char* name, const Path& path,
                          const QString& filter);

    QLineEdit* m_data;
    QLineEdit* m_evaluation;
    QLineEdit* m_labels;
    QSpinBox* m_samples;
    QComboBox* m_preset;
    QLineEdit* m_mean;
    QLineEdit* m_deviation;
    QCheckBox* m_bgr;
    QComboBox* m_resize;
    QLineEdit* m_size;
};

} // namespace quantscope
