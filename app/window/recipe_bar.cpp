#include "app/window/recipe_bar.h"

#include <QComboBox>
#include <QInputDialog>
#include <QLabel>
#include <QMenu>
#include <QPushButton>
#include <algorithm>

#include "widgets/text.h"

namespace quantscope {
namespace {

QString titleOf(const std::string& key) {
    const QString words = toQt(key).replace('-', ' ');
    return words.first(1).toUpper() + words.sliced(1);
}

} // namespace

RecipeBar::RecipeBar(QWidget* parent) : QToolBar(tr("Recipe"), parent) {
    setMovable(false);
    for (const std::string key : {"weights", "activations", "granularity", "calibration", "pair-repair"}) {
        QComboBox* box = m_choices[key] = addChoice(titleOf(key), key, settingNamed(key).help);
        for (const std::string& choice : settingNamed(key).choices) box->addItem(toQt(choice));
        connect(box, &QComboBox::textActivated, this,
                [this, key](const QString& value) { set(key, value.toStdString()); });
    }
    auto* more = new QPushButton(tr("More"));
    more->setMenu(new QMenu(more));
    connect(more->menu(), &QMenu::aboutToShow, this, [this, more] { fillMoreMenu(more->menu()); });
    addWidget(m_more = more);
    addSeparator();

    m_target = addChoice(tr("Target"), "target", "whose integer arithmetic to use");
    for (const Target& target : allTargets()) {
        m_target->addItem(toQt(target.name));
        m_target->setItemData(m_target->count() - 1, toQt(target.description), Qt::ToolTipRole);
    }
    connect(m_target, &QComboBox::textActivated, this, [this](const QString& name) {
        Request request = m_request;
        request.target = name.toStdString();
        emit edited(request);
    });
    m_device = addChoice(tr("Device"), "device", "where integer layers run; the results are the same");
    m_device->addItems({"cpu", "vulkan"});
    connect(m_device, &QComboBox::textActivated, this, [this](const QString& name) {
        Request request = m_request;
        request.device = name.toStdString();
        emit edited(request);
    });
}

QComboBox* RecipeBar::addChoice(const QString& label, const std::string& key, const std::string& help) {
    auto* caption = new QLabel(label);
    caption->setContentsMargins(6, 0, 3, 0);
    auto* box = new QComboBox;
    box->setObjectName(toQt(key));
    box->setAccessibleName(label);
    box->setToolTip(toQt(help));
    addWidget(caption);
    addWidget(box);
    return box;
}

void RecipeBar::fillMoreMenu(QMenu* menu) {
    menu->clear();
    const Scheme scheme = m_request.recipe.scheme();
    for (const Setting& setting : allSettings()) {
        if (m_choices.contains(setting.key)) continue;
        const std::string value = setting.get(scheme);
        QAction* action = menu->addAction(setting.isFlag() ? titleOf(setting.key)
                                                           : tr("%1: %2…").arg(titleOf(setting.key), toQt(value)));
        action->setCheckable(setting.isFlag());
        action->setChecked(value == "true");
        connect(action, &QAction::triggered, this, [this, &setting, value](bool checked) {
            if (setting.isFlag()) return set(setting.key, checked ? "true" : "false");
            QStringList choices;
            for (const std::string& choice : setting.choices.empty() ? std::vector{value} : setting.choices)
                choices << toQt(choice);
            const QString typed =
                QInputDialog::getItem(this, titleOf(setting.key), toQt(setting.help), choices,
                                      static_cast<int>(choices.indexOf(toQt(value))), setting.choices.empty());
            if (Scheme probe; setting.set(probe, typed.toStdString()) && typed != toQt(value))
                set(setting.key, typed.toStdString());
        });
    }
    menu->addSeparator();
    menu->addAction(tr("Remove the %n layer rule(s)", nullptr, static_cast<int>(m_request.recipe.rules.size())), this,
                    [this] {
                        Request request = m_request;
                        request.recipe.rules.clear();
                        emit edited(request);
                    })
        ->setEnabled(!m_request.recipe.rules.empty());
}

void RecipeBar::set(const std::string& key, const std::string& value) {
    Request request = m_request;
    request.recipe.add({"*", {{key, value}}});
    emit edited(request);
}

void RecipeBar::display(const Request& request, bool isAlreadyQuantized) {
    m_request = request;
    const bool usesRecipe = !request.model.empty() && request.against.empty();
    for (const auto& [key, box] : m_choices) {
        box->setCurrentText(toQt(settingNamed(key).get(request.recipe.scheme())));
        box->setEnabled(usesRecipe && (!isAlreadyQuantized || key == "pair-repair"));
        if (!box->isEnabled()) box->setCurrentIndex(-1);
    }
    if (isAlreadyQuantized && request.recipe == Recipe()) m_choices["pair-repair"]->setCurrentText("none");
    m_more->setEnabled(usesRecipe && !isAlreadyQuantized);
    m_target->setCurrentText(toQt(request.target));
    m_device->setCurrentText(toQt(request.device).section(':', 0, 0));
    m_device->setEnabled(!request.model.empty());
    m_target->setEnabled(!request.model.empty());
}

} // namespace quantscope
