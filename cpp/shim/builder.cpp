// Configuring and running a build.
#include <atomic>

#include "common.h"

namespace trtsmith::TRTSMITH_ABI {
namespace {

Bytes bytes_of(const void* data, size_t size) { return {static_cast<const uint8_t*>(data), size}; }

#if TRTSMITH_MAJOR > 8
class Monitor final : public nv::IProgressMonitor {
public:
    Monitor(nv::IBuilderConfig& config, const Callbacks& callbacks) : config_(config), callbacks_(callbacks) {
        config_.setProgressMonitor(this);
    }
    ~Monitor() override { config_.setProgressMonitor(nullptr); }
    void phaseStart(const char* phase, const char*, int32_t steps) noexcept override {
        phase_started(callbacks_, rust::String::lossy(phase), steps);
    }
    bool stepComplete(const char* phase, int32_t step) noexcept override {
        return step_finished(callbacks_, rust::String::lossy(phase), step);
    }
    void phaseFinish(const char* phase) noexcept override { phase_finished(callbacks_, rust::String::lossy(phase)); }

private:
    nv::IBuilderConfig& config_;
    const Callbacks& callbacks_;
};
#else
// TensorRT 8 reports no progress, so its build is a single step.
class Monitor {
public:
    Monitor(nv::IBuilderConfig&, const Callbacks& callbacks) : callbacks_(callbacks) {
        phase_started(callbacks_, kPhase, 1);
    }
    ~Monitor() { phase_finished(callbacks_, kPhase); }

private:
    static constexpr const char* kPhase = "Building engine";
    const Callbacks& callbacks_;
};
#endif

#if TRTSMITH_MAJOR > 10
class Writer final : public nv::IStreamWriter {
public:
    explicit Writer(const Callbacks& callbacks) : callbacks_(callbacks) {}
    int64_t write(const void* data, int64_t size) override {
        if (!failed && size > 0) failed = !write_plan(callbacks_, bytes_of(data, static_cast<size_t>(size)));
        return failed ? -1 : size;
    }
    // TensorRT reports success even after a write has failed.
    std::atomic<bool> failed{false};

private:
    const Callbacks& callbacks_;
};
#endif

void configure([[maybe_unused]] nv::IBuilder& builder, nv::IBuilderConfig& config, const BuildSettings& settings,
               Errors& errors) {
    settings.tf32 ? config.setFlag(nv::BuilderFlag::kTF32) : config.clearFlag(nv::BuilderFlag::kTF32);
    if (settings.refittable) config.setFlag(nv::BuilderFlag::kREFIT);
    config.setProfilingVerbosity(nv::ProfilingVerbosity::kDETAILED);
    if (settings.workspace_bytes) config.setMemoryPoolLimit(nv::MemoryPoolType::kWORKSPACE, settings.workspace_bytes);
    if (settings.optimization_level >= 0) config.setBuilderOptimizationLevel(settings.optimization_level);
#if TRTSMITH_MAJOR > 10
    config.setFlag(nv::BuilderFlag::kSTRICT_NANS);
#else
    // Otherwise these libraries must be installed wherever the plan is built or loaded.
    using Source = nv::TacticSource;
    auto bit = [](Source source) { return 1U << static_cast<uint32_t>(source); };
    const nv::TacticSources external = bit(Source::kCUBLAS) | bit(Source::kCUBLAS_LT) | bit(Source::kCUDNN);
    config.setTacticSources((config.getTacticSources() & ~external) | (settings.cudnn_and_cublas ? external : 0));
#endif
#if TRTSMITH_MAJOR == 8
    config.setPreviewFeature(nv::PreviewFeature::kPROFILE_SHARING_0806, true);
    // The kernels that this feature generates can fault when a non-zero layer finds nothing.
    if (settings.has_non_zero) config.setPreviewFeature(nv::PreviewFeature::kFASTER_DYNAMIC_SHAPES_0805, false);
#endif
#ifdef TRT_MAJOR_RTX
    auto count = static_cast<int32_t>(settings.compute_capabilities.size());
    errors.check(count == 0 || config.setNbComputeCapabilities(count), "set the target architectures");
    for (int32_t index = 0; index < count; ++index) {
        auto target = nv::ComputeCapability(settings.compute_capabilities[index]);
        errors.check(config.setComputeCapability(target, index), "set a target architecture");
    }
#else
    if (settings.version_compatible) config.setFlag(nv::BuilderFlag::kVERSION_COMPATIBLE);
    if (settings.hardware_compatible) config.setHardwareCompatibilityLevel(nv::HardwareCompatibilityLevel::kAMPERE_PLUS);
    if (settings.dla_core >= 0) {
        if (settings.dla_core >= builder.getNbDLACores()) {
            throw std::runtime_error("there is no DLA core " + std::to_string(settings.dla_core) + "; this machine has " +
                                     std::to_string(builder.getNbDLACores()));
        }
        config.setDefaultDeviceType(nv::DeviceType::kDLA);
        config.setDLACore(settings.dla_core);
        if (settings.gpu_fallback) config.setFlag(nv::BuilderFlag::kGPU_FALLBACK);
    }
#endif
    errors.check(true, "configure the build");
}

}  // namespace

rust::Vec<uint8_t> build_plan(nv::IBuilder& builder, nv::INetworkDefinition& net, nv::IBuilderConfig& config,
                              const BuildSettings& settings, const Callbacks& callbacks, Errors& errors) {
    configure(builder, config, settings, errors);
    std::unique_ptr<nv::ITimingCache> timings;
    if (settings.keeps_timings) {
        timings.reset(config.createTimingCache(settings.timings.data(), settings.timings.size()));
        errors.check(timings && config.setTimingCache(*timings, false), "use the timing cache");
    }
    {
        Monitor monitor(config, callbacks);
#if TRTSMITH_MAJOR > 10
        Writer writer(callbacks);
        errors.check(builder.buildSerializedNetworkToStream(net, config, writer) && !writer.failed, "build the plan");
#else
        std::unique_ptr<nv::IHostMemory> plan(builder.buildSerializedNetwork(net, config));
        errors.check(plan && write_plan(callbacks, bytes_of(plan->data(), plan->size())), "build the plan");
#endif
    }
    rust::Vec<uint8_t> measured;
    if (timings) {
        std::unique_ptr<nv::IHostMemory> stored(config.getTimingCache()->serialize());
        Bytes bytes = bytes_of(errors.require(stored.get(), "store the timing cache").data(), stored->size());
        std::copy(bytes.begin(), bytes.end(), std::back_inserter(measured));
    }
    return measured;
}

}  // namespace trtsmith::TRTSMITH_ABI
