#pragma once

#include <optional>

#include "core/data/samples.h"

namespace quantscope {

/// Throws unless the model passes the onnx checker, and stock ONNX Runtime computes what we predict for it: on
/// `sample` if there is one, and else a layer at a time on probe inputs. A form that it cannot run must instead be
/// read by our own decoder. Returns a sentence on which checks ran.
std::string checkExport(const Model& model, const std::optional<Sample>& sample);

} // namespace quantscope
