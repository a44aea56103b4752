#include "core/gpu/vulkan.h"

#include <algorithm>
#include <bit>
#include <map>

#include "core/base/error.h"
#include "core/base/text.h"
#include "core/cpu/cpu.h"
#include "core/gpu/gpu.h"
#include "core/gpu/slabs.h"
#include "core/kernels/transpose.h"

namespace quantscope {
namespace {

/// A work group is `across` by `down` threads, each of which sums `pixels` by `filters` outputs. Every device allows
/// 128 threads.
struct Tile {
    int32_t across, down, pixels, filters;

    [[nodiscard]] int64_t allPixels() const { return int64_t{across} * pixels; }
    [[nodiscard]] int64_t allFilters() const { return int64_t{down} * filters; }
};

Tile tileFor(const FilterShape& shape, bool isTiled) {
    if (!isTiled || shape.groupFilters() < 4) return {128, 1, 1, 1};
    return shape.groupFilters() <= 32 ? Tile{32, 4, 4, 4} : Tile{16, 8, 4, 8};
}

// These two are as conv.comp declares them.
struct Channel {
    int32_t offset, zeroPoint, multiplier, firstShift, secondShift;
    uint32_t countLow, countHigh;
};

struct Problem {
    struct {
        int32_t inputs = 1, outputs = 1, stride = 1, padBefore = 0;
    } axes[3];
    int32_t pixels, quads, inChannels, outChannels, groupChannels, groupFilters, groupBlocks;
    int32_t firstTile, firstBlock, firstStoredBlock;
    uint32_t flip, padding;
    int32_t clamps, form, zeroPoint, lowest;
};

template <class T>
std::span<const std::byte> bytesOf(const std::vector<T>& values) {
    return std::as_bytes(std::span(values));
}

class VulkanFilters : public LoadedFilters {
public:
    VulkanFilters(std::shared_ptr<Gpu> gpu, const Filters& filters, Pairing pairing, bool isTiled)
        : m_gpu(std::move(gpu)),
          m_shape(filters.shape),
          m_order(summationOrder(m_shape, pairing)),
          m_tile(tileFor(m_shape, isTiled)),
          m_groupBlocks((m_shape.groupFilters() + m_tile.allFilters() - 1) / m_tile.allFilters()),
          m_blocksInPart(static_cast<int64_t>(m_gpu->mostBufferBytes()) / 4 / blockWords()),
          m_sums(m_shape.outChannels) {
        if (m_blocksInPart == 0)
            throw InputError("this layer's filters are too long for the Vulkan device; use --device cpu");
        for (int64_t filter = 0; filter < m_shape.outChannels; ++filter)
            m_zeroPoints.push_back(forChannel(filters.zeroPoints, filter) - (filters.codes.isSigned ? 0 : 128));
        for (int64_t first = 0; first < blocks(); first += m_blocksInPart) {
            std::vector<uint32_t> words(std::min(m_blocksInPart, blocks() - first) * blockWords());
            for (int64_t i = 0; i * blockWords() < std::ssize(words); ++i)
                packBlock(filters, pairing, first + i, &words[i * blockWords()]);
            const auto lock = m_gpu->lock();
            m_parts.push_back(m_gpu->keep(bytesOf(words)));
        }
    }

    [[nodiscard]] uint64_t riskyPairs() const override { return m_riskyPairs; }

    void convolve(const Activations& given, const OutputStage& stage, Saturation saturation,
                  void* output) const override {
        if (given.axes.size() > 3)
            throw InputError("the Vulkan device convolves along at most 3 axes; use --device cpu");
        if (given.batch * given.outputPixels() == 0) return;
        const DataType type = stage.requantizer ? DataType::UInt8 : DataType::Int32;
        const int64_t channels = m_shape.groups * m_shape.groupChannels;
        if (given.layout == Layout::ChannelsLast)
            return convolveChannelsLast(given, stage, saturation, static_cast<std::byte*>(output));

        const Tensor codes =
            transposed(Tensor(DataType::UInt8, {given.batch, channels, given.inputPixels()}, given.codes.bytes.data()));
        const Tensor results(type, {given.batch, given.outputPixels(), m_shape.outChannels});
        Activations input = given;
        input.codes.bytes = codes.values<const uint8_t>();
        convolveChannelsLast(input, stage, saturation, results.values<std::byte>().data());
        transpose(results, Tensor(type, {given.batch, m_shape.outChannels, given.outputPixels()}, output));
    }

private:
    [[nodiscard]] int64_t quads() const { return std::ssize(m_order) / 4; }
    [[nodiscard]] int64_t blocks() const { return m_shape.groups * m_groupBlocks; }
    [[nodiscard]] int64_t blockWords() const { return quads() * (m_tile.allFilters() + m_tile.down); }

    void packBlock(const Filters& filters, Pairing pairing, int64_t block, uint32_t* words) {
        const int64_t first = block % m_groupBlocks * m_tile.allFilters();
        for (int64_t row = 0; row < std::min(m_tile.allFilters(), m_shape.groupFilters() - first); ++row) {
            const int64_t filter = block / m_groupBlocks * m_shape.groupFilters() + first + row;
            for (int64_t quad = 0; quad < quads(); ++quad) {
                std::array<int8_t, 4> weights{};
                for (size_t i = 0; i < weights.size(); ++i) {
                    const int32_t place = m_order[4 * quad + i];
                    if (place == noWeight) continue;
                    weights[i] = static_cast<int8_t>(filters.codes[filter * m_shape.depth() + place] -
                                                     (filters.codes.isSigned ? 0 : 128));
                    m_sums[filter] += weights[i] - m_zeroPoints[filter];
                }
                words[quad * m_tile.allFilters() + row] = std::bit_cast<uint32_t>(weights);
                const int risky = pairing == Pairing::None
                                      ? 0
                                      : int{isRisky(weights[0], weights[1])} + int{isRisky(weights[2], weights[3])};
                m_riskyPairs += risky;
                if (risky > 0)
                    words[quads() * m_tile.allFilters() + quad * m_tile.down + row / m_tile.filters] |=
                        1U << row % m_tile.filters;
            }
        }
    }

    [[nodiscard]] std::vector<Channel> channelsFor(int32_t inputZero, const OutputStage& stage,
                                                   std::span<const uint64_t> counts) const {
        std::vector<Channel> channels;
        for (int64_t filter = 0; filter < m_shape.outChannels; ++filter) {
            const Multiplier multiplier =
                stage.requantizer ? forChannel(stage.requantizer->multipliers, filter) : Multiplier();
            const bool isFloat = stage.requantizer && stage.requantizer->rounding == Rounding::Float;
            const uint64_t count = counts.empty() ? 0 : counts[filter];
            channels.push_back(
                {static_cast<int32_t>((stage.bias.empty() ? 0 : stage.bias[filter]) - inputZero * m_sums[filter]),
                 m_zeroPoints[filter], isFloat ? std::bit_cast<int32_t>(multiplier.real) : multiplier.fixed,
                 multiplier.firstShift, multiplier.secondShift, static_cast<uint32_t>(count),
                 static_cast<uint32_t>(count >> 32)});
        }
        return channels;
    }

    /// They depend on the window, which a layer's first run shows. The lock must be held.
    [[nodiscard]] const Gpu::Buffer& placesFor(std::span<const Axis> axes) const {
        std::vector<int64_t> window;
        for (const Axis& axis : axes) window.insert(window.end(), {axis.kernel, axis.dilation});
        if (m_places && window == m_window) return *m_places;
        std::vector<std::array<int32_t, 4>> places;
        for (const int32_t index : m_order) {
            std::array<int32_t, 4>& place = places.emplace_back();
            place[3] = index == noWeight ? -1 : static_cast<int32_t>(index / m_shape.taps);
            int64_t tap = std::max(index, 0) % m_shape.taps;
            for (size_t i = axes.size(); i-- > 0; tap /= axes[i].kernel)
                place.at(i) = static_cast<int32_t>(tap % axes[i].kernel * axes[i].dilation);
        }
        m_places = m_gpu->keep(bytesOf(places));
        m_window = window;
        return *m_places;
    }

    [[nodiscard]] Problem problemOf(const Activations& input, const OutputStage& stage, bool clamps) const {
        const auto narrow = [](int64_t value) { return static_cast<int32_t>(value); };
        const Requantizer requantizer = stage.requantizer.value_or(Requantizer());
        const uint32_t flip = input.codes.isSigned ? 0x80808080 : 0;
        Problem problem{{},
                        narrow(input.batch * input.outputPixels()),
                        narrow(quads()),
                        narrow(m_shape.groups * m_shape.groupChannels),
                        narrow(m_shape.outChannels),
                        narrow(m_shape.groupChannels),
                        narrow(m_shape.groupFilters()),
                        narrow(m_groupBlocks),
                        0,
                        0,
                        0,
                        flip,
                        static_cast<uint8_t>(input.zeroPoint) * 0x01010101U ^ flip,
                        clamps ? 1 : 0,
                        !stage.requantizer                        ? 0
                        : requantizer.rounding == Rounding::Float ? 1
                                                                  : 2,
                        requantizer.zeroPoint,
                        requantizer.isSigned ? -128 : 0};
        for (size_t i = 0; i < input.axes.size(); ++i) {
            const Axis& axis = input.axes[i];
            problem.axes[i] = {narrow(axis.input), narrow(axis.output()), narrow(axis.stride), narrow(axis.padBefore)};
        }
        return problem;
    }

    [[nodiscard]] std::vector<Gpu::Dispatch> dispatchesOf(Problem problem, int64_t part) const {
        const auto [mostAcross, mostDown] = m_gpu->mostGroups();
        const int64_t tiles = (problem.pixels + m_tile.allPixels() - 1) / m_tile.allPixels();
        const int64_t end = std::min((part + 1) * m_blocksInPart, blocks());
        problem.firstStoredBlock = static_cast<int32_t>(part * m_blocksInPart);
        std::vector<Gpu::Dispatch> dispatches;
        for (int64_t block = problem.firstStoredBlock; block < end; block += mostDown) {
            for (int64_t tile = 0; tile < tiles; tile += mostAcross) {
                problem.firstBlock = static_cast<int32_t>(block);
                problem.firstTile = static_cast<int32_t>(tile);
                const auto bytes = std::as_bytes(std::span(&problem, 1));
                dispatches.push_back({{bytes.begin(), bytes.end()},
                                      static_cast<uint32_t>(std::min<int64_t>(mostAcross, tiles - tile)),
                                      static_cast<uint32_t>(std::min<int64_t>(mostDown, end - block))});
            }
        }
        return dispatches;
    }

    void convolveChannelsLast(const Activations& input, const OutputStage& stage, Saturation saturation,
                              std::byte* output) const {
        const bool minds = m_riskyPairs > 0 && (saturation.clamps || !saturation.counts.empty());
        const Gpu::Specialisation constants = std::bit_cast<Gpu::Specialisation>(std::array<int32_t, 8>{
            m_tile.across, m_tile.down, m_tile.pixels, m_tile.filters, m_shape.groupChannels % 4 == 0,
            m_shape.groupFilters() % 4 == 0 && m_tile.filters % 4 == 0, minds,
            std::ranges::any_of(m_zeroPoints, [](int32_t zero) { return zero != 0; })});
        std::vector<Channel> channels =
            channelsFor(input.zeroPoint + (input.codes.isSigned ? 128 : 0), stage, saturation.counts);
        const int64_t pixelBytes = m_shape.outChannels * (stage.requantizer ? 1 : 4);
        const auto mostBytes = static_cast<int64_t>(m_gpu->mostBufferBytes());
        if (std::ssize(bytesOf(channels)) > mostBytes || 16 * std::ssize(m_order) > mostBytes)
            throw InputError("this layer has too many channels for the Vulkan device; use --device cpu");

        const auto lock = m_gpu->lock();
        const Gpu::Buffer& described = m_gpu->scratch(0, bytesOf(channels));
        for (const Slab& slab : slabsOf(input, m_shape.groups * m_shape.groupChannels, pixelBytes, mostBytes)) {
            const Problem problem = problemOf(slab.input, stage, saturation.clamps);
            const Gpu::Buffer& codes = m_gpu->scratch(1, std::as_bytes(slab.input.codes.bytes));
            const Gpu::Buffer& results = m_gpu->clearedScratch(2, problem.pixels * pixelBytes);
            for (int64_t part = 0; part < std::ssize(m_parts); ++part)
                m_gpu->run(constants, {m_parts[part].get(), &codes, &results, &described, &placesFor(input.axes)},
                           dispatchesOf(problem, part));
            m_gpu->read(results, {output + slab.firstOutputPixel * pixelBytes,
                                  static_cast<size_t>(problem.pixels * pixelBytes)});
        }
        if (!minds) return;
        m_gpu->read(described, std::as_writable_bytes(std::span(channels)));
        for (size_t i = 0; i < saturation.counts.size(); ++i)
            saturation.counts[i] = uint64_t{channels[i].countHigh} << 32 | channels[i].countLow;
    }

    std::shared_ptr<Gpu> m_gpu;
    FilterShape m_shape;
    std::vector<int32_t> m_order;
    Tile m_tile;
    int64_t m_groupBlocks;
    int64_t m_blocksInPart;
    std::vector<int64_t> m_sums; ///< for each filter, of weights less the zero point
    std::vector<int32_t> m_zeroPoints;
    uint64_t m_riskyPairs = 0;
    std::vector<std::shared_ptr<const Gpu::Buffer>> m_parts;
    mutable std::vector<int64_t> m_window;
    mutable std::shared_ptr<const Gpu::Buffer> m_places;
};

} // namespace

VulkanDevice::VulkanDevice(size_t index, const VulkanOptions& options)
    : m_gpu(std::make_shared<Gpu>(index, options)), m_isTiled(options.isTiled) {}

std::shared_ptr<const LoadedFilters> VulkanDevice::load(const Filters& filters, Pairing pairing) const {
    return std::make_shared<VulkanFilters>(m_gpu, filters, pairing, m_isTiled);
}

double VulkanDevice::computeSeconds() const {
    const auto lock = m_gpu->lock();
    return m_gpu->computeSeconds();
}

const Device& deviceNamed(const std::string& name) {
    if (name == "cpu") return cpuDevice();
    const std::optional<double> index = name == "vulkan"              ? 0
                                        : name.starts_with("vulkan:") ? parseNumber(name.substr(7))
                                                                      : std::nullopt;
    if (!index || *index < 0 || *index > 1000)
        throw InputError("--device: expected cpu, vulkan or vulkan:N, found '" + name + "'");
    // They are never closed: at exit, a driver may be gone before them.
    static auto& opened = *new std::map<size_t, VulkanDevice>;
    static std::mutex mutex;
    const std::scoped_lock lock(mutex);
    return opened.try_emplace(static_cast<size_t>(*index), static_cast<size_t>(*index)).first->second;
}

} // namespace quantscope
