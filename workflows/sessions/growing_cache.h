#ifndef GRAPNEL_WORKFLOWS_SESSIONS_GROWING_CACHE_H_
#define GRAPNEL_WORKFLOWS_SESSIONS_GROWING_CACHE_H_

#include <optional>
#include <string>

#include "graph/graph.h"

namespace grapnel {

// A decoder's cache, which each run gives back with some positions added.
//
// Models put the positions on an inner axis, as in [batch, heads, positions, depth], so adding one
// moves all the others. Here they are the outermost axis, in a buffer with room to spare, and a new
// position is written after the last. Attention reads either order without a copy.
class GrowingCache {
 public:
  // If `output` is `input` with something joined to its end, changes both to the new order. With
  // `in_f16`, one of f32 is stored in f16.
  static absl::StatusOr<std::optional<GrowingCache>> Install(Graph& graph, const std::string& input,
                                                             const std::string& output,
                                                             bool in_f16);

  // Between the model's order of axes and type, and the stored ones.
  Shape Stored(const Shape& shape) const;
  absl::StatusOr<Tensor> Stored(const Tensor& value) const;
  absl::StatusOr<Tensor> AsInModel(const Tensor& stored) const;

  // A tensor of this type at the start of a new buffer.
  absl::StatusOr<Tensor> Reserve(const Type& type);
  // The same in the buffer that it has. Empty if that is too small.
  std::optional<Tensor> StartOfBuffer(const Type& type) const;
  // The positions that the buffer has room for, if the other sizes are these.
  int64_t Capacity(const Type& type) const;
  // Whether the tensor lies at the start of the buffer.
  bool Holds(const Tensor& value) const { return value.bytes().view.data() == buffer_.data(); }
  const Tensor& buffer() const { return buffer_; }

 private:
  Ints permutation_;
  DType model_dtype_ = DType::kF32, stored_dtype_ = DType::kF32;
  Tensor buffer_;
};

}  // namespace grapnel

#endif  // GRAPNEL_WORKFLOWS_SESSIONS_GROWING_CACHE_H_
