#include "graph/addressing/indexing.h"
#include "graph/editing/pattern.h"
#include "optimizers/passes.h"
#include "optimizers/quantization/conversions.h"

// NNCF gives each channel a scale of its own where a depthwise convolution reads it. Our passes and
// kernels know conversions with one scale, and they know how to move and fuse a step for each
// channel. So this spells one as the other, with the same roundings.
//
//   quantize(x, s, z)    ->  quantize(x / s, 1, z)
//   dequantize(q, s, z)  ->  dequantize(q, 1, z) * s
//
// Zero points that differ are added after rounding, or subtracted before scaling.

namespace grapnel::passes {
namespace {

absl::Status SpellWithOneScale(Rewriter& rewriter, Node* node, const Granularity& granularity) {
  const Tensor *scales = ConstantOf(node->input(1)), *zeros = ConstantOf(node->input(2));
  const int rank = node->input(0)->shape().rank();
  const auto axis = ResolveAxis(granularity.axis, rank);
  if (scales == nullptr || zeros == nullptr || scales->stripped() || zeros->stripped() ||
      zeros->elements() == 0 || granularity.block > 0 || scales->dtype() != DType::kF32 ||
      !IsByte(zeros->dtype()) || rank < 1 || !axis.ok())
    return absl::OkStatus();
  Builder build(rewriter.graph(), *node);
  const auto along_axis = [&](std::string_view role, const Tensor& numbers) {
    Ints sizes(rank - *axis, 1);
    sizes[0] = numbers.elements();
    return build.Constant(role, Tensor::FromReals(DType::kF32, sizes, numbers.ToReals()));
  };
  const bool has_one_zero = zeros->IsUniform();
  const auto convert = [&](Value* x) {
    return build.Add(
        node->op(),
        {x, build.Constant("one", Tensor::Scalar(DType::kF32, 1)),
         build.Constant("zero",
                        Tensor::Scalar(zeros->dtype(), has_one_zero ? zeros->FirstReal() : 0))});
  };
  if (node->Is<op::Quantize>()) {
    Value* steps = build.Binary(BinaryKind::kDiv, node->input(0), along_axis("scales", *scales));
    if (!has_one_zero)
      steps = build.Binary(BinaryKind::kAdd, build.Unary(UnaryKind::kRound, steps),
                           along_axis("zeros", *zeros));
    return rewriter.Replace(node, build, convert(steps));
  }
  Value* steps = convert(node->input(0));
  if (!has_one_zero) steps = build.Binary(BinaryKind::kSub, steps, along_axis("zeros", *zeros));
  return rewriter.Replace(node, build,
                          build.Binary(BinaryKind::kMul, steps, along_axis("scales", *scales)));
}

}  // namespace

absl::Status SeparateChannelScales(Rewriter& rewriter) {
  if (rewriter.target() != Target::kCpu) return absl::OkStatus();
  return rewriter.ForEachNode([&](Node* node) {
    const auto* quantize = node->As<op::Quantize>();
    const auto* dequantize = node->As<op::Dequantize>();
    if ((quantize == nullptr && dequantize == nullptr) || node->pinned() || node->conditional() ||
        IsPerTensorConversion(*node) || node->input(0)->facts.constant ||
        (quantize != nullptr ? node->input(0) : node->output())->dtype() != DType::kF32)
      return absl::OkStatus();
    return SpellWithOneScale(rewriter, node,
                             quantize != nullptr ? quantize->granularity : dequantize->granularity);
  });
}

}  // namespace grapnel::passes
