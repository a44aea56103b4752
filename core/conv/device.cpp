#include "core/conv/device.h"

namespace quantscope {
namespace {

class CpuFilters : public LoadedFilters {
public:
    CpuFilters(const Filters& filters, Pairing pairing) : m_packed(filters, pairing) {}

    void convolve(const Activations& input, const OutputStage& stage, Saturation saturation,
                  void* output) const override {
        quantscope::convolve(input, m_packed, stage, saturation, output);
    }
    [[nodiscard]] uint64_t riskyPairs() const override { return m_packed.riskyPairs(); }

private:
    PackedFilters m_packed;
};

class Cpu : public Device {
public:
    [[nodiscard]] std::shared_ptr<const LoadedFilters> load(const Filters& filters, Pairing pairing) const override {
        return std::make_shared<CpuFilters>(filters, pairing);
    }
};

} // namespace

const Device& cpuDevice() {
    static const Cpu cpu;
    return cpu;
}

} // namespace quantscope
