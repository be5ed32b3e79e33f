#ifndef GRAPNEL_FORMATS_HUGGINGFACE_SAFETENSORS_H_
#define GRAPNEL_FORMATS_HUGGINGFACE_SAFETENSORS_H_

#include <map>
#include <string>

#include "absl/status/statusor.h"
#include "base/file.h"
#include "graph/types/tensor.h"

namespace grapnel::huggingface {

// By name. A tensor of a type that Grapnel lacks, such as fp8, is an Unimplemented status.
using StoredTensors = std::map<std::string, absl::StatusOr<Tensor>>;

// The tensors stay in `file`, and none of their bytes is read.
absl::StatusOr<StoredTensors> ReadSafetensors(const SharedBytes& file);

}  // namespace grapnel::huggingface

#endif  // GRAPNEL_FORMATS_HUGGINGFACE_SAFETENSORS_H_
