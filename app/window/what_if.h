#pragma once

#include <memory>

#include "app/input/request.h"
#include "app/window/jobs.h"

namespace quantscope {

class LayerBench;

/// Estimates what a change does to the selected layer, long before the whole model has run again.
class WhatIf : public QObject {
    Q_OBJECT

public:
    WhatIf();

    /// Gets that layer ready in the background.
    void watch(const Request& request, const std::shared_ptr<const Analysis>& analysis, const std::string& layer);

    /// Does nothing unless the recipe treats the layer otherwise than the watched one does.
    void tryOut(const Recipe& recipe);

    [[nodiscard]] bool isBusy() const { return m_jobs.isBusy(); }

signals:
    void estimated(double beforeDb, double afterDb);
    void failed(const QString& message);

private:
    struct Bench;

    Request m_request;
    std::string m_layer;
    std::shared_ptr<const Analysis> m_analysis;
    std::shared_ptr<Bench> m_bench;
    Jobs m_jobs;
};

} // namespace quantscope
