#include "core/data/npy.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <numeric>

#include "core/data/zip.h"

namespace quantscope {
namespace {

constexpr std::string_view magic = "\x93NUMPY";
constexpr size_t writtenHeaderBytes = 1024; // room for any shape, which is known only after the last row

constexpr std::array<std::pair<std::string_view, DataType>, 12> typeCodes{{{"f2", DataType::Float16},
                                                                           {"f4", DataType::Float32},
                                                                           {"f8", DataType::Float64},
                                                                           {"b1", DataType::Bool},
                                                                           {"i1", DataType::Int8},
                                                                           {"i2", DataType::Int16},
                                                                           {"i4", DataType::Int32},
                                                                           {"i8", DataType::Int64},
                                                                           {"u1", DataType::UInt8},
                                                                           {"u2", DataType::UInt16},
                                                                           {"u4", DataType::UInt32},
                                                                           {"u8", DataType::UInt64}}};

/// The text after `'key':` in the header's dictionary.
std::string_view valueOf(std::string_view header, std::string_view key) {
    const size_t at = header.find_first_not_of("'\": ", std::min(header.find(key), header.size()) + key.size());
    if (at == std::string_view::npos) throw std::runtime_error(fmt::format("its header has no '{}'", key));
    return header.substr(at);
}

Shape parseShape(std::string_view text) {
    text = text.substr(0, text.find(')'));
    Shape shape;
    for (size_t at = 0; (at = text.find_first_not_of("(, L", at)) != std::string_view::npos;) {
        const auto [end, error] = std::from_chars(text.data() + at, text.data() + text.size(), shape.emplace_back());
        if (error != std::errc()) throw std::runtime_error("its header has no readable shape");
        at = end - text.data();
    }
    return shape;
}

std::string headerFor(DataType type, const Shape& shape) {
    const auto* const code = std::ranges::find(typeCodes, type, &std::pair<std::string_view, DataType>::second);
    const std::string fields =
        fmt::format("{{'descr': '<{}', 'fortran_order': False, 'shape': ({},)}}", code->first, fmt::join(shape, ", "));
    constexpr size_t length = writtenHeaderBytes - magic.size() - 4;
    return fmt::format("{}\x01{}{:c}{:c}{:<{}}\n", magic, '\0', static_cast<char>(length % 256),
                       static_cast<char>(length / 256), fields, length - 1);
}

} // namespace

Array::Array(ByteReader read, uint64_t size) : m_read(std::move(read)) {
    const auto text = [&](uint64_t offset, uint64_t length) {
        if (offset + length > size)
            throw std::runtime_error(fmt::format("it ends inside its header, after {} bytes", size));
        std::string bytes(length, '\0');
        m_read(offset, std::as_writable_bytes(std::span(bytes)));
        return bytes;
    };
    if (size < magic.size() || text(0, magic.size()) != magic)
        throw std::runtime_error("it does not start as a NumPy array does");
    const uint64_t lengthBytes = text(6, 1)[0] == 1 ? 2 : 4;
    uint32_t length = 0;
    text(8, lengthBytes).copy(reinterpret_cast<char*>(&length), lengthBytes);
    const std::string header = text(8 + lengthBytes, length);
    m_dataOffset = 8 + lengthBytes + length;

    std::string_view code = valueOf(header, "descr");
    code = code.substr(0, code.find_first_of("'\""));
    const auto* const type = std::ranges::find_if(
        typeCodes, [&](const auto& known) { return code.size() == 3 && code.ends_with(known.first); });
    if (type == typeCodes.end()) throw std::runtime_error(fmt::format("expected numbers, found the dtype '{}'", code));
    m_type = type->second;
    m_bigEndian = code[0] == '>';
    m_shape = parseShape(valueOf(header, "shape"));
    const uint64_t needed = elementCount(m_shape) * bitsOf(m_type) / 8;
    if (needed > size - m_dataOffset) {
        throw std::runtime_error(fmt::format("it is truncated: expected {} bytes for {} {}, found {}", needed,
                                             describe(m_type), describe(m_shape), size - m_dataOffset));
    }

    if (!valueOf(header, "fortran_order").starts_with("True")) return;
    std::vector<size_t> reversed(m_shape.size());
    std::iota(reversed.rbegin(), reversed.rend(), 0);
    m_reordered = this->read(0, Shape(m_shape.rbegin(), m_shape.rend())).permuted(reversed);
}

Tensor Array::read(uint64_t firstElement, Shape shape) const {
    const size_t width = bitsOf(m_type) / 8;
    if (m_reordered) return m_reordered.part(firstElement * width, m_type, std::move(shape));
    Tensor tensor(m_type, std::move(shape));
    const std::span<std::byte> bytes = tensor.values<std::byte>();
    m_read(m_dataOffset + firstElement * width, bytes);
    for (size_t at = 0; m_bigEndian && at < bytes.size(); at += width) std::ranges::reverse(bytes.subspan(at, width));
    return tensor;
}

Tensor Array::rows(int64_t first, int64_t count) const {
    Shape shape = m_shape;
    shape[0] = count;
    return read(first * elementCount(std::span(m_shape).subspan(1)), shape);
}

Tensor Array::whole() const {
    return read(0, m_shape);
}

std::map<std::string, Array> openArrays(const Path& file) {
    const auto opened = std::make_shared<File>(File::open(file));
    std::map<std::string, Array> arrays;
    if (extensionOf(file) == ".npy") {
        const auto read = [opened](uint64_t offset, std::span<std::byte> bytes) { opened->read(offset, bytes); };
        blaming(file, "not a valid .npy file", [&] { arrays.emplace("", Array(read, opened->size())); });
        return arrays;
    }
    for (const ZipEntry& entry : blaming(file, "not a valid .npz file", [&] { return openZip(file, ".npy"); })) {
        const std::string name = entry.name.substr(0, entry.name.size() - 4);
        blaming(file, "the array '" + name + "' is not valid",
                [&] { arrays.emplace(name, Array(entry.read, entry.size)); });
    }
    return arrays;
}

void NpzWriter::append(const std::string& name, const Tensor& rows) {
    const Tensor stored = rows.type() == DataType::BFloat16 ? rows.convertedTo(DataType::Float32) : rows;
    if (std::ranges::count(typeCodes, stored.type(), &std::pair<std::string_view, DataType>::second) == 0) {
        throw std::runtime_error(fmt::format("'{}' is {}, which NumPy has no type for", name, describe(rows.type())));
    }
    Shape empty = rows.shape();
    empty[0] = 0;
    if (std::ranges::count(m_entries, name, &Entry::name) == 0)
        m_entries.push_back({name, stored.type(), empty, File::scratch()});
    Entry& entry = *std::ranges::find(m_entries, name, &Entry::name);
    if (!std::ranges::equal(std::span(entry.shape).subspan(1), std::span(empty).subspan(1))) {
        throw std::runtime_error(fmt::format("'{}' has shape {} so far, and {} cannot be stacked on that", name,
                                             describe(entry.shape), describe(rows.shape())));
    }
    entry.contents.write(writtenHeaderBytes + elementCount(entry.shape) * bitsOf(entry.type) / 8,
                         stored.values<const std::byte>());
    entry.shape[0] += rows.shape()[0];
}

void NpzWriter::save(const Path& file) const {
    std::vector<std::pair<std::string, Path>> members;
    for (const Entry& entry : m_entries) {
        const std::string header = headerFor(entry.type, entry.shape);
        entry.contents.write(0, std::as_bytes(std::span(header)));
        members.emplace_back(entry.name + ".npy", entry.contents.alias());
    }
    blaming(file, "cannot write it", [&] { writeZip(file, members); });
}

} // namespace quantscope
