#include "app/window/dialogs.h"

#include <QDialogButtonBox>
#include <QFileDialog>
#include <QFontDatabase>
#include <QFormLayout>
#include <QLineEdit>
#include <QRegularExpressionValidator>
#include <QTextBrowser>

#include "core/base/text.h"
#include "widgets/text.h"

namespace quantscope {
namespace {

QTextBrowser* openReader(QWidget* parent, const QString& title) {
    auto* dialog = new QDialog(parent);
    dialog->setAttribute(Qt::WA_DeleteOnClose);
    dialog->setWindowTitle(title);
    dialog->resize(860, 620);
    auto* reader = new QTextBrowser;
    reader->setOpenLinks(false);
    (new QVBoxLayout(dialog))->addWidget(reader);
    dialog->show();
    return reader;
}

} // namespace

Path askForFile(QWidget* parent, const QString& title, const QStringList& filters, const Path& folder,
                const Path& suggestion) {
    QFileDialog dialog(parent, title, toQt(folder));
    dialog.setNameFilters(filters);
    dialog.setFileMode(suggestion.empty() ? QFileDialog::ExistingFile : QFileDialog::AnyFile);
    if (!suggestion.empty()) {
        dialog.setAcceptMode(QFileDialog::AcceptSave);
        dialog.selectFile(toQt(suggestion));
        const auto follow = [&dialog](const QString& filter) {
            dialog.setDefaultSuffix(filter.section('.', -1).chopped(1));
        };
        QObject::connect(&dialog, &QFileDialog::filterSelected, &dialog, follow);
        follow(filters[0]);
    }
    return dialog.exec() == QDialog::Accepted ? Path(dialog.selectedFiles()[0].toStdString()) : Path();
}

bool askForNumbers(QWidget* parent, const QString& title, const QString& explanation,
                   const std::vector<NumberField>& fields) {
    QDialog dialog(parent);
    dialog.setWindowTitle(title);
    auto* form = new QFormLayout(&dialog);
    form->addRow(plainLabel(explanation));
    for (const auto& [name, label, value] : fields) {
        auto* edit = new QLineEdit(*value ? QString::number(value->value_or(0)) : "");
        edit->setObjectName(name);
        edit->setValidator(new QRegularExpressionValidator(QRegularExpression(R"((\d{1,9}(\.\d*)?)?)"), edit));
        form->addRow(label, edit);
    }
    auto* buttons = new QDialogButtonBox(QDialogButtonBox::Ok | QDialogButtonBox::Cancel);
    QObject::connect(buttons, &QDialogButtonBox::accepted, &dialog, &QDialog::accept);
    QObject::connect(buttons, &QDialogButtonBox::rejected, &dialog, &QDialog::reject);
    form->addRow(buttons);
    if (dialog.exec() != QDialog::Accepted) return false;
    for (const NumberField& field : fields)
        *field.value = parseNumber(dialog.findChild<QLineEdit*>(field.name)->text().toStdString());
    return true;
}

void showGuide(QWidget* parent) {
    openReader(parent, QObject::tr("Reading the plots"))->setSource(QUrl("qrc:/plots.md"));
}

void showText(QWidget* parent, const QString& title, const QString& text) {
    QTextBrowser* reader = openReader(parent, title);
    reader->setFont(QFontDatabase::systemFont(QFontDatabase::FixedFont));
    reader->setPlainText(text);
}

} // namespace quantscope
