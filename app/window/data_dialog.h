#pragma once

#include <QDialog>

#include "app/input/request.h"
#include "app/window/jobs.h"

class QCheckBox;
class QComboBox;
class QFormLayout;
class QLabel;
class QLineEdit;
class QSpinBox;

namespace quantscope {

/// Asks for samples, their labels, and how images are prepared. It shows the first as the model will get it, and does
/// not accept data that does not fit.
class DataDialog : public QDialog {
    Q_OBJECT

public:
    DataDialog(const DataRequest& current, const std::vector<Value>& inputs, QWidget* parent);

    [[nodiscard]] DataRequest request() const;
    void accept() override;

private:
    QLineEdit* addPathRow(QFormLayout* form, const QString& label, const char* name, const Path& path,
                          const QString& filter);

    void check(bool thenAccept);

    std::vector<Value> m_inputs;
    std::vector<Path> m_calibrations;
    QLabel* m_preview;
    QLabel* m_fit;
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
    Jobs m_jobs;
};

} // namespace quantscope
