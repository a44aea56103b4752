#pragma once

#include <string>
#include <vector>

#include "core/base/progress.h"

namespace quantscope {

struct SelfTest {
    struct InstructionSet {
        std::string name;
        int cases = 0;
        int failures = 0;
        double worstSteps = 0; ///< the largest distance from float, in output steps
    };
    std::vector<InstructionSet> instructionSets;
    bool onnxRuntimeSaturates = false;

    [[nodiscard]] bool passed() const;
};

/// Holds the integer kernels to float arithmetic, within DNNLOWP's closeness bound, for every target on every
/// instruction set and device here, and finds out whether this machine's ONNX Runtime clamps pair sums.
SelfTest runSelfTest(const Progress& progress = {});

bool onnxRuntimeSaturates();

std::string toText(const SelfTest& result);

} // namespace quantscope
