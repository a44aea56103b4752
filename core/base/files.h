#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <string_view>

#include "core/base/error.h"
#include "core/base/tensor.h"

namespace quantscope {

/// An open file that any thread may read or write at any offset. Failures throw, and name the file.
class File {
public:
    static File open(const Path& path);

    /// An empty file with no name, which disappears when it is closed or the process ends.
    static File scratch();

    File(File&& other) noexcept;
    File(const File&) = delete;
    File& operator=(const File&) = delete;
    File& operator=(File&&) = delete;
    ~File();

    [[nodiscard]] uint64_t size() const;
    void read(uint64_t offset, std::span<std::byte> bytes) const;
    void write(uint64_t offset, std::span<const std::byte> bytes) const;
    [[nodiscard]] std::string readAll() const;

    /// The whole file as read-only bytes, which are paged in as they are read and outlive this object.
    [[nodiscard]] Tensor map() const;

    /// A path by which a library can open this same file.
    [[nodiscard]] Path alias() const;

private:
    friend void replaceFile(const Path& path, const std::function<void(const File&)>& write);
    File(Path path, int descriptor);

    Path m_path;
    int m_descriptor;
};

/// A private folder, removed with its contents at the end of the scope.
class ScratchFolder {
public:
    ScratchFolder();
    ScratchFolder(const ScratchFolder&) = delete;
    ScratchFolder& operator=(const ScratchFolder&) = delete;
    ~ScratchFolder();

    Path operator/(const Path& name) const { return m_path / name; }

private:
    Path m_path;
};

/// Writes a temporary file beside `path` and renames it, so that a failure leaves what was there.
void replaceFile(const Path& path, const std::function<void(const File&)>& write);
void replaceFile(const Path& path, std::string_view contents);

/// Refuses, before the work starts, an output that could not be written or that is one of the inputs.
void checkOutputPath(const Path& output, std::span<const Path> inputs);

/// ".jpg" for "photo.JPG".
std::string extensionOf(const Path& path);

} // namespace quantscope
