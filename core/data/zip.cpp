#include "core/data/zip.h"

#include <zip.h>

#include <memory>
#include <mutex>

#include "core/base/files.h"

namespace quantscope {
namespace {

using Archive = std::shared_ptr<zip_t>;

Archive openArchive(const Path& file, int flags, void (*close)(zip_t*)) {
    int code = 0;
    zip_t* archive = zip_open(file.c_str(), flags, &code);
    if (archive != nullptr) return {archive, close};
    if (code == ZIP_ER_NOZIP)
        throw std::runtime_error("expected a zip archive, found a truncated one or another kind of file");
    zip_error_t error;
    zip_error_init_with_code(&error, code);
    const std::string message = zip_error_strerror(&error);
    zip_error_fini(&error);
    throw std::runtime_error(message);
}

void readExactly(zip_file_t* member, std::span<std::byte> bytes, const Path& file) {
    const zip_int64_t count = zip_fread(member, bytes.data(), bytes.size());
    if (count < 0) throw InputError(file, std::string("it is damaged: ") + zip_file_strerror(member));
    if (count != std::ssize(bytes)) throw InputError(file, "it is damaged: a member is shorter than it claims");
}

File unpack(zip_file_t* member, uint64_t size, const Path& file) {
    File unpacked = File::scratch();
    if (size > std::filesystem::space(std::filesystem::temp_directory_path()).available) {
        throw InputError(file,
                         "it unpacks to " + std::to_string(size) + " bytes, more than the temporary folder has free");
    }
    std::vector<std::byte> buffer(1 << 18);
    for (uint64_t done = 0; done < size; done += buffer.size()) {
        const auto part = std::span(buffer).first(std::min<uint64_t>(buffer.size(), size - done));
        readExactly(member, part, file);
        unpacked.write(done, part);
    }
    // The checksum is tested on reaching the end.
    if (zip_fread(member, buffer.data(), 1) != 0) throw InputError(file, "it is damaged: a checksum is wrong");
    return unpacked;
}

} // namespace

std::vector<ZipEntry> openZip(const Path& file, std::string_view suffix) {
    const Archive archive = openArchive(file, ZIP_RDONLY, zip_discard);
    const auto mutex = std::make_shared<std::mutex>(); // members share the archive's file position
    std::vector<ZipEntry> entries;
    for (zip_int64_t index = 0; index < zip_get_num_entries(archive.get(), 0); ++index) {
        zip_stat_t status;
        if (zip_stat_index(archive.get(), index, 0, &status) != 0)
            throw std::runtime_error(zip_strerror(archive.get()));
        if (!std::string_view(status.name).ends_with(suffix)) continue;
        const bool stored = status.comp_method == ZIP_CM_STORE;
        zip_file_t* opened = zip_fopen_index(archive.get(), index, stored ? ZIP_FL_COMPRESSED : 0);
        if (opened == nullptr) throw std::runtime_error(zip_strerror(archive.get()));
        const std::shared_ptr<zip_file_t> member(opened, [archive](zip_file_t* done) { zip_fclose(done); });

        ZipEntry& entry = entries.emplace_back(ZipEntry{status.name, status.size, {}});
        if (stored) {
            entry.read = [member, mutex, file](uint64_t offset, std::span<std::byte> bytes) {
                const std::scoped_lock lock(*mutex);
                if (zip_fseek(member.get(), static_cast<zip_int64_t>(offset), SEEK_SET) != 0)
                    throw InputError(file, zip_file_strerror(member.get()));
                readExactly(member.get(), bytes, file);
            };
        } else {
            const auto unpacked = std::make_shared<File>(unpack(opened, status.size, file));
            entry.read = [unpacked](uint64_t offset, std::span<std::byte> bytes) { unpacked->read(offset, bytes); };
        }
    }
    return entries;
}

void writeZip(const Path& file, const std::vector<std::pair<std::string, Path>>& members) {
    // libzip writes a temporary file and renames it. A successful close frees the archive; anything else needs a
    // discard.
    const Archive archive = openArchive(file, ZIP_CREATE | ZIP_TRUNCATE, [](zip_t*) {});
    bool added = true;
    for (const auto& [name, contents] : members) {
        zip_source_t* source = zip_source_file(archive.get(), contents.c_str(), 0, -1);
        const zip_int64_t index =
            source != nullptr ? zip_file_add(archive.get(), name.c_str(), source, ZIP_FL_ENC_UTF_8) : -1;
        added = added && index >= 0 && zip_set_file_compression(archive.get(), index, ZIP_CM_STORE, 0) == 0;
    }
    if (added && zip_close(archive.get()) == 0) return;
    const std::string message = zip_strerror(archive.get());
    zip_discard(archive.get());
    throw std::runtime_error(message);
}

} // namespace quantscope
