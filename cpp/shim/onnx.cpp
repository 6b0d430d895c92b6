// Parsing an ONNX model into a network that already has other layers.
#include <NvOnnxParser.h>

#include "common.h"

namespace trtsmith::TRTSMITH_ABI {
namespace {

std::string describe_errors(const nvonnxparser::IParser& parser) {
    std::string message = "NVIDIA's ONNX parser refused it";
    for (int32_t index = 0; index < parser.getNbErrors(); ++index) {
        const auto& error = *parser.getError(index);
        message += "\n  ";
        if (error.node() >= 0) {
            message += "node " + std::to_string(error.node()) + " `" + error.nodeName() + "` (" + error.nodeOperator() + "): ";
        }
        message += error.desc();
    }
    return parser.getNbErrors() ? message : message + ": it is not an ONNX model, or it is damaged";
}

}  // namespace

Imported import_onnx(nv::INetworkDefinition& net, nv::ILogger& logger, size_t create_parser, const std::string& path,
                     const std::vector<nv::ITensor*>& replacements) {
    // The parser adds inputs of its own, whose names ours must not have for the moment.
    const int32_t old_inputs = net.getNbInputs(), old_layers = net.getNbLayers();
    const std::string prefix = "onnx" + std::to_string(old_layers) + "/";
    std::vector<std::string> names;
    for (int32_t index = 0; index < old_inputs; ++index) {
        names.emplace_back(net.getInput(index)->getName());
        net.getInput(index)->setName((prefix + "outer/" + std::to_string(index)).c_str());
    }

    auto create = reinterpret_cast<void* (*)(void*, void*, int)>(create_parser);
    std::shared_ptr<nvonnxparser::IParser> parser(
        static_cast<nvonnxparser::IParser*>(create(&net, &logger, NV_ONNX_PARSER_VERSION)));
    if (!parser) throw std::runtime_error("TensorRT could not create an ONNX parser");
    if (!parser->parseFromFile(path.c_str(), static_cast<int>(nv::ILogger::Severity::kERROR))) {
        throw std::runtime_error(describe_errors(*parser));
    }

    Imported model{parser, {}, {}};
    for (int32_t index = old_inputs; index < net.getNbInputs(); ++index) model.inputs.push_back(net.getInput(index));
    for (int32_t index = 0; index < net.getNbOutputs(); ++index) {
        model.outputs.emplace_back(net.getOutput(index)->getName(), net.getOutput(index));
    }
    if (old_inputs == 0 && old_layers == 0 && !model.inputs.empty()) return model;
    if (replacements.size() != model.inputs.size()) throw std::runtime_error("its inputs have changed");

    for (const auto& output : model.outputs) net.unmarkOutput(*output.second);
    for (int32_t index = old_layers, renamed = 0; index < net.getNbLayers(); ++index) {
        nv::ILayer& layer = *net.getLayer(index);
        for (int32_t slot = 0; slot < layer.getNbInputs(); ++slot) {
            auto own = std::find(model.inputs.begin(), model.inputs.end(), layer.getInput(slot));
            if (own != model.inputs.end()) layer.setInput(slot, *replacements[own - model.inputs.begin()]);
        }
        // This frees the model's names for our own outputs.
        for (int32_t slot = 0; slot < layer.getNbOutputs(); ++slot) {
            layer.getOutput(slot)->setName((prefix + std::to_string(renamed++)).c_str());
        }
    }
    for (nv::ITensor* input : model.inputs) net.removeTensor(*input);
    model.inputs.clear();
    for (int32_t index = 0; index < old_inputs; ++index) net.getInput(index)->setName(names[index].c_str());
    return model;
}

}  // namespace trtsmith::TRTSMITH_ABI
