#include "optimizers/fusion/epilogue_form.h"

#include <algorithm>

#include "base/status.h"
#include "graph/editing/pattern.h"
#include "graph/op_traits.h"
#include "optimizers/sum_order.h"

namespace grapnel::passes {
namespace {

constexpr int kMaxAddendDepth = 4;
constexpr std::string_view kReorders = "it would reorder a sum of values that arrive at run time";

std::optional<BinaryKind> LinearKind(const Node& node) {
  if (node.Is<op::BiasAdd, op::AddN>()) return BinaryKind::kAdd;
  const auto* binary = node.As<op::Binary>();
  if (binary == nullptr) return std::nullopt;
  const BinaryKind kind = binary->kind;
  const bool is_linear =
      kind == BinaryKind::kAdd || kind == BinaryKind::kSub || kind == BinaryKind::kMul;
  return is_linear ? std::optional(kind) : std::nullopt;
}

// Whether the value ends a chain that a product upstream could still absorb.
bool EndsAnotherChain(const Value* value, int depth = 0) {
  const Node& node = *value->node();
  if (!IsAbsorbable(value) || depth > kMaxAddendDepth) return false;
  if (node.Is<op::Conv, op::ConvBackpropInput, op::MatMul>()) return !IsFused(node.op());
  return LinearKind(node) && std::ranges::any_of(node.inputs(), [&](const Value* input) {
           return EndsAnotherChain(input, depth + 1);
         });
}

// In a result of one row, another layer's result also looks like one number for each channel.
// Taking it for a bias or a scale would cost the product its packed kernel, which needs those
// constant.
bool IsAnotherResult(const Value* operand, const Shape& result) {
  return !operand->facts.constant && operand->shape() == result && result.elements() != 1;
}

Tensor Flat(const std::vector<double>& values) {
  return Tensor::FromReals(DType::kF32, values.size() == 1 ? Ints() : Ints{std::ssize(values)},
                           values);
}

}  // namespace

void EpilogueForm::Coefficient::MultiplyBy(const Coefficient& other) {
  negative ^= other.negative;
  values.insert(values.end(), other.values.begin(), other.values.end());
  constants.insert(constants.end(), other.constants.begin(), other.constants.end());
}

bool EpilogueForm::Coefficient::IsExact() const {
  const std::optional<std::vector<double>> known = Known();
  return known && IsExactFactor(*known);
}

bool EpilogueForm::Coefficient::IsSameForAllChannels() const {
  if (const std::optional<std::vector<double>> known = Known())
    return std::ranges::count(*known, known->front()) == std::ssize(*known);
  return std::ranges::all_of(values,
                             [](const Value* value) { return value->shape().elements() == 1; });
}

std::optional<std::vector<double>> EpilogueForm::Coefficient::Known() const {
  ChannelStep product{{negative ? -1.0 : 1.0}};
  for (const Tensor& tensor : constants) product = product.Then({tensor.ToReals()});
  for (const Value* value : values) {
    if (!value->facts.constant || value->facts.constant->elements() == 0) return std::nullopt;
    product = product.Then({value->facts.constant->ToReals()});
  }
  return product.scale;
}

Value* EpilogueForm::Coefficient::Emit(Builder& build) const {
  Value* product = nullptr;
  const auto multiply = [&](Value* factor) {
    product = product ? build.Binary(BinaryKind::kMul, product, factor) : factor;
  };
  for (const Tensor& tensor : constants) multiply(build.Constant("factor", tensor));
  for (Value* value : values)
    multiply(build.Reshape(value, value->shape().elements() == 1 ? Ints() : Ints{-1}));
  if (product == nullptr)
    return build.Constant("factor", Tensor::Scalar(DType::kF32, negative ? -1 : 1));
  return negative ? build.Unary(UnaryKind::kNeg, product) : product;
}

bool EpilogueForm::MayAbsorb(const Node& node) {
  if (const auto* unary = node.As<op::Unary>())
    return IsActivation(unary->kind) || unary->kind == UnaryKind::kNeg;
  if (const auto* norm = node.As<op::BatchNorm>()) return !norm->training;
  return LinearKind(node) ||
         (node.Is<op::Binary>() && node.As<op::Binary>()->kind == BinaryKind::kDiv);
}

std::optional<ChannelStep> EpilogueForm::KnownBias() const {
  ChannelStep sum;
  for (const Coefficient& bias : biases_) {
    const std::optional<std::vector<double>> shift = bias.Known();
    if (!shift) return std::nullopt;
    sum = sum.Then({.shift = *shift});
  }
  return sum;
}

void EpilogueForm::MultiplyTerms(const Coefficient& factor) {
  scale_.MultiplyBy(factor);
  if (side_ != nullptr) side_scale_.MultiplyBy(factor);
  for (Coefficient& bias : biases_) bias.MultiplyBy(factor);
}

absl::Status EpilogueForm::Scale(const Coefficient& factor) {
  if (!factor.IsExact()) {
    if (side_ != nullptr || !biases_.empty())
      return Unsupported(
          "it would distribute a factor over a sum of values that arrive at run time");
    // A factor for each channel is a batch norm in another spelling, which may round only once.
    if (factor.IsSameForAllChannels() && MayBeExact(*start_))
      return Unsupported("a value that may be exact would be rounded otherwise");
  } else if (side_ != nullptr && factor.Known()->size() > 1) {
    return Unsupported("a side input takes only a scalar scale");
  }
  MultiplyTerms(factor);
  const std::optional<std::vector<double>> all = scale_.Known();
  return !all || ChannelStep{*all}.FitsFloat() ? absl::OkStatus()
                                               : Unsupported("its factors together fit no float");
}

absl::Status EpilogueForm::Normalize(const ChannelStep& norm) {
  const std::optional<ChannelStep> earlier = KnownBias();
  if (side_ != nullptr || !earlier || (earlier->shifts() && MayBeExact(*start_)) ||
      !earlier->MayJoin(norm, *start_))
    return Unsupported(kReorders);
  MultiplyTerms({.constants = {Flat(norm.scale)}});
  biases_.push_back({.constants = {Flat(norm.shift)}});
  return absl::OkStatus();
}

// Constant shifts that may be joined have been, when they were folded.
absl::Status EpilogueForm::AddBias(Coefficient bias) {
  if (!biases_.empty()) return Unsupported(kReorders);
  bias_last_ = side_ != nullptr;
  biases_.push_back(std::move(bias));
  return absl::OkStatus();
}

// Moves the side input back over a product with one number.
void EpilogueForm::TakeSideScale() {
  Node* node = side_->node();
  if (!scales_side_ || LinearKind(*node) != BinaryKind::kMul || !IsAbsorbable(side_) ||
      EndsAnotherChain(side_) || channel_axis_ != shape_.rank() - 1)
    return;
  Value *side = node->input(0), *factor = node->input(1);
  if (SpreadOf(side->shape(), shape_, channel_axis_) == Spread::kScalar) std::swap(side, factor);
  const Coefficient scale{.values = {factor}};
  if (SpreadOf(factor->shape(), shape_, channel_axis_) != Spread::kScalar ||
      side->shape() != shape_ || (!scale.IsExact() && MayBeExact(*start_)))
    return;
  side_ = side;
  side_scale_.MultiplyBy(scale);
  absorbed_.push_back(node);
}

absl::Status EpilogueForm::Add(Value* addend, Coefficient weight) {
  const Spread spread = SpreadOf(addend->shape(), shape_, channel_axis_);
  if (spread <= Spread::kPerChannel && shape_[channel_axis_].known() &&
      (side_ != nullptr || !IsAnotherResult(addend, shape_))) {
    weight.values.push_back(addend);
    return AddBias(std::move(weight));
  }
  if (addend->shape() != shape_) {
    return Unsupported("the addend ", addend->shape().ToString(),
                       " is neither per channel nor provably ", shape_.ToString());
  }
  if (side_ != nullptr) return Unsupported("it has a side input already");
  side_ = addend;
  side_scale_ = std::move(weight);
  TakeSideScale();
  return absl::OkStatus();
}

absl::Status EpilogueForm::AbsorbLinear(const Node& reader) {
  const std::optional<BinaryKind> kind = LinearKind(reader);
  if (!kind) {
    const std::optional<ChannelStep> step = ConstantStep(reader, result_, channel_axis_);
    if (!step || !step->FitsFloat())
      return Unsupported("it is no step by finite per-channel constants");
    return reader.Is<op::BatchNorm>() ? Normalize(*step)
                                      : Scale({.constants = {Flat(step->scale)}});
  }
  const bool comes_first = reader.input(0) == result_;
  if (reader.Is<op::BiasAdd>()) {
    if (!comes_first || ChannelAxis(LayoutOf(reader.op()), shape_.rank()) != channel_axis_)
      return Unsupported("it adds along another axis");
    return AddBias({.values = {reader.input(1)}});
  }
  if (kind == BinaryKind::kMul) {
    Value* factor = reader.input(comes_first);
    if (SpreadOf(factor->shape(), shape_, channel_axis_) <= Spread::kPerChannel &&
        !IsAnotherResult(factor, shape_))
      return Scale({.values = {factor}});
    return Unsupported("the factor ", factor->shape().ToString(),
                       " is neither a scalar nor per channel");
  }
  // A longer sum adds its first two operands first.
  if (!comes_first && reader.input(1) != result_) return Unsupported(kReorders);
  if (kind == BinaryKind::kSub && !comes_first) RETURN_IF_ERROR(Scale({.negative = true}));
  for (Value* addend : reader.inputs()) {
    if (addend != result_)
      RETURN_IF_ERROR(Add(addend, {.negative = kind == BinaryKind::kSub && comes_first}));
  }
  return absl::OkStatus();
}

absl::Status EpilogueForm::Absorb(Node* reader) {
  if (activation_.kind != UnaryKind::kIdentity) return Unsupported("it follows the activation");
  const auto* unary = reader->As<op::Unary>();
  if (unary != nullptr && IsActivation(unary->kind)) {
    activation_ = *unary;
  } else {
    RETURN_IF_ERROR(AbsorbLinear(*reader));
  }
  absorbed_.push_back(reader);
  result_ = reader->output();
  return absl::OkStatus();
}

Epilogue EpilogueForm::epilogue() const {
  return {.bias = !biases_.empty(),
          .side = side_ != nullptr,
          .scale = !scale_.is_one(),
          .side_scale = !side_scale_.is_one(),
          .activation = activation_.kind,
          .alpha = activation_.alpha,
          .bias_last = bias_last_};
}

std::vector<Value*> EpilogueForm::Emit(Builder& build) const {
  std::vector<Value*> operands;
  if (!biases_.empty()) {
    Value* bias = biases_[0].Emit(build);
    for (size_t i = 1; i < biases_.size(); ++i)
      bias = build.Binary(BinaryKind::kAdd, bias, biases_[i].Emit(build));
    if (build.status().ok() && bias->shape().rank() == 0) {
      const Dim channels = shape_[channel_axis_];
      bias = build.Add(
          "spread", op::BroadcastTo{},
          {bias,
           build.Constant("channels", Tensor::Indices({channels.known() ? channels.value() : 1}))});
    }
    operands.push_back(bias);
  }
  if (side_ != nullptr) operands.push_back(side_);
  if (!scale_.is_one()) operands.push_back(scale_.Emit(build));
  if (!side_scale_.is_one()) operands.push_back(side_scale_.Emit(build));
  return operands;
}

}  // namespace grapnel::passes
