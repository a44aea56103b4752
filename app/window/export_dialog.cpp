#include "app/window/export_dialog.h"

#include <QApplication>
#include <QClipboard>
#include <QComboBox>
#include <QDialogButtonBox>
#include <QFileDialog>
#include <QFormLayout>
#include <QLineEdit>
#include <QMessageBox>
#include <QPlainTextEdit>
#include <QPushButton>

#include "app/input/command_line.h"
#include "widgets/text.h"

namespace quantscope {

ExportDialog::ExportDialog(Workspace& workspace, const Path& folder, QWidget* parent)
    : QDialog(parent),
      m_workspace(workspace),
      m_file(new QLineEdit(toQt(folder / (workspace.request().model.stem() += "_quantized.onnx")))),
      m_style(new QComboBox),
      m_command(new QPlainTextEdit),
      m_result(plainLabel(tr("The model is checked in ONNX Runtime before any file is replaced."))) {
    setWindowTitle(tr("Export the quantized model"));
    setMinimumWidth(720);
    m_file->setObjectName("file");
    m_file->setAccessibleName(tr("File"));
    m_file->selectAll();
    m_style->addItems(
        {tr("QDQ: QuantizeLinear pairs, for any runtime"), tr("QOperator: integer operators, for ONNX Runtime")});
    m_command->setObjectName("command");
    m_command->setReadOnly(true);
    m_command->setTabChangesFocus(true);
    m_command->setFixedHeight(6 * fontMetrics().height());
    m_result->setObjectName("result");
    m_result->setWordWrap(true);
    m_result->setAlignment(Qt::AlignTop);
    m_result->setMinimumHeight(3 * fontMetrics().height());

    auto* browse = new QPushButton(tr("&Browse…"));
    browse->setAutoDefault(false);
    auto* fileRow = new QHBoxLayout;
    fileRow->addWidget(m_file);
    fileRow->addWidget(browse);
    auto* buttons = new QDialogButtonBox(QDialogButtonBox::Close);
    const QPushButton* copy = buttons->addButton(tr("Copy the co&mmand"), QDialogButtonBox::ActionRole);
    QPushButton* go = buttons->addButton(tr("&Export"), QDialogButtonBox::AcceptRole);
    const Report& report = workspace.analysis()->report;
    auto* form = new QFormLayout(this);
    form->addRow(tr("File"), fileRow);
    form->addRow(tr("&Style"), m_style);
    form->addRow(
        tr("Size"),
        plainLabel(
            tr("%1, from %2").arg(toQt(describeBytes(report.quantizedBytes)), toQt(describeBytes(report.modelBytes)))));
    form->addRow(tr("Equal command"), m_command);
    form->addRow(tr("Check"), m_result);
    form->addRow(buttons);
    go->setDefault(true);

    connect(browse, &QPushButton::clicked, this, [this] {
        const QString chosen = QFileDialog::getSaveFileName(this, {}, m_file->text(), tr("ONNX models (*.onnx)"),
                                                            nullptr, QFileDialog::DontConfirmOverwrite);
        if (!chosen.isEmpty()) m_file->setText(chosen);
    });
    connect(copy, &QPushButton::clicked, this,
            [this] { QApplication::clipboard()->setText(m_command->toPlainText()); });
    connect(buttons, &QDialogButtonBox::accepted, this, &ExportDialog::start);
    connect(buttons, &QDialogButtonBox::rejected, this, &QDialog::reject);
    connect(m_file, &QLineEdit::textChanged, this, &ExportDialog::showCommand);
    connect(m_style, &QComboBox::currentIndexChanged, this, &ExportDialog::showCommand);
    connect(&workspace, &Workspace::progressed, this, [this](const QString& stage) { m_result->setText(stage + "…"); });
    connect(&workspace, &Workspace::announced, m_result, &QLabel::setText);
    connect(&workspace, &Workspace::failed, m_result, &QLabel::setText);
    connect(&workspace, &Workspace::stateChanged, go, [go, &workspace] { go->setEnabled(!workspace.isBusy()); });
    showCommand();
}

Path ExportDialog::file() const {
    Path path = m_file->text().toStdString();
    return path.has_extension() ? path : path += ".onnx";
}

Style ExportDialog::chosenStyle() const {
    return m_style->currentIndex() == 0 ? Style::Qdq : Style::QOperator;
}

void ExportDialog::showCommand() {
    m_command->setPlainText(
        toQt(exportCommand(m_workspace.request(), m_workspace.analysis()->report.isRepairOnly, chosenStyle(), file())));
}

void ExportDialog::start() {
    if (m_file->text().isEmpty()) return;
    if (QFile::exists(toQt(file())) &&
        QMessageBox::question(this, windowTitle(), plainToolTip(tr("Replace %1?").arg(toQt(file())))) !=
            QMessageBox::Yes)
        return;
    m_workspace.exportModel(file(), chosenStyle());
}

} // namespace quantscope
