// A deserialized plan and its execution contexts.
#include "common.h"

namespace trtsmith::TRTSMITH_ABI {
namespace {

// Shared with every context, so that the engine outlives them all.
struct Loaded {
    Errors errors;
    std::unique_ptr<nv::IRuntime> runtime;
    std::unique_ptr<nv::ICudaEngine> engine;
    std::vector<const char*> names;
    std::mutex creating_context;

    bool is_input(const char* name) const { return engine->getTensorIOMode(name) == nv::TensorIOMode::kINPUT; }
};

// Asks Rust for the buffer of an output whose size depends on data, and notes the size found.
class LateOutput final : public nv::IOutputAllocator {
public:
    void* reallocateOutputAsync(const char*, void*, uint64_t size, uint64_t, cudaStream_t) override {
        return allocator ? reinterpret_cast<void*>(allocate(*allocator, port, size)) : nullptr;
    }
    void notifyShape(const char*, const nv::Dims& dims) noexcept override { found = dims; }

    size_t port = 0;
    Allocator* allocator = nullptr;
    nv::Dims found{-1, {}};
};

class Execution final : public Context {
public:
    Execution(std::shared_ptr<Loaded> loaded, int32_t profile, cudaStream_t stream, [[maybe_unused]] bool eager)
        : loaded_(std::move(loaded)), late_(loaded_->names.size()) {
        std::lock_guard lock(loaded_->creating_context);
        config_.reset(loaded_->engine->createRuntimeConfig());
        loaded_->errors.require(config_.get(), "create a runtime configuration");
#ifdef TRT_MAJOR_RTX
        using Strategy = nv::DynamicShapesKernelSpecializationStrategy;
        config_->setDynamicShapesKernelSpecializationStrategy(eager ? Strategy::kEAGER : Strategy::kLAZY);
#endif
        context_.reset(loaded_->engine->createExecutionContext(config_.get()));
        loaded_->errors.require(context_.get(), "create an execution context").setErrorRecorder(&errors_);
        errors_.check(profile == 0 || context_->setOptimizationProfileAsync(profile, stream), "select the profile");
    }

    void set_input_shape(size_t port, Sizes shape) override {
        for (LateOutput& output : late_) output.found.nbDims = -1;
        errors_.check(context_->setInputShape(name(port), to_dims(shape)), "set an input's shape");
    }
    rust::Vec<int64_t> shape(size_t port) override {
        const nv::Dims& found = late_.at(port).found;
        nv::Dims dims = found.nbDims >= 0 ? found : context_->getTensorShape(name(port));
        errors_.check(dims.nbDims >= 0, "infer an output's shape");
        return from_dims(dims);
    }
    void set_address(size_t port, uint64_t address) override {
        errors_.check(context_->setTensorAddress(name(port), reinterpret_cast<void*>(address)), "set an address");
        nv::Dims dims = context_->getTensorShape(name(port));
        if (!loaded_->is_input(name(port)) && std::count(dims.d, dims.d + std::max(dims.nbDims, 0), -1) > 0) {
            late_[port].port = port;
            errors_.check(context_->setOutputAllocator(name(port), &late_[port]), "set an output allocator");
        }
    }
    void enqueue(size_t stream, Allocator& allocator) override {
        for (LateOutput& output : late_) output.allocator = &allocator;
        bool enqueued = context_->enqueueV3(reinterpret_cast<cudaStream_t>(stream));
        for (LateOutput& output : late_) output.allocator = nullptr;
        errors_.check(enqueued, "run the engine");
    }

private:
    const char* name(size_t port) const { return loaded_->names.at(port); }

    std::shared_ptr<Loaded> loaded_;
    Errors errors_;
    std::vector<LateOutput> late_;
    std::unique_ptr<nv::IRuntimeConfig> config_;
    std::unique_ptr<nv::IExecutionContext> context_;
};

class Deserialized final : public Engine {
public:
    Deserialized(std::unique_ptr<nv::IRuntime> runtime, Bytes plan) : loaded_(std::make_shared<Loaded>()) {
        loaded_->runtime = std::move(runtime);
        loaded_->runtime->setErrorRecorder(&loaded_->errors);
        loaded_->engine.reset(loaded_->runtime->deserializeCudaEngine(plan.data(), plan.size()));
        auto& engine = loaded_->errors.require(loaded_->engine.get(), "read the plan");
        for (int32_t port = 0; port < engine.getNbIOTensors(); ++port) {
            loaded_->names.push_back(engine.getIOTensorName(port));
        }
    }

    rust::Vec<Port> ports() const override {
        const nv::ICudaEngine& engine = *loaded_->engine;
        rust::Vec<Port> ports;
        for (const char* name : loaded_->names) {
            bool plain = engine.getTensorLocation(name) == nv::TensorLocation::kDEVICE;
            for (int32_t index = 0; index < profile_count(); ++index) {
                plain = plain && engine.getTensorFormat(name, index) == nv::TensorFormat::kLINEAR;
            }
            auto dtype = static_cast<DataType>(engine.getTensorDataType(name));
            auto shape = from_dims(engine.getTensorShape(name));
            ports.push_back({rust::String::lossy(name), loaded_->is_input(name), dtype, shape, plain});
        }
        return ports;
    }
    int32_t profile_count() const override { return loaded_->engine->getNbOptimizationProfiles(); }
    rust::Vec<ShapeRange> profile(int32_t index) const override {
        if (index < 0 || index >= profile_count()) throw std::out_of_range("the plan has no such profile");
        rust::Vec<ShapeRange> ranges;
        for (const char* name : loaded_->names) {
            if (!loaded_->is_input(name)) continue;
            auto at = [&](auto point) { return from_dims(loaded_->engine->getProfileShape(name, index, point)); };
            using Point = nv::OptProfileSelector;
            ranges.push_back({rust::String::lossy(name), at(Point::kMIN), at(Point::kOPT), at(Point::kMAX)});
        }
        return ranges;
    }
    std::unique_ptr<Context> create_context(int32_t profile, size_t stream, bool specialize_eagerly) const override {
        return std::make_unique<Execution>(loaded_, profile, reinterpret_cast<cudaStream_t>(stream), specialize_eagerly);
    }

private:
    std::shared_ptr<Loaded> loaded_;
};

}  // namespace

std::unique_ptr<Engine> make_engine(std::unique_ptr<nv::IRuntime> runtime, Bytes plan) {
    return std::make_unique<Deserialized>(std::move(runtime), plan);
}

}  // namespace trtsmith::TRTSMITH_ABI
