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
#include <QTimer>

#include "app/input/data_check.h"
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
      m_inputs(inputs),
      m_calibrations(current.calibrations),
      m_preview(new QLabel),
      m_fit(plainLabel({})),
      m_samples(new QSpinBox),
      m_preset(new QComboBox),
      m_mean(numbersField(current.images.mean, "mean")),
      m_deviation(numbersField(current.images.deviation, "std")),
      m_bgr(new QCheckBox(tr("&Blue first (BGR)"))),
      m_resize(new QComboBox),
      m_size(new QLineEdit(toQt(current.images.size))) {
    setWindowTitle(tr("Choose data"));
    setMinimumWidth(820);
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
    m_preview->setObjectName("preview");
    m_preview->setAccessibleName(tr("The first sample, as the model gets it"));
    m_preview->setFrameShape(QFrame::StyledPanel);
    m_preview->setAlignment(Qt::AlignCenter);
    m_preview->setFixedSize(210, 210);
    auto* imageRow = new QHBoxLayout;
    imageRow->addWidget(images, 1);
    imageRow->addWidget(m_preview, 0, Qt::AlignBottom);
    form->addRow(imageRow);
    m_fit->setObjectName("fit");
    m_fit->setWordWrap(true);
    m_fit->setMinimumHeight(3 * fontMetrics().height());
    form->addRow(m_fit);

    auto* buttons = new QDialogButtonBox(QDialogButtonBox::Ok | QDialogButtonBox::Cancel);
    buttons->button(QDialogButtonBox::Ok)->setText(tr("Run"));
    connect(buttons, &QDialogButtonBox::accepted, this, &QDialog::accept);
    connect(buttons, &QDialogButtonBox::rejected, this, &QDialog::reject);
    form->addRow(buttons);
    m_data->setFocus();

    auto* pause = new QTimer(this);
    pause->setSingleShot(true);
    connect(pause, &QTimer::timeout, this, [this] { check(false); });
    connect(buttons, &QDialogButtonBox::accepted, pause, &QTimer::stop);
    const auto checkSoon = [pause] { pause->start(250); };
    for (const QLineEdit* field : findChildren<QLineEdit*>()) connect(field, &QLineEdit::textChanged, this, checkSoon);
    for (const QComboBox* box : {m_preset, m_resize}) connect(box, &QComboBox::currentIndexChanged, this, checkSoon);
    connect(m_bgr, &QCheckBox::toggled, this, checkSoon);
    connect(&m_jobs, &Jobs::failed, this, [this](const QString& message) {
        m_fit->setText(tr("Not ready: %1").arg(message.section('\n', 0, 0)));
        m_preview->setText(tr("No preview"));
    });
    check(false);
}

void DataDialog::accept() {
    m_data->text().isEmpty() || m_inputs.empty() ? QDialog::accept() : check(true);
}

void DataDialog::check(bool thenAccept) {
    if (m_data->text().isEmpty() || m_inputs.empty()) {
        m_jobs.cancel();
        m_preview->setText(tr("No preview"));
        return m_fit->setText(tr("With no data, only weights are measured."));
    }
    m_jobs.start([this, thenAccept, wanted = request(), inputs = m_inputs](const Progress&) {
        return [this, thenAccept, found = checkData(wanted, inputs)] {
            m_fit->setText(toQt(found.summary));
            if (found.preview.isNull())
                m_preview->setText(tr("Not an image"));
            else
                m_preview->setPixmap(
                    QPixmap::fromImage(found.preview.scaled(m_preview->contentsRect().size(), Qt::KeepAspectRatio)));
            if (thenAccept) QDialog::accept();
        };
    });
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
         m_bgr->isChecked(), m_resize->currentData().toString().toStdString(), m_size->text().trimmed().toStdString()},
        m_calibrations};
}

} // namespace quantscope
