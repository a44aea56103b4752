#pragma once

#include <QKeySequence>

#include "app/window/workspace.h"

class QAction;
class QMainWindow;
class QMenu;

namespace quantscope {

/// The window's menus and buttons. Each asks the user what it needs to know, and hands that to the workspace.
class Actions : public QObject {
    Q_OBJECT

public:
    Actions(QMainWindow* window, Workspace& workspace);

    /// A model, or saved work.
    void open(const Path& file);

    /// That, or data for the open model.
    void takeDropped(const Path& path);

    /// Offers to save first if there is unsaved work. False if the user backs out, or saving fails.
    bool mayDropWork();

signals:
    void failed(const QString& message);

private:
    enum class Needs : std::uint8_t { Nothing, Model, Results, Samples };

    QAction* add(QMenu* menu, const char* name, const QString& text, const QKeySequence& keys, Needs needs,
                 const std::function<void()>& slot);
    void createFileMenu();
    void createRunMenu();
    void createOtherMenus();
    void createToolBar();
    void showState();
    [[nodiscard]] QAction* action(const char* name) const;

    void chooseData(const DataRequest& start);
    void chooseTwin();
    void chooseRecipe();
    void chooseGoal();
    void chooseLimits();
    bool saveWork();
    void saveReport();

    /// Asks where to, and writes there in the background.
    using Writer = std::function<void(const Path&, Study&, const Request&, const Analysis&, const Progress&)>;
    void saveAs(const QString& title, const QString& filter, const Path& suggestion, const Writer& write);

    /// Beside the model, unless that is the bundled one.
    [[nodiscard]] Path folder() const;

    QMainWindow* m_window;
    Workspace& m_workspace;
    std::vector<std::pair<QAction*, Needs>> m_actions;
    Limits m_limits;
};

} // namespace quantscope
