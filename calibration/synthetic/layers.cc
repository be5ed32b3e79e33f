#include "calibration/synthetic/layers.h"

#include <cmath>

#include "base/memory.h"
#include "base/status.h"
#include "costs/products.h"
#include "graph/standard_bodies.h"

namespace grapnel {

int64_t SyntheticLayers::Between(double least, double most) {
  return std::llround(least * std::pow(most / least, std::uniform_real_distribution()(random_)));
}

int64_t SyntheticLayers::Channels(double count) {
  if (Chance(0.4)) return int64_t{1} << std::lround(std::log2(std::max(count, 8.0)));
  const int64_t unit = Pick({1, 4, 8, 8, 16, 16, 32, 32, 64});
  return RoundUp(std::llround(std::max(count, 4.0)),
                 count >= 2.0 * static_cast<double>(unit) ? unit : 8);
}

UnaryKind SyntheticLayers::Activation() {
  using enum UnaryKind;
  return Pick({kRelu, kRelu, kRelu, kRelu6, kSwish, kSwish, kHardSwish, kLeakyRelu, kGelu});
}

// Tensors follow each other round the buffer, so that they share no cache lines.
Tensor SyntheticLayers::Values(const Ints& sizes) {
  const int64_t bytes = Product(sizes) * 4, available = space_.values.elements() * 4;
  if (next_value_ + bytes > available) next_value_ = 0;
  const SharedBytes view{space_.values.bytes().view.substr(next_value_, bytes),
                         space_.values.bytes().owner};
  next_value_ = std::min(RoundUp(next_value_ + bytes, kAlignment), available);
  const absl::StatusOr<Tensor> tensor = Tensor::Share(DType::kF32, sizes, view);
  status_.Update(tensor.status());
  return tensor.value_or(Tensor::Scalar(DType::kF32, 0));
}

Value* SyntheticLayers::Input(const Ints& sizes) {
  const std::string name = absl::StrCat("input", result_.feeds.size());
  Tensor& feed = result_.feeds[name] = Values(sizes);
  // A caller's small arrays lie on small pages, which are slower to read when they are cold.
  constexpr int64_t kHugePage = 2 << 20;
  if (absl::StatusOr<Tensor> own =
          Tensor::Allocate(DType::kF32, feed.type().bytes() < kHugePage ? feed.dims() : Ints{0});
      own.ok() && own->elements() > 0) {
    std::copy_n(feed.data<float>(), feed.elements(), own->mutable_data<float>());
    feed = *std::move(own);
  }
  return (*result_.graph.Add(name, op::Input{name, {DType::kF32, sizes}}))->output();
}

Value* SyntheticLayers::Weights(const Ints& sizes) {
  return result_.graph.AddConstant("weights", Values(sizes));
}

Value* SyntheticLayers::Add(const Op& op, const std::vector<Value*>& inputs) {
  const absl::StatusOr<Node*> node = result_.graph.Add("layer", op, inputs);
  status_.Update(node.status());
  return node.ok() ? (*node)->output() : inputs[0];
}

Value* SyntheticLayers::Conv(Value* x, int64_t outputs, int64_t rows, int64_t columns,
                             int64_t stride) {
  return Bias(Add(op::Conv{{.strides = {stride, stride}, .padding = Padding::kSame}},
                  {x, Weights({rows, columns, ChannelsOf(x), outputs})}));
}

Value* SyntheticLayers::Depthwise(Value* x, int64_t size, int64_t stride) {
  return Bias(Add(
      op::Conv{{.strides = {stride, stride}, .padding = Padding::kSame}, FilterLayout::kDepthwise},
      {x, Weights({size, size, ChannelsOf(x), 1})}));
}

Value* SyntheticLayers::Pool(Value* x, bool average, int64_t size, int64_t stride) {
  return Add(
      op::Pool{average, {size, size}, {.strides = {stride, stride}, .padding = Padding::kSame}},
      {x});
}

Value* SyntheticLayers::Concat(std::vector<Value*> parts) {
  parts.push_back(Constant(Tensor::Scalar(DType::kI32, -1)));
  return Add(op::Concat{}, parts);
}

Value* SyntheticLayers::Linear(Value* x, int64_t outputs) {
  return Bias(Add(op::MatMul{}, {x, Weights({ChannelsOf(x), outputs})}));
}

Value* SyntheticLayers::Norm(Value* x, bool centers) {
  return Add(NormBody{centers}.ToOp(),
             {x, Indices({-1}), Constant(Tensor::Scalar(DType::kF32, 1e-5)),
              Weights({ChannelsOf(x)}), Weights({ChannelsOf(x)})});
}

Value* SyntheticLayers::Part(Value* x, int64_t first, int64_t count) {
  Ints begin(x->shape().rank(), 0), sizes = x->shape().sizes();
  begin.back() = first, sizes.back() = count;
  return Add(op::Slice{}, {x, Indices(begin), Indices(sizes)});
}

void SyntheticLayers::Fetch(Value* value) {
  status_.Update(AddOutput(result_.graph, value->name(), value));
}

absl::StatusOr<SyntheticGraph> SyntheticLayers::Finish() && {
  if (space_.has_ballast && Chance(0.7)) {
    constexpr int64_t kRow = 1024;
    const int64_t most = space_.values.elements() * 2 / 3;
    Fetch(Add(op::Reduce{ReduceKind::kMax},
              {Input({Between(Real(most) / 30, Real(most)) / kRow, kRow}), Indices({1})}));
  }
  RETURN_IF_ERROR(status_);
  result_.graph.Prune();
  return std::move(result_);
}

}  // namespace grapnel
