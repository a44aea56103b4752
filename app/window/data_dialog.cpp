#include "app/window/data_dialog.h"

#include <fmt/format.h>

#include <QCheckBox>
#include <QComboBox>
#include <QDialogButtonBox>
#include <QFileDialog>
#include <QFormLayout>
#include <QGroupBox>
#include <QLabel>
#include <QLineEdit>
#include <QPushButton>
#include <QRegularExpressionValidator>
#include <QSpinBox>

#include "widgets/text.h"

namespace quantscope {
namespace {

QLineEdit* numbersField(const std::vector<float>& values, const char* name) {
    auto* field = new QLineEdit(toQt(fmt::format("{}", fmt::join(values, ", "))));
    field->setObjectName(name);
    field->setPlaceholderText(DataDialog::tr("from the preset; or A, B, C for pixels of 0 to 255"));
    field->setValidator(
        new QRegularExpressionValidator(QRegularExpression(R"(( *-?\d+(\.\d*)?( *, *-?\d+(\.\d*)?){0,3} *)?)"), field));
    return field;
}

std::vector<float> numbersIn(const QLineEdit* field) {
    std::vector<float> values;
    for (const QString& part : field->text().remove(' ').split(',', Qt::SkipEmptyParts))
        values.push_back(part.toFloat());
    return values;
}

} // namespace

DataDialog::DataDialog(const DataRequest& current, const std::vector<Value>& inputs, QWidget* parent)
    : QDialog(parent),
      m_samples(new QSpinBox),
      m_preset(new QComboBox),
      m_mean(numbersField(current.images.mean, "mean")),
      m_deviation(numbersField(current.images.deviation, "std")),
      m_bgr(new QCheckBox(tr("&Blue first (BGR)"))),
      m_resize(new QComboBox),
      m_size(new QLineEdit(toQt(current.images.size))) {
    setWindowTitle(tr("Choose data"));
    setMinimumWidth(640);
    auto* form = new QFormLayout(this);

    QStringList described;
    for (const Value& input : inputs)
        described << toQt(
            fmt::format("{}: {} {}", input.name, describe(input.type), input.shape ? describe(*input.shape) : ""));
    if (constexpr int most = 6; described.size() > most)
        described = described.first(most) << tr("and %1 more").arg(described.size() - most);
    form->addRow(tr("Model inputs"), plainLabel(described.join('\n')));

    const QString samples = tr("Arrays and images (*.npy *.npz *.jpg *.jpeg *.png);;All files (*)");
    m_data = addPathRow(form, tr("&Data"), "data", current.data, samples);
    m_data->setPlaceholderText(tr("a .npy or .npz file, or a folder of those or of images"));
    m_evaluation = addPathRow(form, tr("&Evaluation data"), "evaluation", current.evaluation, samples);
    m_evaluation->setPlaceholderText(tr("optional: measure on this, and only calibrate on the data"));
    m_labels = addPathRow(form, tr("&Labels"), "labels", current.labels,
                          tr("Labels (*.csv *.tsv *.txt *.npy);;All files (*)"));
    m_labels->setPlaceholderText(tr("optional: a table of file,label, or the folder of class folders"));
    m_samples->setRange(0, INT32_MAX);
    m_samples->setSpecialValueText(tr("all"));
    m_samples->setValue(static_cast<int>(current.samples));
    form->addRow(tr("&Samples"), m_samples);

    m_preset->setObjectName("preset");
    m_preset->addItem(tr("none"), QString());
    for (const ImagePreset& preset : imagePresets())
        m_preset->addItem(toQt(preset.options.preset + ": " + preset.description), toQt(preset.options.preset));
    m_preset->setCurrentIndex(m_preset->findData(toQt(current.images.preset)));
    m_resize->addItem(tr("from the preset"), QString());
    for (const std::string& mode : resizeModes()) m_resize->addItem(toQt(mode), toQt(mode));
    m_resize->setCurrentIndex(m_resize->findData(toQt(current.images.resize)));
    m_bgr->setChecked(current.images.bgr);
    m_size->setPlaceholderText(tr("from the model; or WxH"));

    auto* images = new QGroupBox(tr("For images"));
    auto* imageForm = new QFormLayout(images);
    imageForm->addRow(tr("&Preset"), m_preset);
    imageForm->addRow(tr("&Mean"), m_mean);
    imageForm->addRow(tr("S&td"), m_deviation);
    imageForm->addRow(tr("Channels"), m_bgr);
    imageForm->addRow(tr("&Resize"), m_resize);
    imageForm->addRow(tr("Si&ze"), m_size);
    form->addRow(images);

    auto* buttons = new QDialogButtonBox(QDialogButtonBox::Ok | QDialogButtonBox::Cancel);
    buttons->button(QDialogButtonBox::Ok)->setText(tr("Run"));
    connect(buttons, &QDialogButtonBox::accepted, this, &QDialog::accept);
    connect(buttons, &QDialogButtonBox::rejected, this, &QDialog::reject);
    form->addRow(buttons);
    m_data->setFocus();
}

QLineEdit* DataDialog::addPathRow(QFormLayout* form, const QString& label, const char* name, const Path& path,
                                  const QString& filter) {
    auto* field = new QLineEdit(toQt(path));
    field->setObjectName(name);
    auto* row = new QHBoxLayout;
    row->addWidget(field);
    for (const bool wantsFolder : {false, true}) {
        auto* button = new QPushButton(wantsFolder ? tr("Folder…") : tr("File…"));
        button->setAutoDefault(false);
        row->addWidget(button);
        connect(button, &QPushButton::clicked, this, [this, field, filter, wantsFolder] {
            const QString chosen = wantsFolder ? QFileDialog::getExistingDirectory(this, {}, field->text())
                                               : QFileDialog::getOpenFileName(this, {}, field->text(), filter);
            if (!chosen.isEmpty()) field->setText(chosen);
        });
    }
    auto* caption = new QLabel(label);
    caption->setBuddy(field);
    form->addRow(caption, row);
    return field;
}

DataRequest DataDialog::request() const {
    return {
        m_data->text().toStdString(),
        m_evaluation->text().toStdString(),
        m_labels->text().toStdString(),
        static_cast<size_t>(m_samples->value()),
        {m_preset->currentData().toString().toStdString(), numbersIn(m_mean), numbersIn(m_deviation),
         m_bgr->isChecked(), m_resize->currentData().toString().toStdString(), m_size->text().trimmed().toStdString()}};
}

} // namespace quantscope
