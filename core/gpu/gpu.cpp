#include "core/gpu/gpu.h"

#include <algorithm>
#include <chrono>
#include <cstring>
#include <map>
#include <vulkan/vulkan_raii.hpp>

#include "core/base/error.h"

namespace quantscope {
namespace {

namespace raii = vk::raii;
using Memory = vk::MemoryPropertyFlagBits;
using Usage = vk::BufferUsageFlagBits;

constexpr uint32_t pushConstantBytes = 128; // the least that any device has

const std::vector<uint32_t>& shaderCode(bool withPackedDot) {
    static const std::vector<uint32_t> plain{
#include "conv_plain.inc"
    };
    static const std::vector<uint32_t> packed{
#include "conv_packed.inc"
    };
    return withPackedDot ? packed : plain;
}

template <class Work>
auto onDevice(const Work& work) {
    try {
        return work();
    } catch (const vk::DeviceLostError&) {
        throw InputError("the Vulkan device was lost; start again, or use --device cpu");
    } catch (const vk::SystemError& error) {
        const auto result = static_cast<vk::Result>(error.code().value());
        const bool isFull = result == vk::Result::eErrorOutOfDeviceMemory ||
                            result == vk::Result::eErrorOutOfHostMemory || result == vk::Result::eErrorTooManyObjects;
        throw InputError(std::string(isFull ? "the Vulkan device is out of memory" : "the Vulkan device failed") +
                         " (" + error.what() + "); use --device cpu");
    }
}

bool hasPackedDot(const raii::PhysicalDevice& device) {
    return device.getProperties().apiVersion >= VK_API_VERSION_1_3 &&
           device.getFeatures2<vk::PhysicalDeviceFeatures2, vk::PhysicalDeviceVulkan13Features>()
                   .get<vk::PhysicalDeviceVulkan13Features>()
                   .shaderIntegerDotProduct == VK_TRUE;
}

std::optional<uint32_t> computeFamilyOf(const raii::PhysicalDevice& device) {
    const std::vector<vk::QueueFamilyProperties> families = device.getQueueFamilyProperties();
    for (uint32_t i = 0; i < families.size(); ++i) {
        if (families[i].queueFlags & vk::QueueFlagBits::eCompute) return i;
    }
    return std::nullopt;
}

/// In the order in which they are preferred.
const std::vector<std::pair<vk::PhysicalDeviceType, std::string>> kinds{
    {vk::PhysicalDeviceType::eDiscreteGpu, "discrete GPU"},
    {vk::PhysicalDeviceType::eIntegratedGpu, "integrated GPU"},
    {vk::PhysicalDeviceType::eVirtualGpu, "virtual GPU"},
    {vk::PhysicalDeviceType::eOther, "other"},
    {vk::PhysicalDeviceType::eCpu, "software"}};

size_t kindOf(const raii::PhysicalDevice& device) {
    const auto found =
        std::ranges::find(kinds, device.getProperties().deviceType, [](const auto& kind) { return kind.first; });
    return std::min<size_t>(found - kinds.begin(), kinds.size() - 1);
}

/// The loader, which is opened only now, and the devices that it knows.
struct Instance {
    explicit Instance(std::function<void(const std::string&)> listener) : onMessage(std::move(listener)) {
        const vk::ApplicationInfo application("Quantscope", 1, nullptr, 0, VK_API_VERSION_1_3);
        const char* const layer = "VK_LAYER_KHRONOS_validation";
        const char* const extension = VK_EXT_DEBUG_UTILS_EXTENSION_NAME;
        const uint32_t count = onMessage ? 1 : 0;
        instance = raii::Instance(context, vk::InstanceCreateInfo({}, &application, count, &layer, count, &extension));
        if (onMessage) {
            using Severity = vk::DebugUtilsMessageSeverityFlagBitsEXT;
            const auto relay = [](VkDebugUtilsMessageSeverityFlagBitsEXT, VkDebugUtilsMessageTypeFlagsEXT,
                                  const VkDebugUtilsMessengerCallbackDataEXT* data, void* self) -> VkBool32 {
                static_cast<Instance*>(self)->onMessage(data->pMessage);
                return VK_FALSE;
            };
            messenger = instance.createDebugUtilsMessengerEXT({{},
                                                               Severity::eWarning | Severity::eError,
                                                               vk::DebugUtilsMessageTypeFlagBitsEXT::eValidation,
                                                               relay,
                                                               this});
        }
        devices = instance.enumeratePhysicalDevices();
        std::erase_if(devices, [](const raii::PhysicalDevice& device) { return !computeFamilyOf(device); });
        std::ranges::stable_sort(devices, {}, kindOf);
    }

    std::function<void(const std::string&)> onMessage;
    raii::Context context;
    raii::Instance instance{nullptr};
    raii::DebugUtilsMessengerEXT messenger{nullptr};
    std::vector<raii::PhysicalDevice> devices;
};

} // namespace

std::vector<VulkanInfo> vulkanDevices() {
    std::vector<VulkanInfo> found;
    try {
        const Instance vulkan({});
        for (const raii::PhysicalDevice& device : vulkan.devices)
            found.push_back(
                {device.getProperties().deviceName.data(), kinds[kindOf(device)].second, hasPackedDot(device)});
    } catch (const std::runtime_error&) {
        return {};
    }
    return found;
}

struct Gpu::Buffer {
    raii::DeviceMemory memory{nullptr};
    raii::Buffer buffer{nullptr};
    uint64_t size = 0;
};

struct Gpu::State {
    State(size_t index, const VulkanOptions& wanted)
        : options(wanted), vulkan(wanted.onValidationMessage), physical(vulkan.devices.at(index)) {
        const uint32_t family = computeFamilyOf(physical).value_or(0);
        const float priority = 1;
        const vk::DeviceQueueCreateInfo queues({}, family, 1, &priority);
        const bool packs = options.usesPackedDot && hasPackedDot(physical);
        const auto features = vk::PhysicalDeviceVulkan13Features().setShaderIntegerDotProduct(VK_TRUE);
        device = physical.createDevice(vk::DeviceCreateInfo({}, queues).setPNext(packs ? &features : nullptr));
        queue = device.getQueue(family, 0);
        commandPool = device.createCommandPool({vk::CommandPoolCreateFlagBits::eResetCommandBuffer, family});
        commands = std::move(device.allocateCommandBuffers({*commandPool, vk::CommandBufferLevel::ePrimary, 1})[0]);
        shader = device.createShaderModule({{}, shaderCode(packs)});

        std::vector<vk::DescriptorSetLayoutBinding> bindings;
        for (uint32_t i = 0; i < Bindings().size(); ++i)
            bindings.emplace_back(i, vk::DescriptorType::eStorageBuffer, 1, vk::ShaderStageFlagBits::eCompute);
        setLayout = device.createDescriptorSetLayout({{}, bindings});
        const vk::PushConstantRange range(vk::ShaderStageFlagBits::eCompute, 0, pushConstantBytes);
        layout = device.createPipelineLayout({{}, *setLayout, range});
        const vk::DescriptorPoolSize size(vk::DescriptorType::eStorageBuffer, bindings.size());
        descriptorPool = device.createDescriptorPool({vk::DescriptorPoolCreateFlagBits::eFreeDescriptorSet, 1, size});
        set = std::move(device.allocateDescriptorSets({*descriptorPool, *setLayout})[0]);
    }

    /// In the first kind of memory that has one of these sets of properties.
    [[nodiscard]] Buffer allocate(uint64_t bytes, std::initializer_list<vk::MemoryPropertyFlags> choices) const {
        Buffer result{.size = std::max<uint64_t>((bytes + 3) / 4 * 4, 4)};
        result.buffer =
            device.createBuffer({{}, result.size, Usage::eStorageBuffer | Usage::eTransferSrc | Usage::eTransferDst});
        const vk::MemoryRequirements needs = result.buffer.getMemoryRequirements();
        const vk::PhysicalDeviceMemoryProperties memories = physical.getMemoryProperties();
        for (const vk::MemoryPropertyFlags wanted : choices) {
            for (uint32_t type = 0; type < memories.memoryTypeCount; ++type) {
                if ((needs.memoryTypeBits >> type & 1) == 0 ||
                    (memories.memoryTypes[type].propertyFlags & wanted) != wanted)
                    continue;
                result.memory = device.allocateMemory({needs.size, type});
                result.buffer.bindMemory(*result.memory, 0);
                return result;
            }
        }
        throw InputError("the Vulkan device has no memory for buffers");
    }

    std::byte* stagingOf(uint64_t bytes) {
        if (staging.size >= std::max<uint64_t>(bytes, 1)) return staged;
        const vk::MemoryPropertyFlags shared = Memory::eHostVisible | Memory::eHostCoherent;
        staging = allocate(bytes, {shared | Memory::eHostCached, shared});
        return staged = static_cast<std::byte*>(staging.memory.mapMemory(0, VK_WHOLE_SIZE));
    }

    /// What it writes is then visible to everything after it, and to the host.
    void submit(const std::function<void()>& record) const {
        using Access = vk::AccessFlagBits;
        using Stage = vk::PipelineStageFlagBits;
        commands.begin({vk::CommandBufferUsageFlagBits::eOneTimeSubmit});
        record();
        commands.pipelineBarrier(
            Stage::eTransfer | Stage::eComputeShader, Stage::eTransfer | Stage::eComputeShader | Stage::eHost, {},
            vk::MemoryBarrier(Access::eMemoryWrite, Access::eMemoryRead | Access::eMemoryWrite), {}, {});
        commands.end();
        queue.submit(vk::SubmitInfo({}, {}, *commands));
        queue.waitIdle();
    }

    void write(const Buffer& buffer, std::span<const std::byte> bytes) {
        if (bytes.empty()) return;
        std::ranges::copy(bytes, stagingOf(bytes.size()));
        submit([&] { commands.copyBuffer(*staging.buffer, *buffer.buffer, vk::BufferCopy(0, 0, bytes.size())); });
    }

    Buffer& scratchOf(size_t slot, uint64_t bytes) {
        if (scratch.at(slot).size < std::max<uint64_t>(bytes, 1))
            scratch[slot] = allocate(bytes, {Memory::eDeviceLocal});
        return scratch[slot];
    }

    const raii::Pipeline& pipelineFor(const Specialisation& constants) {
        if (const auto known = pipelines.find(constants); known != pipelines.end()) return known->second;
        std::vector<vk::SpecializationMapEntry> entries;
        for (uint32_t i = 0; i < constants.size(); ++i) entries.emplace_back(i, 4 * i, 4);
        const vk::SpecializationInfo values(entries.size(), entries.data(), sizeof constants, constants.data());
        const vk::PipelineShaderStageCreateInfo stage({}, vk::ShaderStageFlagBits::eCompute, *shader, "main", &values);
        return pipelines.emplace(constants, device.createComputePipeline(nullptr, {{}, stage, *layout})).first->second;
    }

    VulkanOptions options;
    Instance vulkan;
    const raii::PhysicalDevice& physical;
    vk::PhysicalDeviceLimits limits = physical.getProperties().limits;
    raii::Device device{nullptr};
    raii::Queue queue{nullptr};
    raii::CommandPool commandPool{nullptr};
    raii::CommandBuffer commands{nullptr};
    raii::ShaderModule shader{nullptr};
    raii::DescriptorSetLayout setLayout{nullptr};
    raii::PipelineLayout layout{nullptr};
    raii::DescriptorPool descriptorPool{nullptr};
    raii::DescriptorSet set{nullptr};
    std::map<Specialisation, raii::Pipeline> pipelines;
    Buffer staging;
    std::byte* staged = nullptr;
    std::array<Buffer, 3> scratch;
    std::chrono::duration<double> computing{};
};

Gpu::Gpu(size_t index, const VulkanOptions& options) {
    const size_t count = vulkanDevices().size();
    if (index >= count) {
        throw InputError(
            count == 0 ? "there is no Vulkan device; install a Vulkan driver and libvulkan1, or use --device cpu"
                       : "there is no Vulkan device " + std::to_string(index) + "; 'quantscope devices' lists them");
    }
    m_state = onDevice([&] { return std::make_unique<State>(index, options); });
}

Gpu::~Gpu() = default;

std::array<uint32_t, 2> Gpu::mostGroups() const {
    const auto along = [&](size_t axis) {
        return std::min(m_state->limits.maxComputeWorkGroupCount[axis], m_state->options.mostGroups);
    };
    return {along(0), along(1)};
}

uint64_t Gpu::mostBufferBytes() const {
    constexpr uint64_t anyDeviceAllocates = 1 << 30; // which also keeps the shader's indices within 31 bits
    return std::min<uint64_t>(
               {m_state->limits.maxStorageBufferRange, anyDeviceAllocates, m_state->options.mostBufferBytes}) /
           4 * 4;
}

double Gpu::computeSeconds() const {
    return m_state->computing.count();
}

std::shared_ptr<const Gpu::Buffer> Gpu::keep(std::span<const std::byte> bytes) {
    return onDevice([&] {
        const auto buffer = std::make_shared<Buffer>(m_state->allocate(bytes.size(), {Memory::eDeviceLocal}));
        m_state->write(*buffer, bytes);
        return buffer;
    });
}

const Gpu::Buffer& Gpu::scratch(size_t slot, std::span<const std::byte> bytes) {
    onDevice([&] { m_state->write(m_state->scratchOf(slot, bytes.size()), bytes); });
    return m_state->scratch[slot];
}

const Gpu::Buffer& Gpu::clearedScratch(size_t slot, uint64_t size) {
    onDevice([&] {
        const Buffer& buffer = m_state->scratchOf(slot, size);
        m_state->submit([&] { m_state->commands.fillBuffer(*buffer.buffer, 0, (size + 3) / 4 * 4, 0); });
    });
    return m_state->scratch[slot];
}

void Gpu::run(const Specialisation& constants, const Bindings& buffers, std::span<const Dispatch> dispatches) {
    State& state = *m_state;
    onDevice([&] {
        std::vector<vk::DescriptorBufferInfo> described;
        for (const Buffer* buffer : buffers) described.emplace_back(*buffer->buffer, 0, VK_WHOLE_SIZE);
        state.device.updateDescriptorSets(
            vk::WriteDescriptorSet(*state.set, 0, 0, vk::DescriptorType::eStorageBuffer, {}, described), {});
        const raii::Pipeline& pipeline = state.pipelineFor(constants);
        const auto start = std::chrono::steady_clock::now();
        state.submit([&] {
            state.commands.bindPipeline(vk::PipelineBindPoint::eCompute, *pipeline);
            state.commands.bindDescriptorSets(vk::PipelineBindPoint::eCompute, *state.layout, 0, *state.set, {});
            for (const Dispatch& dispatch : dispatches) {
                state.commands.pushConstants<std::byte>(*state.layout, vk::ShaderStageFlagBits::eCompute, 0,
                                                        dispatch.constants);
                state.commands.dispatch(dispatch.across, dispatch.down, 1);
            }
        });
        state.computing += std::chrono::steady_clock::now() - start;
    });
}

void Gpu::read(const Buffer& buffer, std::span<std::byte> bytes) {
    onDevice([&] {
        const std::byte* const staged = m_state->stagingOf(bytes.size());
        m_state->submit([&] {
            m_state->commands.copyBuffer(*buffer.buffer, *m_state->staging.buffer, vk::BufferCopy(0, 0, bytes.size()));
        });
        std::memcpy(bytes.data(), staged, bytes.size());
    });
}

} // namespace quantscope
