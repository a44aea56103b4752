#pragma once

#include <QWidget>
#include <memory>

#include "core/model/graph.h"
#include "core/report/report.h"

class QPushButton;

namespace quantscope {

class BlockInspector;
class ChartView;
class HeatMap;

/// A survey of formats, with the model and recipe that it was made from.
struct Survey {
    Report report;
    Model model;
    Recipe recipe;
};

/// Which format suits which layer. The chosen cell drives the plots and the inspector, and can be put in the recipe.
class FormatsView : public QWidget {
    Q_OBJECT

public:
    explicit FormatsView(QWidget* parent = nullptr);
    void display(std::shared_ptr<const Survey> survey);
    void selectLayer(const std::string& name);

signals:
    void layerSelected(const std::string& name);
    void ruleRequested(const quantscope::LayerRule& rule);

private:
    void showErrors();
    void showExponents();
    void showCell();
    void useCell();

    std::shared_ptr<const Survey> m_survey;
    std::string m_chosen;
    std::vector<FormatFigures> m_totals;
    HeatMap* m_errors;
    HeatMap* m_exponents;
    ChartView* m_bySize;
    ChartView* m_amax;
    ChartView* m_e8m0;
    BlockInspector* m_inspector;
    QPushButton* m_use;
};

} // namespace quantscope
