#include <csignal>

#include "app/cli/commands.h"

int main(int argc, char** argv) {
    // A write past a size limit should fail with a message, like any other.
    (void)std::signal(SIGXFSZ, SIG_IGN);
    return quantscope::runCommandLine(argc, argv);
}
