#include <csignal>

#include "app/cli/commands.h"
#include "core/base/tensor.h"

int main(int argc, char** argv) {
    quantscope::tuneAllocator();

    // A write past a size limit should fail with a message, like any other.
    (void)std::signal(SIGXFSZ, SIG_IGN);
    return quantscope::runCommandLine(argc, argv);
}
