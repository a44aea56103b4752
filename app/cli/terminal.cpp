#include "app/cli/terminal.h"

#include <fmt/format.h>
#include <unistd.h>

#include <csignal>

namespace quantscope {
namespace {

std::stop_source interruption;

bool isTerminal() {
    return ::isatty(STDERR_FILENO) == 1;
}

} // namespace

Progress terminalProgress() {
    // The job unwinds, which removes its temporary files. A second signal ends the program at once.
    struct sigaction action{};
    action.sa_handler = [](int) { interruption.request_stop(); };
    action.sa_flags = SA_RESETHAND | SA_RESTART;
    for (const int signal : {SIGINT, SIGTERM}) ::sigaction(signal, &action, nullptr);

    const auto show = [shown = std::string()](std::string_view stage, size_t done, size_t total) mutable {
        constexpr size_t width = 30;
        std::string line(stage);
        if (isTerminal() && total > 0)
            line = fmt::format("{} [{:<{}}] {}%", stage, std::string(width * done / total, '#'), width,
                               100 * done / total);
        if (line == shown) return;
        shown = line;
        fmt::print(stderr, "{}", isTerminal() ? "\r\033[K" + line : line + "\n");
    };
    return {show, interruption.get_token()};
}

void clearProgress() {
    if (isTerminal()) fmt::print(stderr, "\r\033[K");
}

} // namespace quantscope
