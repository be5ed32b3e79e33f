#ifndef GRAPNEL_FORMATS_HUGGINGFACE_CHECKPOINT_H_
#define GRAPNEL_FORMATS_HUGGINGFACE_CHECKPOINT_H_

#include <set>
#include <string>
#include <vector>

#include "formats/huggingface/architecture.h"
#include "formats/huggingface/safetensors.h"

namespace grapnel::huggingface {

// Finds each of a decoder's weights among stored tensors, however its family arranges them.
class Checkpoint {
 public:
  // Without `copies`, a weight that would have to be rearranged is checked, and gets a stand-in.
  Checkpoint(const Architecture& model, StoredTensors tensors, bool copies)
      : model_(model), tensors_(std::move(tensors)), copies_(copies) {}

  // A WeightSource.
  absl::StatusOr<Tensor> Weight(const std::string& name, const Ints& dims);

  // Whether it holds an output head that is not a copy of the embedding.
  bool HasOwnHead() const;
  // The tensors that no weight came from, but for the buffers that older checkpoints hold.
  std::vector<std::string> UnreadNames() const;

 private:
  // What the checkpoint calls this tensor, or empty if it lacks it.
  std::string StoredName(const std::string& name) const;
  absl::StatusOr<Tensor> Stored(const std::string& name, const Ints& dims);
  absl::StatusOr<Tensor> ExpertWeights(const std::string& module, const std::string& part,
                                       const Ints& dims);
  absl::StatusOr<Tensor> NewTensor(DType dtype, const Ints& dims) const;
  // A copy of the elements from `first` on, in steps of `strides`.
  absl::StatusOr<Tensor> PartOfStored(const std::string& name, const Ints& stored_dims,
                                      int64_t first, const Ints& strides, const Ints& dims);

  const Architecture& model_;
  StoredTensors tensors_;
  bool copies_;
  std::set<std::string> read_;
};

}  // namespace grapnel::huggingface

#endif  // GRAPNEL_FORMATS_HUGGINGFACE_CHECKPOINT_H_
