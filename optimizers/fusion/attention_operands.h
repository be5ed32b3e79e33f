#ifndef GRAPNEL_OPTIMIZERS_FUSION_ATTENTION_OPERANDS_H_
#define GRAPNEL_OPTIMIZERS_FUSION_ATTENTION_OPERANDS_H_

#include <optional>
#include <vector>

#include "graph/editing/builder.h"

// Follows attention's queries, keys and values back through the ops that only move them.

namespace grapnel::passes {

// Axis i of the transposed tensor is axis `axes[i]` of `source`.
struct Transposed {
  explicit Transposed(Value* value);

  // Moves `source` back over one transpose, and adds that to `passed`.
  bool StepBack(std::vector<Node*>& passed);

  // Does the same where only the adding of `unit_axis` lies between the two.
  void StepOverUnitAxis(Builder& build);

  Value* source;
  Ints axes;
  int unit_axis = -1;
};

// Where several query heads share their keys and values, exporters copy those for each head:
//
//   [batch, 3, 1, keys, depth]  -broadcast->  [batch, 3, 4, keys, depth]  -reshape->  [batch, 12,
//   keys, depth]
//
// Splitting the head axis of everything else in the same way, 12 into 3 x 4, lets the products
// broadcast the originals instead.
class HeadGroups {
 public:
  // If both were copied so, moves them back to their originals and lists the nodes
  // passed.
  static std::optional<HeadGroups> Take(const Shape& scores, Transposed& k, Transposed& v,
                                        std::vector<Node*>& passed);

  void Split(Builder& build, Transposed& q) const;
  // For a mask, which is broadcast against the scores.
  Value* Split(Builder& build, Value* mask) const;
  // For a transpose of the result.
  Ints Split(const Ints& permutation) const;

 private:
  Value* SplitAxis(Builder& build, Value* x, int64_t axis) const;

  int rank_ = 0, axis_ = 0;  // Of the scores, and of the heads among them.
  int64_t size_ = 1;         // The heads in a group.
};

}  // namespace grapnel::passes

#endif  // GRAPNEL_OPTIMIZERS_FUSION_ATTENTION_OPERANDS_H_
