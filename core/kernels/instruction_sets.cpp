#include "core/kernels/instruction_sets.h"

#include <hwy/targets.h>

#include <memory>

namespace quantscope {

void forEachInstructionSet(const std::function<void(const std::string&)>& work) {
    const std::shared_ptr<void> restore(nullptr, [](void*) { hwy::SetSupportedTargetsForTest(0); });
    for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
        hwy::SetSupportedTargetsForTest(target);
        work(hwy::TargetName(target));
    }
}

} // namespace quantscope
