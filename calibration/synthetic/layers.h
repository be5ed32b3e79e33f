#ifndef GRAPNEL_CALIBRATION_SYNTHETIC_LAYERS_H_
#define GRAPNEL_CALIBRATION_SYNTHETIC_LAYERS_H_

#include <initializer_list>
#include <random>

#include "calibration/synthetic/graphs.h"

namespace grapnel {

// What a graph is drawn from.
struct DrawingSpace {
  const Tensor& values;  // Its weights and feeds are views of these.
  uint32_t seed = 0;
  double most_macs = 0;  // No op has many more multiply-accumulates.
  // A real model's other layers push each layer's weights out of the caches between two runs. Here
  // one sum over up to 160 MB may do that, in a fraction of their time.
  bool has_ballast = false;
};

// Draws sizes, and adds single layers to a synthetic graph. After a failure, which Finish()
// reports, each layer returns its input.
class SyntheticLayers {
 public:
  explicit SyntheticLayers(const DrawingSpace& space) : space_(space), random_(space.seed) {}

  bool Chance(double probability) { return std::bernoulli_distribution(probability)(random_); }
  // Uniform in the logarithm.
  int64_t Between(double least, double most);
  template <typename T>
  T Pick(std::initializer_list<T> options) {
    return options.begin()[random_() % options.size()];
  }
  // Near `count`, and mostly a round number.
  int64_t Channels(double count);
  UnaryKind Activation();

  // Whether a tensor of that many elements can be had.
  bool Fits(double elements) const {
    return elements <= static_cast<double>(space_.values.elements()) / 2;
  }
  double most_macs() const { return space_.most_macs; }

  Value* Input(const Ints& sizes);
  Value* Weights(const Ints& sizes);
  Value* Indices(const Ints& values) { return Constant(Tensor::Indices(values)); }
  Value* Constant(Tensor tensor) {
    return result_.graph.AddConstant("constant", std::move(tensor));
  }
  Value* Add(const Op& op, const std::vector<Value*>& inputs);
  Value* Activate(Value* x, UnaryKind kind) {
    return kind == UnaryKind::kIdentity ? x : Add(op::Unary{kind, 0.1F}, {x});
  }
  Value* Bias(Value* x) { return Add(op::BiasAdd{}, {x, Weights({ChannelsOf(x)})}); }
  // With SAME padding and a bias.
  Value* Conv(Value* x, int64_t outputs, int64_t rows = 1, int64_t columns = 1, int64_t stride = 1);
  Value* Depthwise(Value* x, int64_t size, int64_t stride);
  Value* Pool(Value* x, bool average, int64_t size, int64_t stride);
  Value* Concat(std::vector<Value*> parts);
  Value* Reshape(Value* x, const Ints& sizes) { return Add(op::Reshape{}, {x, Indices(sizes)}); }
  Value* Transpose(Value* x, const Ints& axes) { return Add(op::Transpose{}, {x, Indices(axes)}); }
  // These three work along the last axis.
  Value* Linear(Value* x, int64_t outputs);
  Value* Norm(Value* x, bool centers = true);
  Value* Part(Value* x, int64_t first, int64_t count);
  void Fetch(Value* value);

  static int64_t ChannelsOf(const Value* x) { return x->shape().dims().back().value(); }

  absl::StatusOr<SyntheticGraph> Finish() &&;

 private:
  Tensor Values(const Ints& sizes);

  DrawingSpace space_;
  std::mt19937 random_;
  SyntheticGraph result_;

  absl::Status status_;
  int64_t next_value_ = 0;
};

}  // namespace grapnel

#endif  // GRAPNEL_CALIBRATION_SYNTHETIC_LAYERS_H_
