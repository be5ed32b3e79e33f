#ifndef GRAPNEL_FORMATS_NPY_NPY_H_
#define GRAPNEL_FORMATS_NPY_NPY_H_

#include <map>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/cord.h"
#include "base/file.h"
#include "graph/types/tensor.h"

// NumPy's array files. Quantized int8 is stored as int8.

namespace grapnel::npy {

absl::StatusOr<Tensor> Read(const SharedBytes& bytes);
absl::Cord Write(const Tensor& tensor);
// An .npz file, compressed or not, by the names of its arrays.
absl::StatusOr<std::map<std::string, Tensor>> ReadArchive(const SharedBytes& bytes);

}  // namespace grapnel::npy

#endif  // GRAPNEL_FORMATS_NPY_NPY_H_
