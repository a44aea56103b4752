#pragma once

// All that talks to Vulkan: buffers, copies and dispatches of the one shader. Vulkan's headers stay behind it.

#include <array>
#include <mutex>
#include <span>

#include "core/gpu/vulkan.h"

namespace quantscope {

/// Its calls return when the device has finished. Hold the lock for all those that belong together.
class Gpu {
public:
    struct Buffer;
    using Specialisation = std::array<uint32_t, 8>;
    using Bindings = std::array<const Buffer*, 5>;

    struct Dispatch {
        std::vector<std::byte> constants;
        uint32_t across;
        uint32_t down;
    };

    Gpu(size_t index, const VulkanOptions& options);
    Gpu(const Gpu&) = delete;
    Gpu& operator=(const Gpu&) = delete;
    ~Gpu();

    [[nodiscard]] std::unique_lock<std::mutex> lock() { return std::unique_lock(m_mutex); }

    [[nodiscard]] std::array<uint32_t, 2> mostGroups() const;
    [[nodiscard]] uint64_t mostBufferBytes() const;
    [[nodiscard]] double computeSeconds() const;

    /// It must not outlive this object.
    std::shared_ptr<const Buffer> keep(std::span<const std::byte> bytes);

    /// One of three buffers that every caller reuses, filled with these bytes or with so many zeros.
    const Buffer& scratch(size_t slot, std::span<const std::byte> bytes);
    const Buffer& clearedScratch(size_t slot, uint64_t size);

    void run(const Specialisation& constants, const Bindings& buffers, std::span<const Dispatch> dispatches);
    void read(const Buffer& buffer, std::span<std::byte> bytes);

private:
    struct State;
    std::unique_ptr<State> m_state;
    std::mutex m_mutex;
};

} // namespace quantscope
