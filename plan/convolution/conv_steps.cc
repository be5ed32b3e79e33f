#include "plan/convolution/conv_steps.h"

#include <algorithm>
#include <numeric>
#include <span>

#include "graph/composite.h"
#include "graph/op_traits.h"
#include "plan/convolution/direct.h"

namespace grapnel {
namespace {

// One step, among the facts about a node's operands and then about each step's result.
struct Step {
  const Op& op;
  absl::Span<const int64_t> operands;
  const std::vector<Facts>& values;

  int Position(int operand) const { return operand < 0 ? -1 : static_cast<int>(operands[operand]); }
  const Facts& Operand(int operand) const { return values[operands[operand]]; }

  // A pointwise convolution's input gradient is dy times the transposed filter. That of a depthwise
  // one without strides is a convolution of dy with the taps in reverse.
  std::optional<Geometry> GeometryOfGradient(const op::ConvBackpropInput& gradient) const {
    const std::optional<Ints> image = Operand(0).KnownInts();
    if (!image || image->size() != gradient.window.rank() + 2 ||
        ToChannelsLast(op, operands.size()) ||
        !ConvOutputShape(gradient.window, gradient.filter, *image, Operand(1).shape()).ok())
      return std::nullopt;
    Geometry geometry =
        Geometry::OfConv(gradient.window, gradient.filter, *image, Operand(1).shape());
    std::swap(geometry.in_channels, geometry.out_channels);
    if (gradient.filter == FilterLayout::kHwio && geometry.groups == 1 && IsPointwise(geometry))
      return geometry;
    for (Geometry::Axis& axis : geometry.axes) {
      if (axis.stride != 1 || std::min(axis.before, axis.after) < 0 ||
          std::max(axis.before, axis.after) >= axis.size)
        return std::nullopt;
      std::swap(axis.input, axis.output);
      axis.before = axis.size - 1 - axis.before, axis.after = axis.size - 1 - axis.after;
    }
    return HasDepthwiseLoop(geometry) ? std::optional(geometry) : std::nullopt;
  }

  // A product with one matrix is a pointwise convolution of an image that is one row of pixels.
  std::optional<Geometry> GeometryOfProduct() const {
    if (const auto* product = std::get_if<op::MatMul>(&op)) {
      Ints a = Operand(0).shape().sizes();
      const Ints b = Operand(1).shape().sizes();
      if (product->transpose_a) std::ranges::reverse(a);
      if ((product->transpose_a && a.size() != 2) || b.size() != 2 ||
          a.back() != b[product->transpose_b])
        return std::nullopt;
      return Geometry::OfConv({}, FilterLayout::kHwio, Ints{1, 1, Product(a) / a.back(), a.back()},
                              Ints{1, 1, a.back(), b[!product->transpose_b]});
    }
    if (const auto* gradient = std::get_if<op::ConvBackpropInput>(&op))
      return GeometryOfGradient(*gradient);
    const auto* conv = std::get_if<op::Conv>(&op);
    if (conv == nullptr || ToChannelsLast(op, operands.size())) return std::nullopt;
    return Geometry::OfConv(conv->window, conv->filter, Operand(0).shape(), Operand(1).shape());
  }

  std::optional<ConvStep> AsConv() const {
    const std::optional<Geometry> geometry = GeometryOfProduct();
    if (!geometry) return std::nullopt;
    const Epilogue& epilogue = *EpilogueOf(op);
    if (epilogue.scale || epilogue.lazy_side) return std::nullopt;
    const EpilogueOperands at = LocateEpilogue(op, operands.size());
    // A fed matrix is packed into scratch memory, of which a huge one would need too much.
    constexpr int64_t kMostFedBytes = 64 << 20;
    const auto* product = std::get_if<op::MatMul>(&op);
    const bool is_fed = !Operand(1).constant, is_gradient = Holds<op::ConvBackpropInput>(op);
    if (is_fed && !GivesMoments(op) && Operand(1).type.bytes() > kMostFedBytes) return std::nullopt;
    for (const int operand : {is_fed ? -1 : at.bias, at.side_scale}) {
      if (operand >= 0 && !Operand(operand).constant) return std::nullopt;
    }
    const ConvStep step{
        .geometry = *geometry,
        .activation = epilogue.activation,
        .alpha = epilogue.alpha,
        .image = Position(is_gradient ? 2 : 0),
        .filter = Position(1),
        .bias = Position(at.bias),
        .side = Position(at.side),
        .side_scale =
            at.side_scale < 0 ? 1 : static_cast<float>(*Operand(at.side_scale).KnownScalar()),
        .bias_last = epilogue.side && epilogue.bias_last,
        .filter_is_transposed = is_gradient || (product != nullptr && product->transpose_b),
        .image_is_transposed = product != nullptr && product->transpose_a,
        .taps_are_reversed = is_gradient && geometry->groups > 1,
        .filter_is_fed = is_fed,
        .gives_moments = GivesMoments(op)};
    return step.pixels() > 0 ? std::optional(step) : std::nullopt;
  }

  // Sets the convolution's image to what the prologue reads.
  std::optional<Prologue> AsPrologue(ConvStep& conv) const {
    const Shape& result = values[conv.image].shape();
    conv.image = Position(0);
    if (const auto* unary = std::get_if<op::Unary>(&op)) {
      if (!IsActivation(unary->kind)) return std::nullopt;
      return Prologue{.activation = unary->kind, .alpha = unary->alpha};
    }
    if (const auto* affine = std::get_if<op::Affine>(&op)) {
      if (affine->epilogue.side) return std::nullopt;
      const EpilogueOperands at = LocateEpilogue(op, operands.size());
      return Prologue{
          .scale = Position(at.scale),
          .bias = Position(at.bias),
          .scale_is_uniform = at.scale >= 0 && Operand(at.scale).shape().elements() == 1,
          .activation = affine->epilogue.activation,
          .alpha = affine->epilogue.alpha};
    }
    const auto* binary = std::get_if<op::Binary>(&op);
    if (binary == nullptr || binary->kind != BinaryKind::kMul) return std::nullopt;
    const Shape gate = Ints{conv.geometry.batch, 1, 1, conv.geometry.in_channels};
    for (const int gate_at : {1, 0}) {
      conv.image = Position(1 - gate_at);
      if (Operand(gate_at).shape() == gate && values[conv.image].shape() == result)
        return Prologue{.scale = Position(gate_at), .scale_is_per_image = true};
    }
    return std::nullopt;
  }
};

bool AreUsable(std::span<const Facts> values) {
  return std::ranges::all_of(values, [](const Facts& facts) {
    return facts.dtype() == DType::kF32 && facts.type.bytes() > 0;
  });
}

ConvSteps StepsOfGatedProduct(const op::Composite& composite, const std::vector<Facts>& in) {
  const std::vector<CompositeStep>& steps = *composite.steps;
  const absl::StatusOr<std::vector<Facts>> values = InferComposite(composite, Operands(in));
  const auto* gating = std::get_if<op::Binary>(&steps.back().op);
  const Ints& factors = steps.back().operands;
  if (!values.ok() || !AreUsable(*values) || steps.size() != 2 || !Holds<op::MatMul>(steps[0].op) ||
      gating == nullptr || gating->kind != BinaryKind::kMul ||
      std::ranges::count(factors, std::ssize(in)) != 1)
    return {};
  std::optional<ConvStep> product = Step{steps[0].op, steps[0].operands, *values}.AsConv();
  const int64_t gate = std::ranges::min(factors);
  if (!product || in[gate].shape() != (*values)[in.size()].shape()) return {};
  product->gate = static_cast<int>(gate);
  return {.convs = {*product}};
}

ConvSteps StepsOfComposite(const op::Composite& composite, const std::vector<Facts>& in) {
  const std::vector<CompositeStep>& steps = *composite.steps;
  if (composite.kind == CompositeKind::kGatedProduct) return StepsOfGatedProduct(composite, in);
  if (!Holds<op::Conv>(steps.back().op)) return {};
  const absl::StatusOr<std::vector<Facts>> values = InferComposite(composite, Operands(in));
  if (!values.ok() || !AreUsable(*values)) return {};
  const auto is_result = [&](int64_t position) { return position >= std::ssize(in); };
  const bool has_prologue = !Holds<op::Conv>(steps[0].op);
  ConvSteps found;
  for (int64_t i = has_prologue; i < std::ssize(steps); ++i) {
    const Ints& operands = steps[i].operands;
    const std::optional<ConvStep> conv = Step{steps[i].op, operands, *values}.AsConv();
    if (!conv || !Holds<op::Conv>(steps[i].op) || (conv->filter_is_fed && !conv->gives_moments) ||
        (i > 0 && operands[0] != std::ssize(in) + i - 1) ||
        std::any_of(operands.begin() + 1, operands.end(), is_result))
      return {};
    found.convs.push_back(*conv);
  }
  if (has_prologue)
    found.prologue = Step{steps[0].op, steps[0].operands, *values}.AsPrologue(found.convs[0]);
  return has_prologue && !found.prologue ? ConvSteps() : found;
}

// The kernel addresses whole words, so each group's channels must come in pairs.
ConvSteps StepsOfBf16Product(const Bf16Product& product, std::vector<Facts> in) {
  const Bf16Storage& stores = product.stores;
  for (const int narrow :
       {stores.image ? 0 : -1, stores.side ? LocateEpilogue(product.core, in.size()).side : -1}) {
    if (narrow < 0) continue;
    if (in[narrow].dtype() != DType::kBf16) return {};
    in[narrow] = {{DType::kF32, in[narrow].shape()}};
  }
  ConvSteps steps = ConvStepsOf(product.core, in);
  if (steps.convs.empty()) return {};
  ConvStep& conv = steps.convs[0];
  conv.in_bf16 = stores;
  const auto is_odd = [&](int64_t channels) { return channels / conv.geometry.groups % 2 != 0; };
  if (conv.filter_is_fed || conv.gives_moments ||
      (stores.image && (is_odd(conv.geometry.in_channels) || conv.image_is_transposed)) ||
      ((stores.side || stores.result) && is_odd(conv.geometry.out_channels)))
    return {};
  return steps;
}

}  // namespace

ConvSteps ConvStepsOf(const Op& op, const std::vector<Facts>& in) {
  if (const std::optional<Bf16Product> product = Bf16Product::Of(op, in.size()))
    return StepsOfBf16Product(*product, in);
  if (const auto* composite = std::get_if<op::Composite>(&op))
    return StepsOfComposite(*composite, in);
  const bool starts_with_shape = Holds<op::ConvBackpropInput>(op);
  if (!(starts_with_shape || Holds<op::Conv, op::MatMul>(op)) ||
      !AreUsable(std::span(in).subspan(starts_with_shape)))
    return {};
  absl::InlinedVector<int64_t, 8> operands(in.size());
  std::iota(operands.begin(), operands.end(), 0);
  const std::optional<ConvStep> conv = Step{op, operands, in}.AsConv();
  return conv ? ConvSteps{.convs = {*conv}} : ConvSteps();
}

}  // namespace grapnel
