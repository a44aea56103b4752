#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "core/conv/device.h"

namespace quantscope {

struct VulkanInfo {
    std::string name;
    std::string kind; ///< such as "discrete GPU" or "software"
    bool hasPackedDot = false;
};

/// The best first. None, and no error, where there is no Vulkan loader or driver.
std::vector<VulkanInfo> vulkanDevices();

/// For tests and benchmarks. The limits can only be made lower than the device's own.
struct VulkanOptions {
    bool usesPackedDot = true;
    bool isTiled = true; ///< if not, each thread computes one output
    uint32_t mostGroups = UINT32_MAX;
    uint64_t mostBufferBytes = UINT64_MAX;
    std::function<void(const std::string&)> onValidationMessage; ///< turns the validation layers on
};

class VulkanDevice : public Device {
public:
    /// `index` is in vulkanDevices(). This and all that follows throw an InputError if the device is absent, lost or
    /// out of memory.
    explicit VulkanDevice(size_t index, const VulkanOptions& options = {});

    [[nodiscard]] std::shared_ptr<const LoadedFilters> load(const Filters& filters, Pairing pairing) const override;

    /// The time that its shaders have run, without transfers.
    [[nodiscard]] double computeSeconds() const;

private:
    std::shared_ptr<class Gpu> m_gpu;
    bool m_isTiled;
};

/// "cpu", "vulkan" or "vulkan:N". A device stays open for the life of the program.
const Device& deviceNamed(const std::string& name);

} // namespace quantscope
