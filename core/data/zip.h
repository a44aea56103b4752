#pragma once

#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/base/error.h"

namespace quantscope {

/// A member of an archive, which any thread may read at any offset.
struct ZipEntry {
    std::string name;
    uint64_t size;
    std::function<void(uint64_t offset, std::span<std::byte> bytes)> read;
};

/// The members whose names end in `suffix`. Compressed ones are unpacked to a temporary file, not to memory.
std::vector<ZipEntry> openZip(const Path& file, std::string_view suffix);

/// Replaces `file` in one step with an uncompressed archive of these names and files.
void writeZip(const Path& file, const std::vector<std::pair<std::string, Path>>& members);

} // namespace quantscope
