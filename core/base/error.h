#pragma once

#include <filesystem>
#include <stdexcept>
#include <string>

namespace quantscope {

using Path = std::filesystem::path;

/// A fault in what the user gave. Its message is shown as it stands.
class InputError : public std::runtime_error {
public:
    using std::runtime_error::runtime_error;
    InputError(const Path& file, const std::string& cause) : std::runtime_error(file.string() + ": " + cause) {}
};

/// Unwinds a job that the user stopped. It is an outcome, not a fault.
struct Cancelled : std::exception {};

/// Runs `work`. A failure that does not yet name a file becomes an InputError that names this one.
template <class Work>
auto blaming(const Path& file, const std::string& context, const Work& work) {
    try {
        return work();
    } catch (const InputError&) {
        throw;
    } catch (const Cancelled&) {
        throw;
    } catch (const std::exception& error) {
        throw InputError(file, context + ": " + error.what());
    }
}

} // namespace quantscope
