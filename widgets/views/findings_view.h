#pragma once

#include <QTextBrowser>
#include <memory>

#include "core/report/report.h"

namespace quantscope {

/// Findings and notes as HTML. With `withLinks`, each links to its layer, and to its fix.
QString findingsHtml(const Report& report, bool withLinks);

class FindingsView : public QTextBrowser {
    Q_OBJECT

public:
    explicit FindingsView(QWidget* parent = nullptr);
    void display(std::shared_ptr<const Report> report);

signals:
    void layerRequested(const std::string& name);
    void ruleRequested(const quantscope::LayerRule& rule);

protected:
    void changeEvent(QEvent* event) override;

private:
    std::shared_ptr<const Report> m_report;
};

} // namespace quantscope
