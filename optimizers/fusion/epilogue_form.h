#ifndef GRAPNEL_OPTIMIZERS_FUSION_EPILOGUE_FORM_H_
#define GRAPNEL_OPTIMIZERS_FUSION_EPILOGUE_FORM_H_

#include <optional>
#include <vector>

#include "absl/status/status.h"
#include "graph/editing/builder.h"
#include "graph/graph.h"
#include "optimizers/fusion/channel_steps.h"

namespace grapnel::passes {

// Brings the ops that follow a value into the form activation(a * value + bias + b * side), one op
// at a time. The bias and the side input keep the order in which the graph adds them, and an op
// that would change a sum is refused: see sum_order.h. It edits nothing until Emit().
class EpilogueForm {
 public:
  // With `scales_side`, an addend b * side is taken apart too.
  EpilogueForm(Value* start, int channel_axis, bool scales_side)
      : start_(start),
        result_(start),
        shape_(start->shape()),
        channel_axis_(channel_axis),
        scales_side_(scales_side) {}

  // Whether `node` is of a kind that Absorb() may take.
  static bool MayAbsorb(const Node& node);
  // Takes in `reader`, which reads result() once. On failure, says why, and the form is spoiled.
  absl::Status Absorb(Node* reader);

  Value* result() const { return result_; }
  Value* side() const { return side_; }
  const std::vector<Node*>& absorbed() const { return absorbed_; }
  Epilogue epilogue() const;

  // Adds the small nodes that compute the epilogue's operands, and returns those operands.
  std::vector<Value*> Emit(Builder& build) const;

 private:
  // A product of scalars and per-channel vectors.
  struct Coefficient {
    bool negative = false;
    std::vector<Value*> values;
    std::vector<Tensor> constants;

    bool is_one() const { return !negative && values.empty() && constants.empty(); }
    void MultiplyBy(const Coefficient& other);
    bool IsExact() const;
    bool IsSameForAllChannels() const;
    // One number, or one for each channel. Empty unless every factor is constant.
    std::optional<std::vector<double>> Known() const;
    Value* Emit(Builder& build) const;
  };

  // The sum of the biases. Empty unless they are all constant.
  std::optional<ChannelStep> KnownBias() const;
  void MultiplyTerms(const Coefficient& factor);
  absl::Status Scale(const Coefficient& factor);
  absl::Status Normalize(const ChannelStep& norm);
  absl::Status Add(Value* addend, Coefficient weight);
  absl::Status AddBias(Coefficient bias);
  void TakeSideScale();
  absl::Status AbsorbLinear(const Node& reader);

  const Value* start_;
  Value* result_;
  Shape shape_;
  int channel_axis_;
  bool scales_side_;
  Coefficient scale_, side_scale_;
  std::vector<Coefficient> biases_;
  Value* side_ = nullptr;
  op::Unary activation_;
  bool bias_last_ = false;
  std::vector<Node*> absorbed_;
};

}  // namespace grapnel::passes

#endif  // GRAPNEL_OPTIMIZERS_FUSION_EPILOGUE_FORM_H_
