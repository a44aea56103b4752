#pragma once

// NumPy's .npy and .npz files, read and written a few rows at a time.

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "core/base/files.h"

namespace quantscope {

/// An array that stays in its file. Any thread may read it.
class Array {
public:
    using ByteReader = std::function<void(uint64_t offset, std::span<std::byte> bytes)>;

    /// Reads the header of a .npy stream that is `size` bytes long.
    Array(ByteReader read, uint64_t size);

    [[nodiscard]] DataType type() const { return m_type; }
    [[nodiscard]] const Shape& shape() const { return m_shape; }

    /// Entries along the first axis.
    [[nodiscard]] Tensor rows(int64_t first, int64_t count) const;
    [[nodiscard]] Tensor whole() const;

private:
    [[nodiscard]] Tensor read(uint64_t firstElement, Shape shape) const;

    ByteReader m_read;
    uint64_t m_dataOffset = 0;
    DataType m_type = DataType::Undefined;
    Shape m_shape;
    bool m_bigEndian = false;
    Tensor m_reordered; ///< of a Fortran-order file, whose rows are scattered
};

/// The arrays of a .npz file by name, or the one of a .npy file under "".
std::map<std::string, Array> openArrays(const Path& file);

/// Collects arrays that grow along their first axis, on disk, and saves them as one .npz file.
class NpzWriter {
public:
    /// Throws if `rows` differs from the earlier ones in type, or in any axis but the first.
    void append(const std::string& name, const Tensor& rows);
    void save(const Path& file) const;

private:
    struct Entry {
        std::string name;
        DataType type;
        Shape shape;
        File contents;
    };
    std::vector<Entry> m_entries;
};

} // namespace quantscope
