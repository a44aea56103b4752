#pragma once

#include "core/model/graph.h"

namespace quantscope {

/// What a few samples can best be judged by. A class index or a list of boxes is nearly always the same or wholly
/// different, and a confident Softmax hides nearly all error, so the tensors behind those say more.
struct Evidence {
    explicit Evidence(Model original);

    /// Its outputs are the original ones, with scores in place of what is picked by them; then those logits.
    Model model;

    /// For each output before the logits, where the input of its Softmax is among them all; past them for none.
    std::vector<size_t> logits;
};

} // namespace quantscope
