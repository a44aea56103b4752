#pragma once

// Inputs of a transformer that follow from its token ids, so that data need not hold them.

#include <map>

#include "core/data/samples.h"

namespace quantscope {

/// attention_mask, token_type_ids, position_ids, use_cache_branch, and the past keys and values.
bool isImplied(const Value& input);

/// Orders the given tensors as the inputs, and fills in the implied ones as for one whole sequence with no past.
Sample completeSample(const std::vector<Value>& inputs, const std::map<std::string, Tensor>& given);

} // namespace quantscope
