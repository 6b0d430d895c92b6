// A deserialized plan and its execution contexts.
#include <array>
#include <unordered_map>

#include "common.h"
#include "trtsmith-sys/src/runtime.rs.h"

namespace trtsmith::TRTSMITH_ABI {
namespace {

template <class T>
std::unique_ptr<T> owned(T* object) {
    return std::unique_ptr<T>(object);
}

struct Runtime {
    Errors errors;
    std::unique_ptr<nv::IRuntime> api;
};

#ifdef TRT_MAJOR_RTX
// It may outlive the engine that made it, but destroying it after that engine's runtime kills the process.
struct Compiled final : Kernels {
    std::shared_ptr<Runtime> runtime;
    std::unique_ptr<nv::IRuntimeCache> cache;
};
#endif

// Shared with every context, so that the engine outlives them all.
struct Loaded {
    std::shared_ptr<Runtime> runtime = std::make_shared<Runtime>();
    Errors& errors = runtime->errors;
    std::unique_ptr<nv::ICudaEngine> engine;
    std::vector<const char*> names;
    // Held around each call that may record in `errors`.
    std::mutex mutex;
#ifdef TRT_MAJOR_RTX
    std::unique_ptr<nv::IRuntimeConfig> kernels_config;
    // One for all contexts, so that each kernel is compiled once.
    std::shared_ptr<Compiled> kernels = std::make_shared<Compiled>();
#endif

    bool is_input(const char* name) const { return engine->getTensorIOMode(name) == nv::TensorIOMode::kINPUT; }
};

// Asks Rust for the buffer of an output whose size depends on data, and notes the size found.
class LateOutput final : public nv::IOutputAllocator {
public:
#if TRTSMITH_MAJOR >= 10
    void* reallocateOutputAsync(const char*, void*, uint64_t size, uint64_t, cudaStream_t) override {
#else
    void* reallocateOutput(const char*, void*, uint64_t size, uint64_t) noexcept override {
#endif
        asked_for_memory = size > 0;
        return allocator ? reinterpret_cast<void*>(allocate(*allocator, port, size)) : nullptr;
    }
    void notifyShape(const char*, const nv::Dims& dims) noexcept override { found = dims; }

    void forget() {
        found.nbDims = -1;
        has_run = asked_for_memory = false;
    }
    // `inferred` is the context's own answer. TensorRT 8.6 can leave an earlier run's sizes in it, so an axis that has
    // once depended on data is not taken from there. A run that reports no shape and takes no memory is empty.
    nv::Dims unreported(nv::Dims inferred) const {
#ifdef TRT_MAJOR_RTX
        if (has_run) return inferred;
#endif
        for (int32_t axis = 0; axis < inferred.nbDims; ++axis) {
            if (unknown[axis]) inferred.d[axis] = has_run && !asked_for_memory ? 0 : -1;
        }
        return inferred;
    }

    std::array<bool, nv::Dims::MAX_DIMS> unknown{};
    bool has_run = false, asked_for_memory = false;
    size_t port = 0;
    Allocator* allocator = nullptr;
    nv::Dims found{-1, {}};
};

class LayerTimer final : public nv::IProfiler {
public:
    void reportLayerTime(const char* name, float milliseconds) noexcept override {
        auto [place, is_new] = places_.try_emplace(name, times.size());
        if (is_new) times.push_back({rust::String::lossy(name), 0});
        times[place->second].milliseconds += milliseconds;
    }

    rust::Vec<LayerTime> times;

private:
    std::unordered_map<std::string, size_t> places_;
};

class Execution final : public Context {
public:
    Execution(std::shared_ptr<Loaded> loaded, int32_t profile, cudaStream_t stream, void* scratch,
              [[maybe_unused]] size_t scratch_bytes, [[maybe_unused]] bool eager)
        : loaded_(std::move(loaded)), late_(loaded_->names.size()) {
        std::lock_guard lock(loaded_->mutex);
        nv::ICudaEngine& engine = *loaded_->engine;
#if defined(TRT_MAJOR_RTX)
        using Strategy = nv::DynamicShapesKernelSpecializationStrategy;
        config_.reset(engine.createRuntimeConfig());
        loaded_->errors.require(config_.get(), "create a runtime configuration");
        config_->setDynamicShapesKernelSpecializationStrategy(eager ? Strategy::kEAGER : Strategy::kLAZY);
        config_->setExecutionContextAllocationStrategy(nv::ExecutionContextAllocationStrategy::kUSER_MANAGED);
        loaded_->errors.check(config_->setRuntimeCache(*loaded_->kernels->cache), "share the compiled kernels");
        context_.reset(engine.createExecutionContext(config_.get()));
#elif TRTSMITH_MAJOR >= 10
        context_.reset(engine.createExecutionContext(nv::ExecutionContextAllocationStrategy::kUSER_MANAGED));
#else
        context_.reset(engine.createExecutionContextWithoutDeviceMemory());
#endif
        loaded_->errors.require(context_.get(), "create an execution context").setErrorRecorder(&errors_);
        bool has_profile = context_->getOptimizationProfile() == profile;
        errors_.check(has_profile || context_->setOptimizationProfileAsync(profile, stream), "select the profile");
#if TRTSMITH_MAJOR >= 11
        context_->setDeviceMemoryV2(scratch, static_cast<int64_t>(scratch_bytes));
#else
        context_->setDeviceMemory(scratch);
#endif
        // Detailed NVTX ranges would be formatted on every call.
        if (engine.getProfilingVerbosity() == nv::ProfilingVerbosity::kDETAILED) {
            context_->setNvtxVerbosity(nv::ProfilingVerbosity::kLAYER_NAMES_ONLY);
        }
        errors_.check(true, "set up an execution context");
    }

    void set_input_shape(size_t port, Sizes shape) override {
        for (LateOutput& output : late_) output.forget();
        errors_.check(context_->setInputShape(name(port), to_dims(shape)), "set an input's shape");
    }
    Sizes shape(size_t port) override {
        const LateOutput& late = late_.at(port);
        nv::Dims dims = late.found.nbDims >= 0 ? late.found : late.unreported(context_->getTensorShape(name(port)));
        return answer(dims, "infer an output's shape");
    }
    Sizes strides(size_t port) override { return answer(context_->getTensorStrides(name(port)), "find the strides"); }
    void set_address(size_t port, uint64_t address) override {
        errors_.check(context_->setTensorAddress(name(port), reinterpret_cast<void*>(address)), "set an address");
    }
    void allocate_late(size_t port) override {
        late_.at(port).port = port;
        nv::Dims dims = context_->getTensorShape(name(port));
        for (int32_t axis = 0; axis < dims.nbDims; ++axis) late_[port].unknown[axis] |= dims.d[axis] < 0;
        errors_.check(context_->setOutputAllocator(name(port), &late_[port]), "set an output allocator");
    }
    void enqueue(size_t stream, Allocator& allocator) override {
        for (LateOutput& output : late_) {
            output.forget();
            output.allocator = &allocator;
        }
        bool enqueued = context_->enqueueV3(reinterpret_cast<cudaStream_t>(stream));
        for (LateOutput& output : late_) {
            output.has_run = enqueued;
            output.allocator = nullptr;
        }
        errors_.check(enqueued, "run the engine");
    }
    bool may_capture([[maybe_unused]] size_t stream) const override {
#ifdef TRT_MAJOR_RTX
        return context_->isStreamCapturable(reinterpret_cast<cudaStream_t>(stream));
#else
        return true;
#endif
    }

    void start_timing_layers() override {
        context_->setNvtxVerbosity(loaded_->engine->getProfilingVerbosity());
        context_->setProfiler(&timer_);
    }
    rust::Vec<LayerTime> layer_times() const override { return timer_.times; }
    rust::String layers_json() override {
        std::lock_guard lock(loaded_->mutex);
        auto inspector = owned(loaded_->engine->createEngineInspector());
        loaded_->errors.check(inspector && inspector->setExecutionContext(context_.get()), "inspect the engine");
        const char* json = inspector->getEngineInformation(nv::LayerInformationFormat::kJSON);
        return rust::String::lossy(&loaded_->errors.require(json, "inspect the engine"));
    }

private:
    const char* name(size_t port) const { return loaded_->names.at(port); }
    Sizes answer(const nv::Dims& dims, const char* action) {
        errors_.check(dims.nbDims >= 0, action);
        std::copy_n(dims.d, dims.nbDims, answer_.begin());
        return Sizes(answer_.data(), static_cast<size_t>(dims.nbDims));
    }

    std::shared_ptr<Loaded> loaded_;
    Errors errors_;
    std::vector<LateOutput> late_;
    LayerTimer timer_;
    std::array<int64_t, nv::Dims::MAX_DIMS> answer_{};
#ifdef TRT_MAJOR_RTX
    std::unique_ptr<nv::IRuntimeConfig> config_;
#endif
    std::unique_ptr<nv::IExecutionContext> context_;
};

class Deserialized final : public Engine {
public:
    Deserialized(std::unique_ptr<nv::IRuntime> runtime, size_t create_refitter, Bytes plan,
                 const LoadSettings& settings)
        : loaded_(std::make_shared<Loaded>()), create_refitter_(create_refitter) {
        runtime->setErrorRecorder(&loaded_->errors);
        if (settings.allows_host_code) runtime->setEngineHostCodeAllowed(true);
        if (settings.dla_core >= 0) runtime->setDLACore(settings.dla_core);
        loaded_->engine.reset(runtime->deserializeCudaEngine(plan.data(), plan.size()));
        loaded_->runtime->api = std::move(runtime);
        auto& engine = loaded_->errors.require(loaded_->engine.get(), "read the plan");
        for (int32_t port = 0; port < engine.getNbIOTensors(); ++port) {
            loaded_->names.push_back(engine.getIOTensorName(port));
        }
#ifdef TRT_MAJOR_RTX
        loaded_->kernels_config.reset(engine.createRuntimeConfig());
        auto& config = loaded_->errors.require(loaded_->kernels_config.get(), "create a runtime configuration");
        loaded_->kernels->runtime = loaded_->runtime;
        loaded_->kernels->cache.reset(config.createRuntimeCache());
        loaded_->errors.require(loaded_->kernels->cache.get(), "create a kernel cache");
#endif
    }

    rust::Vec<Port> ports() const override {
        const nv::ICudaEngine& engine = *loaded_->engine;
        rust::Vec<Port> ports;
        for (const char* name : loaded_->names) {
            bool bindable = engine.getTensorLocation(name) == nv::TensorLocation::kDEVICE;
            nv::TensorFormat format = engine.getTensorFormat(name);
            // 8.6.0 has only the first profile's formats.
#if TRTSMITH_MAJOR >= 10
            for (int32_t index = 1; index < profile_count(); ++index) {
                bindable = bindable && engine.getTensorFormat(name, index) == format;
            }
#endif
            int32_t axis = engine.getTensorVectorizedDim(name);
            ports.push_back({rust::String::lossy(name), loaded_->is_input(name),
                             static_cast<DataType>(engine.getTensorDataType(name)),
                             from_dims(engine.getTensorShape(name)), bindable, format == nv::TensorFormat::kLINEAR,
                             axis, axis < 0 ? 1 : engine.getTensorComponentsPerElement(name)});
        }
        return ports;
    }
    int32_t profile_count() const override { return loaded_->engine->getNbOptimizationProfiles(); }
    rust::Vec<ProfileShapes> profile(int32_t index) const override {
        if (index < 0 || index >= profile_count()) throw std::out_of_range("the plan has no such profile");
        rust::Vec<ProfileShapes> ranges;
        for (const char* name : loaded_->names) {
            if (!loaded_->is_input(name)) continue;
            auto at = [&](auto point) { return from_dims(loaded_->engine->getProfileShape(name, index, point)); };
            using Point = nv::OptProfileSelector;
            ranges.push_back({at(Point::kMIN), at(Point::kOPT), at(Point::kMAX)});
        }
        return ranges;
    }
    size_t scratch_bytes([[maybe_unused]] int32_t profile) const override {
#if TRTSMITH_MAJOR >= 11
        return static_cast<size_t>(loaded_->engine->getDeviceMemorySizeForProfileV2(profile));
#else
        return loaded_->engine->getDeviceMemorySize();
#endif
    }
    std::unique_ptr<Context> create_context(int32_t profile, size_t stream, uint64_t scratch,
                                            bool specialize_eagerly) const override {
        return std::make_unique<Execution>(loaded_, profile, reinterpret_cast<cudaStream_t>(stream),
                                           reinterpret_cast<void*>(scratch), scratch_bytes(profile),
                                           specialize_eagerly);
    }

#ifdef TRT_MAJOR_RTX
    bool load_kernels(Bytes kernels) const override {
        std::lock_guard lock(loaded_->mutex);
        bool taken = loaded_->kernels->cache->deserialize(kernels.data(), kernels.size());
        if (!taken) loaded_->kernels->cache->reset();
        loaded_->errors.clear();
        return taken;
    }
    std::shared_ptr<Kernels> kernels() const override { return loaded_->kernels; }
    void share_kernels(std::shared_ptr<Kernels> kernels) const override {
        loaded_->kernels = std::static_pointer_cast<Compiled>(kernels);
    }
    std::unique_ptr<std::string> serialize_kernels() const override {
        std::lock_guard lock(loaded_->mutex);
        auto memory = owned(loaded_->kernels->cache->serialize());
        loaded_->errors.require(memory.get(), "serialize the compiled kernels");
        return std::make_unique<std::string>(static_cast<const char*>(memory->data()), memory->size());
    }
#else
    bool load_kernels(Bytes) const override { return false; }
    std::shared_ptr<Kernels> kernels() const override { return nullptr; }
    void share_kernels(std::shared_ptr<Kernels>) const override {}
    std::unique_ptr<std::string> serialize_kernels() const override { return std::make_unique<std::string>(); }
#endif

    rust::Vec<rust::String> refittable_weights() const override {
        std::lock_guard lock(loaded_->mutex);
        auto refitter = create_refitter();
        std::vector<const char*> names(static_cast<size_t>(refitter->getAllWeights(0, nullptr)));
        refitter->getAllWeights(static_cast<int32_t>(names.size()), names.data());
        rust::Vec<rust::String> found;
        for (const char* name : names) found.push_back(rust::String::lossy(name));
        return found;
    }
    void refit(rust::Slice<const NamedWeights> weights) const override {
        std::lock_guard lock(loaded_->mutex);
        auto refitter = create_refitter();
        for (const NamedWeights& named : weights) {
            nv::Weights values{nv::DataType(named.dtype), reinterpret_cast<const void*>(named.address),
                               static_cast<int64_t>(named.count)};
            loaded_->errors.check(refitter->setNamedWeights(std::string(named.name).c_str(), values), "set a weight");
        }
        loaded_->errors.check(refitter->refitCudaEngine(), "refit the engine");
    }

private:
    std::unique_ptr<nv::IRefitter> create_refitter() const {
        auto factory = reinterpret_cast<void* (*)(void*, void*, int32_t)>(create_refitter_);
        void* made = factory(loaded_->engine.get(), loaded_->runtime->api->getLogger(), NV_TENSORRT_VERSION);
        auto refitter = owned(static_cast<nv::IRefitter*>(made));
        loaded_->errors.require(refitter.get(), "create a refitter").setErrorRecorder(&loaded_->errors);
        return refitter;
    }

    std::shared_ptr<Loaded> loaded_;
    size_t create_refitter_;
};

class Factories final : public Loader {
public:
    Factories(size_t create_runtime, size_t create_refitter, nv::ILogger& logger)
        : create_runtime_(create_runtime), create_refitter_(create_refitter), logger_(logger) {}

    std::unique_ptr<Engine> deserialize(Bytes plan, const LoadSettings& settings) const override {
        auto runtime = create<nv::IRuntime>(create_runtime_, logger_, "runtime");
        return std::make_unique<Deserialized>(std::move(runtime), create_refitter_, plan, settings);
    }

private:
    size_t create_runtime_, create_refitter_;
    nv::ILogger& logger_;
};

}  // namespace

std::shared_ptr<Loader> make_loader(size_t create_runtime, size_t create_refitter, nv::ILogger& logger) {
    return std::make_shared<Factories>(create_runtime, create_refitter, logger);
}

}  // namespace trtsmith::TRTSMITH_ABI
