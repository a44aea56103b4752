#pragma once

#include <QImage>

#include "app/input/request.h"

namespace quantscope {

struct DataCheck {
    std::string summary;
    QImage preview; ///< of the first sample as the model gets it; null unless that looks like an image
};

/// Opens the data and reads a sample. Throws where it does not fit these inputs.
DataCheck checkData(const DataRequest& request, const std::vector<Value>& inputs);

} // namespace quantscope
