// A loaded library: its factories and its logger.
#include "common.h"

namespace trtsmith::TRTSMITH_ABI {
namespace {

class Logger final : public nv::ILogger {
public:
    explicit Logger(Log log) : log_(log) {}
    void log(Severity severity, const char* message) noexcept override {
        log_(static_cast<int32_t>(severity), rust::String::lossy(message ? message : ""));
    }

private:
    Log log_;
};

class Library final : public Api {
public:
    Library(size_t create_builder, size_t create_runtime, nv::ILogger& logger)
        : create_builder_(create_builder), create_runtime_(create_runtime), logger_(logger) {}

    std::unique_ptr<Network> create_network() const override {
        return make_network(create<nv::IBuilder>(create_builder_, "builder"), logger_);
    }
    std::unique_ptr<Engine> deserialize(Bytes plan) const override {
        return make_engine(create<nv::IRuntime>(create_runtime_, "runtime"), plan);
    }

private:
    template <class T>
    std::unique_ptr<T> create(size_t factory, const char* what) const {
        void* object = reinterpret_cast<void* (*)(void*, int32_t)>(factory)(&logger_, NV_TENSORRT_VERSION);
        if (!object) throw std::runtime_error(std::string("TensorRT could not create a ") + what);
        return std::unique_ptr<T>(static_cast<T*>(object));
    }

    size_t create_builder_, create_runtime_;
    nv::ILogger& logger_;
};

}  // namespace

std::unique_ptr<Api> open(size_t create_builder, size_t create_runtime, Log log) {
    // Never freed: TensorRT keeps the first logger it is given and may use it while the process exits.
    static auto* logger = new Logger(log);
    return std::make_unique<Library>(create_builder, create_runtime, *logger);
}

}  // namespace trtsmith::TRTSMITH_ABI
