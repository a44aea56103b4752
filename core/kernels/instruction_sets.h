#pragma once

#include <functional>
#include <string>

namespace quantscope {

/// Runs `work` once for each instruction set that the kernels are built for and this processor has, best first,
/// with every kernel held to that set. Nothing else may use the kernels meanwhile.
void forEachInstructionSet(const std::function<void(const std::string& name)>& work);

} // namespace quantscope
