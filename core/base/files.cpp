#include "core/base/files.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <system_error>
#include <utility>

#include "core/base/text.h"

namespace quantscope {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void fail(const Path& path, std::string_view action) {
    throw InputError(path, fmt::format("cannot {}: {}", action, std::generic_category().message(errno)));
}

} // namespace

File::File(Path path, int descriptor) : m_path(std::move(path)), m_descriptor(descriptor) {
    if (descriptor < 0) fail(m_path, "open it");
}

File::File(File&& other) noexcept
    : m_path(std::move(other.m_path)), m_descriptor(std::exchange(other.m_descriptor, -1)) {}

File::~File() {
    if (m_descriptor >= 0) ::close(m_descriptor);
}

File File::open(const Path& path) {
    if (fs::is_directory(path)) throw InputError(path, "expected a file, found a folder");
    return {path, ::open(path.c_str(), O_RDONLY | O_CLOEXEC)};
}

File File::scratch() {
    const Path folder = fs::temp_directory_path();
    std::string name = folder / "quantscope-XXXXXX";
    File file(folder, ::mkostemp(name.data(), O_CLOEXEC));
    fs::remove(name);
    return file;
}

uint64_t File::size() const {
    struct stat status{};
    if (::fstat(m_descriptor, &status) != 0) fail(m_path, "read it");
    return status.st_size;
}

void File::read(uint64_t offset, std::span<std::byte> bytes) const {
    for (size_t done = 0; done < bytes.size();) {
        const ssize_t count =
            ::pread(m_descriptor, &bytes[done], bytes.size() - done, static_cast<off_t>(offset + done));
        if (count < 0) fail(m_path, "read it");
        if (count == 0) {
            throw InputError(
                m_path, fmt::format("truncated: expected {} bytes or more, found {}", offset + bytes.size(), size()));
        }
        done += count;
    }
}

void File::write(uint64_t offset, std::span<const std::byte> bytes) const {
    for (size_t done = 0; done < bytes.size();) {
        const ssize_t count =
            ::pwrite(m_descriptor, &bytes[done], bytes.size() - done, static_cast<off_t>(offset + done));
        if (count < 0) fail(m_path, "write it");
        done += count;
    }
}

std::string File::readAll() const {
    std::string contents(size(), '\0');
    read(0, std::as_writable_bytes(std::span(contents)));
    return contents;
}

Tensor File::map() const {
    const uint64_t length = size();
    if (length == 0) return {DataType::UInt8, {0}};
    void* data = ::mmap(nullptr, length, PROT_READ, MAP_PRIVATE, m_descriptor, 0);
    if (data == MAP_FAILED) fail(m_path, "read it");
    const std::shared_ptr<void> mapping(data, Unmap{length});
    return {DataType::UInt8, {static_cast<int64_t>(length)}, data, mapping};
}

Path File::alias() const {
    return fmt::format("/proc/self/fd/{}", m_descriptor);
}

ScratchFolder::ScratchFolder() {
    std::string name = fs::temp_directory_path() / "quantscope-XXXXXX";
    if (::mkdtemp(name.data()) == nullptr) fail(name, "create it");
    m_path = name;
}

ScratchFolder::~ScratchFolder() {
    std::error_code ignored;
    fs::remove_all(m_path, ignored);
}

void replaceFile(const Path& path, const std::function<void(const File&)>& write) {
    const Path target = fs::weakly_canonical(path); // a link keeps pointing at the new contents
    static std::atomic<int> calls = 0;              // a model and its weights are written at the same time
    const Path temporary = target.parent_path() / fmt::format(".quantscope-{}-{}.tmp", ::getpid(), ++calls);
    try {
        write(File(path, ::open(temporary.c_str(), O_RDWR | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC, 0666)));
        if (fs::exists(target)) fs::permissions(temporary, fs::status(target).permissions());
        if (::rename(temporary.c_str(), target.c_str()) != 0) fail(path, "write it");
    } catch (...) {
        ::unlink(temporary.c_str());
        throw;
    }
}

void replaceFile(const Path& path, std::string_view contents) {
    replaceFile(path, [&](const File& file) { file.write(0, std::as_bytes(std::span(contents))); });
}

void checkOutputPath(const Path& output, std::span<const Path> inputs) {
    if (fs::exists(output) && !fs::is_regular_file(output)) {
        throw InputError(output, "cannot write it: it is not an ordinary file");
    }
    if (::access(fs::absolute(output).parent_path().c_str(), W_OK) != 0) fail(output, "write in its folder");
    for (const Path& input : inputs) {
        if (!input.empty() && fs::weakly_canonical(fs::absolute(input)) == fs::weakly_canonical(fs::absolute(output))) {
            throw InputError(output, "this run already uses that file; give the output another name");
        }
    }
}

std::string extensionOf(const Path& path) {
    return lowercase(path.extension().string());
}

} // namespace quantscope
