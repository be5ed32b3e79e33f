#ifndef GRAPNEL_FORMATS_HUGGINGFACE_FOLDER_H_
#define GRAPNEL_FORMATS_HUGGINGFACE_FOLDER_H_

#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "formats/model_file.h"

namespace grapnel::huggingface {

// The config of the model that this folder, or these weights, belong to. Empty if there is none.
std::string ConfigFor(const std::string& path);

// A decoder, with the weights of the safetensors in `folder`. If those are absent or cannot be
// used, or if `folder` is empty, it has stand-ins and its source says why. Damaged ones are an
// error.
absl::StatusOr<ModelFile> Read(std::string_view config, const std::string& folder,
                               const ReadOptions& options);

}  // namespace grapnel::huggingface

#endif  // GRAPNEL_FORMATS_HUGGINGFACE_FOLDER_H_
