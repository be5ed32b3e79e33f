#include <algorithm>
#include <cmath>

#include "base/overloaded.h"
#include "graph/addressing/indexing.h"
#include "graph/bf16_product.h"
#include "graph/op_traits.h"
#include "plan/ops/attention.h"
#include "plan/ops/byte_attention.h"
#include "plan/ops/chain.h"
#include "plan/ops/experts_plan.h"
#include "plan/ops/quantized_products.h"
#include "plan/ops/rotary.h"
#include "plan/tables/kernel_tables.h"

namespace grapnel {
namespace {

// For f32, and the types that are widened to it. An op without a row takes the reference kernel.
struct CpuRows {
  using enum KernelId;
  const std::vector<Facts>& in;

  static KernelId If(bool applies, KernelId kernel) { return applies ? kernel : kReference; }

  KernelId operator()(const OneOf<op::Unary, op::Binary> auto& function) const {
    return If(HasRowKernel(function.kind), kVectorLoop);
  }
  KernelId operator()(const OneOf<op::AddN, op::BiasAdd, op::Affine, op::Softmax, op::BatchNorm,
                                  op::BatchNormGrad> auto&) const {
    return kVectorLoop;
  }
  KernelId operator()(const op::CrossEntropy& loss) const {
    return If(loss.sparse || in[0].shape() == in[1].shape(), kVectorLoop);
  }
  KernelId operator()(const op::Reduce& reduce) const {
    const bool sums = reduce.kind == ReduceKind::kSum || reduce.kind == ReduceKind::kMean;
    return If(reduce.kind != ReduceKind::kProd && ExtentsOfReduction(in),
              sums ? kVectorSum : kVectorLoop);
  }
  KernelId operator()(const op::Lrn& lrn) const {
    return If(std::isnormal(lrn.bias) && lrn.bias > 0 && lrn.alpha > 0 && lrn.beta > 0,
              kVectorLoop);
  }
  KernelId operator()(const op::BiasGrad&) const { return kVectorSum; }
  KernelId operator()(const OneOf<op::NormGrad, op::Update> auto&) const { return kVectorLoop; }
  KernelId operator()(const op::Random& random) const { return If(!random.normal, kVectorLoop); }
  KernelId operator()(const op::ScatterNd& scatter) const {
    return If(scatter.combiner == Combiner::kAdd && in[1].shape().dims().back() == 1, kVectorLoop);
  }
  KernelId operator()(const op::AttentionGrad& grad) const {
    return If(in[0].dtype() == DType::kF32 && AttentionPlan::Of(grad, in), kAttentionGradient);
  }
  KernelId operator()(
      const OneOf<op::Pool, op::PoolGrad, op::Dilation, op::DilationGrad> auto&) const {
    return kVectorWindow;
  }
  KernelId operator()(const op::Interpolate&) const {
    return If(in[1].constant.has_value(), kSeparableTaps);
  }
  KernelId operator()(const op::Resize&) const {
    return If(in[0].dtype() == DType::kF32, kSeparableTaps);
  }
  KernelId operator()(const OneOf<op::MatMul, op::Conv, op::ConvBackpropInput,
                                  op::ConvBackpropFilter> auto&) const {
    return kOneDnn;
  }
  KernelId operator()(const op::Recurrent& cell) const {
    return If(
        !cell.peepholes && !cell.couples_gates && cell.clip == 0 && HasRowKernel(cell.activation),
        kRecurrent);
  }
  KernelId operator()(const op::Composite& composite) const {
    const auto is_unconverted = [](DType dtype) {
      return dtype == DType::kF32 || dtype == DType::kBool || IsIndex(dtype);
    };
    if (const auto attention = AttentionPlan::Of(composite, in);
        attention && in[AttentionBody::kQ].dtype() == DType::kF32)
      return kAttention;
    if (!std::ranges::all_of(in, is_unconverted, &Facts::dtype)) return kReference;
    if (const auto norm = NormBody::Of(composite);
        norm && (NormalizesRows(*norm) || NormalizesGroups(*norm)))
      return kRowNorm;
    if (RotaryPlan::Of(composite, in)) return kVectorLoop;
    return RunsAsChain(composite, in) ? kVectorChain : kStepByStep;
  }

  // Of [batch, pixels, groups, channels in a group], over the pixels and each group's channels.
  bool NormalizesGroups(const NormBody& body) const {
    using enum NormBody::Operand;
    const Shape& x = in[kX].shape();
    if (in.size() != kOperandCount || body != NormBody() || x.rank() != 4) return false;
    const Shape row = Dims{x[2], x[3]};
    return in[kAxes].KnownInts() == Ints{1, 3} && in[kEpsilon].shape().rank() == 0 &&
           in[kScale].shape() == row && in[kBias].shape() == row;
  }

  bool NormalizesRows(const NormBody& body) const {
    using enum NormBody::Operand;
    const Shape& x = in[kX].shape();
    if (in.size() != kOperandCount + body.adds_residual || x.rank() < 1 ||
        (body.adds_residual && in[NormBody::kResidual].shape() != x))
      return false;
    const Shape row = Shape::Vector(x.dims().back());
    return in[kAxes].KnownInts() == Ints{-1} && in[kEpsilon].shape().rank() == 0 &&
           in[kScale].shape() == row && in[kBias].shape() == row;
  }
};

bool IsByteLoop(const Op& op, const std::vector<Facts>& in) {
  if (Holds<op::Pool>(op)) return IsByte(in[0].dtype()) && LayoutOf(op) == Layout::kChannelsLast;
  if (!Holds<op::Quantize, op::Dequantize>(op) || in[1].dtype() != DType::kF32) return false;
  return IsByte(in[2].dtype()) || (IsNibble(in[2].dtype()) && Holds<op::Dequantize>(op));
}

// The ops that masks and position biases are made of, in the types that they come in.
bool IsTypedLoop(const Op& op, const std::vector<Facts>& in) {
  const auto is_common = [](DType dtype) {
    return dtype == DType::kBool || IsIndex(dtype) || dtype == DType::kF32;
  };
  if (const auto* select = std::get_if<op::Select>(&op)) return select->broadcasts;
  if (const auto* unary = std::get_if<op::Unary>(&op)) {
    using enum UnaryKind;
    if (unary->kind == kLog) return in[0].dtype() == DType::kF32;
    return unary->kind == kNot ||
           (IsIndex(in[0].dtype()) && (unary->kind == kNeg || unary->kind == kAbs));
  }
  if (const auto* cast = std::get_if<op::Cast>(&op)) {
    if (IsHalf(cast->to)) return in[0].dtype() == DType::kF32;
    return is_common(cast->to) && (is_common(in[0].dtype()) || IsHalf(in[0].dtype()));
  }
  if (const auto* sum = std::get_if<op::CumulativeSum>(&op))
    return !sum->multiplies && in[1].KnownInts() && in[0].shape().elements() != 0 &&
           is_common(in[0].dtype());
  const auto* binary = std::get_if<op::Binary>(&op);
  if (binary == nullptr) return false;
  if (binary->kind == BinaryKind::kPow) return in[0].dtype() == DType::kF32;
  if (IsPredicate(binary->kind)) return is_common(in[0].dtype());
  using enum BinaryKind;
  const BinaryKind kind = binary->kind;
  return IsIndex(in[0].dtype()) &&
         (kind == kAdd || kind == kSub || kind == kMul || kind == kMin || kind == kMax);
}

}  // namespace

bool IsStridedCopy(const Op& op, const std::vector<Facts>& in) {
  const auto is_known = [](const Facts& facts) { return facts.KnownInts().has_value(); };
  if (const auto* split = std::get_if<op::Split>(&op)) return is_known(in[split->sized ? 2 : 0]);
  if (const auto* pad = std::get_if<op::Pad>(&op))
    return pad->mode == PadMode::kConstant && is_known(in[1]);
  if (Holds<op::Concat, op::Transpose>(op)) return is_known(in.back());
  if (Holds<op::Slice, op::StridedSlice>(op))
    return std::all_of(in.begin() + 1, in.end(), is_known);
  return Holds<op::Pack, op::Unpack, op::Tile, op::BroadcastTo, op::Fill, op::DepthToSpace>(op);
}

// Absent side inputs and unread batch-norm operands are empty too, and do not count.
bool ComputesOnEmpty(const Op& op, const std::vector<Facts>& in, const std::vector<Type>& out) {
  const int read =
      Holds<op::BatchNorm, op::BatchNormGrad>(op) ? 1 : LocateEpilogue(op, in.size()).first;
  return out[0].shape.elements() == 0 ||
         std::any_of(in.begin(), in.begin() + read, [](const Facts& facts) {
           return !IsIndex(facts.dtype()) && facts.shape().elements() == 0;
         });
}

std::optional<ReducedExtents> ExtentsOfReduction(const std::vector<Facts>& in) {
  const std::optional<Ints> axes = in[1].KnownInts();
  if (!axes) return std::nullopt;
  const Ints sizes = in[0].shape().sizes();
  const std::vector<bool> reduced = *ResolveAxes(*axes, std::ssize(sizes));
  ReducedExtents extents;
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    if (reduced[axis] && sizes[axis] > 1 && extents.inner > 1) return std::nullopt;
    (reduced[axis]         ? extents.reduced
     : extents.reduced > 1 ? extents.inner
                           : extents.outer) *= sizes[axis];
  }
  return extents;
}

KernelId GeneralCpuKernel(const Op& op, const std::vector<Facts>& in,
                          const std::vector<Type>& out) {
  if (IsStridedCopy(op, in)) return KernelId::kStridedCopy;
  if (Holds<op::Patches>(op)) return KernelId::kPatchCopy;
  if (const auto* gather = std::get_if<op::Gather>(&op);
      gather && gather->batch_dims == 0 && in[2].KnownInts())
    return KernelId::kRowGather;
  if (Holds<op::GatherNd>(op) && IsIndex(in[1].dtype())) return KernelId::kRowGather;
  if (IsTypedLoop(op, in)) return KernelId::kTypedLoop;
  if (ExpertsPlan::Of(op, in)) return KernelId::kExperts;
  if (IntegerPlan::Of(op, in)) return KernelId::kInteger;
  if (ByteAttentionPlan::Of(op, in)) return KernelId::kByteAttention;
  if (NarrowPlan::Of(op, in)) return KernelId::kNarrowWeights;
  if (IsByteLoop(op, in)) return KernelId::kByteLoop;
  if (const auto* chain = std::get_if<op::Composite>(&op);
      chain && chain->kind == CompositeKind::kChain && out[0].shape.elements() != 0 &&
      RunsAsChain(*chain, in))
    return KernelId::kVectorChain;
  if (Holds<op::Quantize, op::Dequantize>(op) || Bf16Product::Of(op, in.size()))
    return KernelId::kReference;
  const DType dtype = out[0].dtype;
  if ((dtype != DType::kF32 && !IsHalf(dtype) && dtype != DType::kQI8) ||
      std::ranges::count(in, DType::kF64, &Facts::dtype) > 0 || ComputesOnEmpty(op, in, out))
    return KernelId::kReference;
  return VisitIfHandled<KernelId>(CpuRows{in}, op).value_or(KernelId::kReference);
}

}  // namespace grapnel
