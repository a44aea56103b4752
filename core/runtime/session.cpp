#include "core/runtime/session.h"

#include <onnxruntime_cxx_api.h>
#include <onnxruntime_session_options_config_keys.h>

#include <algorithm>
#include <csignal>
#include <utility>

#include "core/base/files.h"
#include "core/model/constants.h"
#include "core/model/graph_index.h"
#include "core/model/onnx_file.h"
#include "core/model/operators.h"
#include "core/runtime/noise.h"
#include "core/runtime/stand_ins.h"

namespace quantscope {
namespace {

constexpr const char* hostDomain = "quantscope";

// These fuse float operators into ONNX Runtime's private ones. They run after the integer fusions and change no
// result beyond float rounding, but they would hide layers from us, and tie an exported model to one runtime.
constexpr const char* floatFusions =
    "AttentionFusion;BiasDropoutFusion;BiasGeluFusion;BiasSoftmaxFusion;ConvActivationFusion;"
    "DynamicQuantizeMatMulFusion;EmbedLayerNormFusion;FastGeluFusion;GeluFusionL2;GemmActivationFusion;"
    "GroupQueryAttentionFusion;LayerNormFusionL2;MatMulActivationFusion;MatMulScaleFusion;MatmulTransposeFusion;"
    "QuickGeluFusion;SimplifiedLayerNormFusion;SkipLayerNormFusion";

// These gain nothing on a graph that is folded or fused already, and their time grows as the square of its size.
constexpr const char* needlessPasses =
    "ConstantSharing;ConvAddActivationFusion;FuseFp16InitializerToFp32NodeTransformer;NhwcTransformer";

/// The run in progress on this thread. Sessions have no threads of their own, so host nodes find it here.
struct Run {
    explicit Run(const HostHandler& handler) : handler(handler), outer(std::exchange(current, this)) {}
    Run(const Run&) = delete;
    Run& operator=(const Run&) = delete;
    ~Run() { current = outer; }

    static inline thread_local Run* current = nullptr;
    const HostHandler& handler;
    Run* outer;
    std::exception_ptr failure;
};

constexpr int64_t idleProbe = -1;
constexpr int64_t noiseSource = -2;

Tensor viewOf(Ort::ConstValue value, const std::shared_ptr<const void>& owner = {}) {
    if (!value.IsTensor()) return {};
    const Ort::TensorTypeAndShapeInfo info = value.GetTensorTypeAndShapeInfo();
    const auto type = static_cast<DataType>(info.GetElementType());
    return bitsOf(type) == 0 ? Tensor() : Tensor(type, info.GetShape(), value.GetTensorRawData(), owner);
}

struct HostKernel {
    int64_t id;

    OrtStatusPtr ComputeV2(OrtKernelContext* rawContext) const {
        try {
            const Ort::KernelContext context(rawContext);
            bool hasOutput = false;
            HostCall call{id, {}, [&](const Shape& shape) {
                              hasOutput = true;
                              return viewOf(Ort::ConstValue(context.GetOutput(0, shape)));
                          }};
            for (size_t i = 0; i < context.GetInputCount(); ++i) call.inputs.push_back(viewOf(context.GetInput(i)));
            if (id == noiseSource) drawNoise(call);
            if (id >= 0) Run::current->handler(call);
            if (!hasOutput) call.allocateOutput({0});
            return nullptr;
        } catch (...) {
            Run::current->failure = std::current_exception();
            return Ort::GetApi().CreateStatus(ORT_FAIL, "a host node failed");
        }
    }
};

struct HostOperator : Ort::CustomOpBase<HostOperator, HostKernel, true> {
    explicit HostOperator(DataType output) : output(output), name(hostNode(0, {}, "", output).op) {}

    OrtStatusPtr CreateKernelV2(const OrtApi& /*api*/, const OrtKernelInfo* info, void** kernel) const {
        *kernel = new HostKernel{Ort::ConstKernelInfo(info).GetAttribute<int64_t>("id")};
        return nullptr;
    }
    [[nodiscard]] const char* GetName() const { return name.c_str(); }
    [[nodiscard]] size_t GetInputTypeCount() const { return 1; }
    [[nodiscard]] auto GetInputType(size_t /*index*/) const { return ONNX_TENSOR_ELEMENT_DATA_TYPE_UNDEFINED; }
    [[nodiscard]] auto GetInputCharacteristic(size_t /*index*/) const { return INPUT_OUTPUT_VARIADIC; }
    [[nodiscard]] bool GetVariadicInputHomogeneity() const { return false; }
    [[nodiscard]] size_t GetOutputTypeCount() const { return 1; }
    [[nodiscard]] auto GetOutputType(size_t /*index*/) const { return static_cast<ONNXTensorElementDataType>(output); }

    DataType output;
    std::string name;
};

/// With AMX, ONNX Runtime 1.24.2 from conda-forge puts junk in some rows of an integer product. It asks Linux for AMX
/// as it starts, and takes VNNI if it is refused, as it is while a signal stack is too small for AMX's registers.
Ort::Env startWithoutAmx() {
    std::array<std::byte, 8192> memory{};
    const stack_t small{.ss_sp = memory.data(), .ss_size = memory.size()};
    stack_t before{.ss_flags = SS_DISABLE};
    ::sigaltstack(&small, &before);
    const std::shared_ptr<stack_t> restore(&before, [](const stack_t* stack) { ::sigaltstack(stack, nullptr); });
    return {Ort::ThreadingOptions().SetGlobalIntraOpNumThreads(1).SetGlobalInterOpNumThreads(1),
            ORT_LOGGING_LEVEL_FATAL, "quantscope"};
}

struct Runtime {
    Runtime() {
        environment.DisableTelemetryEvents();
        for (const HostOperator& host : operators) domain.Add(&host);
    }

    Ort::Env environment = startWithoutAmx();
    std::array<HostOperator, 4> operators{HostOperator(DataType::UInt8), HostOperator(DataType::Int8),
                                          HostOperator(DataType::Int32), HostOperator(DataType::Float32)};
    Ort::CustomOpDomain domain{hostDomain};
};

Runtime& runtime() {
    static Runtime instance;
    return instance;
}

Ort::SessionOptions optionsFor(Optimisation optimisation) {
    constexpr std::array levels{ORT_DISABLE_ALL, ORT_ENABLE_BASIC, ORT_ENABLE_EXTENDED, ORT_ENABLE_ALL, ORT_ENABLE_ALL};
    Ort::SessionOptions options;
    options.SetGraphOptimizationLevel(levels.at(static_cast<size_t>(optimisation)));
    options.DisablePerSessionThreads();
    // With no threads this still runs in order, but skips the plan for reusing buffers, whose time grows as the square
    // of a graph with free dimensions.
    options.SetExecutionMode(ORT_PARALLEL);
    options.SetLogSeverityLevel(ORT_LOGGING_LEVEL_FATAL);
    // An arena never shrinks, and there is one for each session, so many small sessions would hoard memory.
    options.DisableCpuMemArena();
    options.DisableMemPattern();
    options.Add(runtime().domain);
    if (optimisation == Optimisation::Fuse)
        options.AddConfigEntry(kOrtSessionOptionsDisableSpecifiedOptimizers, floatFusions);
    if (optimisation == Optimisation::Quick)
        options.AddConfigEntry(kOrtSessionOptionsDisableSpecifiedOptimizers, needlessPasses);
    return options;
}

/// Its messages start with a source location and a C++ signature, which tell a user nothing.
std::runtime_error plainly(const Ort::Exception& error) {
    std::string message = error.what();
    for (size_t at = 0; (at = message.find("/onnxruntime/")) != std::string::npos;) {
        const size_t start = message.rfind(' ', at) + 1;
        const size_t signatureEnd = std::min(message.find(") const ", at), message.find(") ", at));
        const size_t end = signatureEnd == std::string::npos ? message.find(' ', at) : signatureEnd + 2;
        message.erase(start, end - start);
        if (message.compare(start, 6, "const ") == 0) message.erase(start, 6);
    }
    return std::runtime_error(message.substr(0, message.find_last_not_of(" \n") + 1));
}

template <class Work>
auto inRuntime(const Path& file, const char* action, const Work& work) {
    return blaming(file, std::string("ONNX Runtime cannot ") + action + " it", [&] {
        try {
            return work();
        } catch (const Ort::Exception& error) {
            throw plainly(error);
        }
    });
}

Ort::Session load(Model model, Ort::SessionOptions options) {
    freeRuntimeNames(model.graph);
    model.opsets[hostDomain] = 1;
    const Serialised serialised = serialise(model);
    std::vector<std::string> names;
    std::vector<char*> buffers;
    std::vector<size_t> lengths;
    for (const auto& [name, tensor] : serialised.files) {
        names.push_back(name);
        buffers.push_back(tensor.values<char>().data());
        lengths.push_back(tensor.byteSize());
    }
    return inRuntime(model.file, "load", [&] {
        if (!names.empty()) options.AddExternalInitializersFromFilesInMemory(names, buffers, lengths);
        return Ort::Session(runtime().environment, serialised.message.data(), serialised.message.size(), options);
    });
}

std::vector<const char*> namesOf(const std::vector<Value>& values) {
    std::vector<const char*> names(values.size());
    std::ranges::transform(values, names.begin(), [](const Value& value) { return value.name.c_str(); });
    return names;
}

} // namespace

Node hostNode(int64_t id, std::vector<std::string> inputs, std::string output, DataType outputType) {
    return {.op = "Host_" + describe(outputType),
            .inputs = std::move(inputs),
            .outputs = {std::move(output)},
            .attributes = {{"id", id}},
            .domain = hostDomain};
}

void addProbes(Graph& graph, const std::vector<Probe>& probes) {
    // ONNX Runtime works backwards from the nodes that nothing reads, last one first. So probes are added in
    // reverse, and the graph's outputs are read by one more, which comes before them all and so runs last.
    NameSource names(graph);
    std::map<const Graph*, std::vector<Node>> added;
    const auto add = [&](const Graph* owner, int64_t id, const std::vector<std::string>& tensors) {
        added[owner].push_back(hostNode(id, tensors, names.take("probe"), DataType::UInt8));
    };
    for (const Value& output : graph.outputs) {
        if (output.type != DataType::Undefined) add(&graph, idleProbe, {output.name});
    }
    const GraphIndex index(graph);
    for (auto probe = probes.rbegin(); probe != probes.rend(); ++probe) {
        const Node* producer = index.producer(probe->tensors.back());
        const auto consumers = index.consumers(probe->tensors.back());
        const Node* neighbour = producer != nullptr || consumers.empty() ? producer : consumers[0];
        add(neighbour != nullptr ? &index.ownerOf(*neighbour) : &graph, probe->id, probe->tensors);
    }
    // Each optimiser pass sorts the main graph, at a cost that is the square of how many nodes wait their turn, so
    // there the probes go first. Bodies must come sorted.
    forEachGraph(graph, [&](Graph& scope) {
        const std::vector<Node>& own = added[&scope];
        scope.nodes.insert(&scope == &graph ? scope.nodes.begin() : scope.nodes.end(), own.begin(), own.end());
    });
}

struct Session::State {
    Path file;
    std::vector<Value> inputs;
    std::vector<Value> outputs;
    std::map<std::string, Tensor> fedWeights;
    Ort::Session session;
};

Session::Session(const Model& model, Optimisation optimisation, size_t runs) {
    constexpr size_t runsThatRepayPacking = 32;
    const bool isBrief = runs < runsThatRepayPacking;
    Model light = model;
    makeNoiseRepeat(light.graph, noiseSource);
    std::map<std::string, Tensor> weights = withholdWeights(light.graph, true, [&](const Node& reader) {
        if (optimisation == Optimisation::Stock) return false;
        // Only an optimised Conv gains from constant weights, and then at once.
        if (reader.op == "Conv") return isBrief && optimisation == Optimisation::None;
        return reader.op == "Gather" || (isBrief && isProduct(reader.op));
    });
    std::vector<Value> inputs = light.graph.inputs;
    m_state = std::make_shared<State>(State{model.file, std::move(inputs), model.graph.outputs, std::move(weights),
                                            load(std::move(light), optionsFor(optimisation))});
}

std::vector<Tensor> Session::run(std::span<const Tensor> inputs, const HostHandler& handler) const {
    Run run(handler);
    return inRuntime(m_state->file, "run", [&] {
        const Ort::MemoryInfo memory = Ort::MemoryInfo::CreateCpu(OrtDeviceAllocator, OrtMemTypeDefault);
        std::vector<Ort::Value> values;
        const auto feed = [&](const Tensor& input) {
            values.push_back(Ort::Value::CreateTensor(memory, input.values<std::byte>().data(), input.byteSize(),
                                                      input.shape().data(), input.shape().size(),
                                                      static_cast<ONNXTensorElementDataType>(input.type())));
        };
        std::ranges::for_each(inputs, feed);
        for (const auto& [name, weights] : m_state->fedWeights) feed(weights);
        try {
            values = m_state->session.Run(Ort::RunOptions(), namesOf(m_state->inputs).data(), values.data(),
                                          values.size(), namesOf(m_state->outputs).data(), m_state->outputs.size());
        } catch (const Ort::Exception&) {
            if (run.failure) std::rethrow_exception(run.failure);
            throw;
        }
        std::vector<Tensor> outputs;
        for (Ort::Value& value : values) {
            const auto owner = std::make_shared<Ort::Value>(std::move(value));
            Tensor& output = outputs.emplace_back(viewOf(owner->GetConst(), owner));
            // An input that is also an output comes back in the caller's own memory.
            const auto isSame = [&](const Tensor& input) {
                return input.values<char>().data() == output.values<char>().data();
            };
            if (output && std::ranges::any_of(inputs, isSame)) output = output.copy();
        }
        return outputs;
    });
}

Model optimised(const Model& model, Optimisation optimisation, bool keepSigned) {
    const ScratchFolder folder;
    const Path file = folder / "optimised.onnx";
    Ort::SessionOptions options = optionsFor(optimisation);
    options.SetOptimizedModelFilePath(file.c_str());
    options.AddConfigEntry(kOrtSessionOptionsOptimizedModelExternalInitializersFileName, "weights");
    options.AddConfigEntry(kOrtSessionOptionsConfigDisablePrepacking, "1");
    if (keepSigned) options.AddConfigEntry(kOrtSessionOptionsQDQIsInt8Allowed, "1");
    Model result = model;
    std::map<std::string, Tensor> weights = withholdWeights(result.graph, optimisation != Optimisation::Fold);
    weights.merge(replaceCodesWithStandIns(result.graph));
    load(result, std::move(options));

    Model saved = loadModel(file);
    result.graph = std::move(saved.graph);
    result.graph.inputs = model.graph.inputs;
    result.graph.outputs.resize(model.graph.outputs.size());
    std::erase_if(result.graph.nodes, [](const Node& node) { return node.domain == hostDomain; });
    result.graph.constants.merge(weights);
    removeUnused(result.graph);
    freeRuntimeNames(result.graph);
    // It declares every domain that it knows, and another runtime would refuse those.
    result.opsets = {{"", saved.opset()}};
    forEachNode(result.graph,
                [&](const Node& node, const Graph&) { result.opsets[node.domain] = saved.opsets[node.domain]; });
    return result;
}

} // namespace quantscope
