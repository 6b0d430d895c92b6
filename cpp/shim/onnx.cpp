// Parsing an ONNX model into a network that will get other layers.
#include "common.h"

// The tags of TensorRT's repository up to 10.0 keep the parser's header elsewhere.
#if !__has_include(<NvOnnxParser.h>)
namespace trtsmith::TRTSMITH_ABI {

Imported import_onnx(nv::INetworkDefinition&, nv::ILogger&, size_t, const std::string&) {
    throw std::runtime_error("trtsmith was compiled without this release's NvOnnxParser.h");
}
#else
#include <NvOnnxParser.h>

namespace trtsmith::TRTSMITH_ABI {
namespace {

void destroy(nvonnxparser::IParser* parser) {
#if TRTSMITH_MAJOR == 8
    // The headers and libraries of 8.6 disagree about where the destructor is.
    if (parser) parser->destroy();
#else
    delete parser;
#endif
}

std::string describe_errors(const nvonnxparser::IParser& parser) {
    std::string message = "NVIDIA's ONNX parser refused it";
    for (int32_t index = 0; index < parser.getNbErrors(); ++index) {
        const auto& error = *parser.getError(index);
        message += "\n  ";
        if (error.node() >= 0) {
            message += "node " + std::to_string(error.node());
#if TRTSMITH_MAJOR > 8
            message += std::string(" `") + error.nodeName() + "` (" + error.nodeOperator() + ")";
#endif
            message += ": ";
        }
        message += error.desc();
    }
    return parser.getNbErrors() ? message : message + ": it is not an ONNX model, or it is damaged";
}

}  // namespace

Imported import_onnx(nv::INetworkDefinition& net, nv::ILogger& logger, size_t create_parser, const std::string& path) {
    const int32_t old_inputs = net.getNbInputs(), old_layers = net.getNbLayers();
    auto create = reinterpret_cast<void* (*)(void*, void*, int)>(create_parser);
    std::shared_ptr<nvonnxparser::IParser> parser(
        static_cast<nvonnxparser::IParser*>(create(&net, &logger, NV_ONNX_PARSER_VERSION)), destroy);
    if (!parser) throw std::runtime_error("TensorRT could not create an ONNX parser");
    if (!parser->parseFromFile(path.c_str(), static_cast<int>(nv::ILogger::Severity::kERROR))) {
        throw std::runtime_error(describe_errors(*parser));
    }

    Imported model{parser, {}, {}};
    for (int32_t index = old_inputs; index < net.getNbInputs(); ++index) model.inputs.push_back(net.getInput(index));
    for (int32_t index = 0; index < net.getNbOutputs(); ++index) {
        model.outputs.emplace_back(net.getOutput(index)->getName(), net.getOutput(index));
    }

    // This frees the model's names for our own outputs.
    for (const auto& output : model.outputs) net.unmarkOutput(*output.second);
    for (int32_t index = old_layers; index < net.getNbLayers(); ++index) {
        nv::ILayer& layer = *net.getLayer(index);
        for (int32_t slot = 0; slot < layer.getNbOutputs(); ++slot) {
            layer.getOutput(slot)->setName(("onnx/" + std::to_string(index) + "." + std::to_string(slot)).c_str());
        }
    }
    return model;
}
#endif

}  // namespace trtsmith::TRTSMITH_ABI
