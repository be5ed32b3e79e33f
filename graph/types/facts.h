#ifndef GRAPNEL_GRAPH_TYPES_FACTS_H_
#define GRAPNEL_GRAPH_TYPES_FACTS_H_

#include <optional>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "graph/types/tensor.h"

namespace grapnel {

// Index tensors up to this size are followed element by element, as shape arithmetic.
inline constexpr int kMaxTrackedElements = 2 * kMaxRank;

// What is known about a tensor before the graph runs.
struct Facts {
  Type type;
  std::optional<Dims> tracked;  // The elements of a small index tensor.
  std::optional<Tensor> constant;

  static Facts Of(const Tensor& tensor);

  DType dtype() const { return type.dtype; }
  const Shape& shape() const { return type.shape; }

  // One Dim per element, unknown ones included. Empty unless the tensor is small or constant.
  std::optional<Dims> Elements() const;
  std::optional<Ints> KnownInts() const;
  // The value of a constant that has one element.
  std::optional<double> KnownScalar() const;
};

// The facts about each of a node's operands.
class Operands {
 public:
  Operands() = default;
  explicit Operands(const std::vector<Facts>& facts) {
    for (const Facts& operand : facts) push_back(operand);
  }

  void push_back(const Facts& facts) { facts_.push_back(&facts); }
  int size() const { return static_cast<int>(facts_.size()); }
  const Facts& operator[](size_t index) const { return *facts_[index]; }
  const Facts& back() const { return *facts_.back(); }

 private:
  absl::InlinedVector<const Facts*, 6> facts_;
};

}  // namespace grapnel

#endif  // GRAPNEL_GRAPH_TYPES_FACTS_H_
