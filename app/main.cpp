#include <malloc.h>

#include <csignal>

#include "app/cli/commands.h"

int main(int argc, char** argv) {
    // Every sample allocates and frees the same large tensors. Handing those back to the system each time would
    // cost a page fault for every 4 kB of them.
    mallopt(M_MMAP_THRESHOLD, 32 << 20);
    mallopt(M_TRIM_THRESHOLD, 512 << 20);

    // A write past a size limit should fail with a message, like any other.
    (void)std::signal(SIGXFSZ, SIG_IGN);
    return quantscope::runCommandLine(argc, argv);
}
