#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <oneapi/dnnl/dnnl.hpp>
#include <random>

#include "tests/benchmarks/workloads.h"

namespace quantscope::benchmark {
namespace {

using Memory = dnnl::memory;
using Type = Memory::data_type;
using Tag = Memory::format_tag;

} // namespace

double oneDnnSeconds(const Workload& workload) {
    const dnnl::engine engine(dnnl::engine::kind::cpu, 0);
    dnnl::stream stream(engine);
    const auto filled = [&](const Memory::desc& description, auto nextByte) {
        Memory memory(description, engine);
        std::generate_n(static_cast<uint8_t*>(memory.get_data_handle()), description.get_size(), nextByte);
        return memory;
    };
    const std::minstd_rand noise; // NOLINT(cert-msc*)
    const auto zeros = [] { return 0; };
    const auto scales = [] { return 0x3C; }; // four of these are about 0.01
    const FilterShape& shape = workload.shape;
    const int64_t out = shape.outChannels;
    dnnl::primitive_attr attributes;
    attributes.set_scales_mask(DNNL_ARG_DST, 0);

    // Operands are noise, as for the others, since the power that they draw can move the clock.
    const auto time = [&](const auto& description, const dnnl::primitive& primitive) {
        const std::unordered_map<int, Memory> arguments{
            {DNNL_ARG_SRC, filled(description.src_desc(), noise)},
            {DNNL_ARG_WEIGHTS, filled(description.weights_desc(), noise)},
            {DNNL_ARG_BIAS, filled(description.bias_desc(), zeros)},
            {DNNL_ARG_DST, filled(description.dst_desc(), zeros)},
            {DNNL_ARG_ATTR_SCALES | DNNL_ARG_WEIGHTS, filled({{out}, Type::f32, Tag::x}, scales)},
            {DNNL_ARG_ATTR_SCALES | DNNL_ARG_DST, filled({{1}, Type::f32, Tag::x}, scales)}};
        return bestSeconds([&] {
            primitive.execute(stream, arguments);
            stream.wait();
        });
    };

    const Axis& rows = workload.axes[0];
    if (workload.isMatrixProduct()) {
        attributes.set_scales_mask(DNNL_ARG_WEIGHTS, 2);
        const dnnl::matmul::primitive_desc description(
            engine, {{rows.input, shape.depth()}, Type::u8, Tag::ab}, {{shape.depth(), out}, Type::s8, Tag::any},
            {{1, out}, Type::s32, Tag::ab}, {{rows.input, out}, Type::u8, Tag::ab}, attributes);
        return time(description, dnnl::matmul(description));
    }
    const Axis& columns = workload.axes[1];
    Memory::dims filters{shape.groupFilters(), shape.groupChannels, rows.kernel, columns.kernel};
    if (shape.groups > 1) filters.insert(filters.begin(), shape.groups);
    attributes.set_scales_mask(DNNL_ARG_WEIGHTS, shape.groups > 1 ? 3 : 1);
    const dnnl::convolution_forward::primitive_desc description(
        engine, dnnl::prop_kind::forward_inference, dnnl::algorithm::convolution_direct,
        {{1, workload.inChannels(), rows.input, columns.input}, Type::u8, Tag::nhwc}, {filters, Type::s8, Tag::any},
        {{out}, Type::s32, Tag::x}, {{1, out, rows.output(), columns.output()}, Type::u8, Tag::nhwc},
        {rows.stride, columns.stride}, {rows.dilation - 1, columns.dilation - 1}, {rows.padBefore, columns.padBefore},
        {rows.padAfter, columns.padAfter}, attributes);
    return time(description, dnnl::convolution_forward(description));
}

std::vector<double> oneDnnAvx2Seconds(const std::vector<Workload>& workloads) {
    const size_t bytes = workloads.size() * sizeof(double);
    auto* const shared =
        static_cast<double*>(::mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0));
    if (::fork() == 0) {
        dnnl::set_max_cpu_isa(dnnl::cpu_isa::avx2);
        std::ranges::transform(workloads, shared, oneDnnSeconds);
        ::_exit(0);
    }
    int status = 0;
    if (::wait(&status) < 0 || status != 0) throw std::runtime_error("oneDNN failed");
    std::vector<double> seconds(shared, shared + workloads.size());
    ::munmap(shared, bytes);
    return seconds;
}

} // namespace quantscope::benchmark
