#include "formats/export_advice.h"

#include <filesystem>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"

namespace grapnel {

std::string ExportAdvice(const std::string& path) {
  constexpr std::pair<std::string_view, std::string_view> kAdvice[] = {
      {" .pt .pth .pt2 .bin ",
       "Grapnel does not read PyTorch's files. Load the module, and call "
       "torch.onnx.export(module, args, \"model.onnx\") or grapnel.from_torch(module, args)"},
      {" .keras .h5 .hdf5 ",
       "Grapnel does not read Keras's files. Export a SavedModel with "
       "keras.models.load_model(FILE).export(\"saved_model\"), and pass that folder"},
      {" .tflite ",
       "Grapnel does not read TensorFlow Lite's files. Pass the SavedModel that this came from, or "
       "export ONNX with `python -m tf2onnx.convert --tflite FILE --output model.onnx`"},
      {" .safetensors .gguf ",
       "Grapnel needs the graph as well as the weights. Pass a folder that has a config.json and "
       "a model.safetensors, export the model with `optimum-cli export onnx --model FOLDER OUT`, "
       "or build it in PyTorch and call grapnel.from_torch(module, args)"}};
  const std::string suffix =
      absl::AsciiStrToLower(std::filesystem::path(path).extension().string());
  for (const auto& [suffixes, advice] : kAdvice) {
    if (absl::StrContains(suffixes, absl::StrCat(" ", suffix, " "))) return std::string(advice);
  }
  return "";
}

}  // namespace grapnel
