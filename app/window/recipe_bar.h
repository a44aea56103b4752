#pragma once

#include <QToolBar>

#include "app/input/request.h"

class QComboBox;
class QMenu;

namespace quantscope {

/// The recipe's settings and the target, as controls.
class RecipeBar : public QToolBar {
    Q_OBJECT

public:
    explicit RecipeBar(QWidget* parent);

    void display(const Request& request, bool isAlreadyQuantized);

signals:
    void edited(const quantscope::Request& request);

private:
    QComboBox* addChoice(const QString& label, const std::string& key, const std::string& help);
    void fillMoreMenu(QMenu* menu);
    void set(const std::string& key, const std::string& value);

    Request m_request;
    std::map<std::string, QComboBox*> m_choices;
    QComboBox* m_target;
    QComboBox* m_device;
    QWidget* m_more;
};

} // namespace quantscope
