#pragma once

namespace quantscope {

/// Does what the arguments ask, and returns the exit status.
int runCommandLine(int argc, char** argv);

} // namespace quantscope
