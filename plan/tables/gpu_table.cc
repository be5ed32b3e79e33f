#include <algorithm>

#include "base/overloaded.h"
#include "graph/composite.h"
#include "graph/editing/gradient_steps.h"
#include "graph/op_traits.h"
#include "plan/conversion.h"
#include "plan/execution_plan.h"
#include "plan/ops/op_geometry.h"
#include "plan/ops/quantized_products.h"
#include "plan/tables/kernel_tables.h"

namespace grapnel {
namespace {

// Our GPU kernels index in 32 bits, over a fixed number of axes. Their loops visit padded taps too.
constexpr int kMostGpuAxes = 6;
constexpr int64_t kWidestGpuWindow = 1 << 29, kMostGpuTaps = 1 << 20;

bool IsAmong(auto value, std::initializer_list<decltype(value)> allowed) {
  return std::ranges::count(allowed, value) > 0;
}

// A type that is not listed stays on the CPU, even to be copied, until the kernels are tried on it.
bool IsHeldOnCard(DType dtype) {
  using enum DType;
  return IsAmong(dtype, {kBool, kI8, kI16, kI32, kI64, kU8, kU16, kF16, kF32, kF64, kQI8});
}

// Whether the op has a kernel, for tensors that the checks below let through.
struct GpuRows {
  const std::vector<Facts>& in;

  bool operator()(const op::Pad&) const { return in[1].KnownInts().has_value(); }
  bool operator()(const op::Cast& cast) const {
    using enum DType;
    const bool from_integer = IsAmong(in[0].dtype(), {kBool, kI8, kI16, kI32, kI64, kU8, kQI8});
    if (IsIndex(cast.to)) return from_integer;
    return IsAmong(cast.to, {kF32, kF16, kBool}) &&
           (from_integer || IsAmong(in[0].dtype(), {kF32, kF16}));
  }
  bool operator()(const op::Gather&) const {
    return IsIndex(in[1].dtype()) && in[2].KnownInts() && in[0].shape().elements() != 0;
  }
  bool operator()(const op::GatherElements&) const {
    return IsIndex(in[1].dtype()) && in[0].shape().elements() != 0;
  }
  bool operator()(const op::CumulativeSum& sum) const {
    return !sum.multiplies && IsIndex(in[0].dtype()) && in[1].KnownInts() &&
           in[0].shape().elements() != 0;
  }
  bool operator()(const op::Conv& conv) const { return !conv.moments; }
  bool operator()(const OneOf<op::Quantize, op::Dequantize> auto& conversion) const {
    using enum DType;
    return conversion.granularity.block == 0 && in[1].dtype() == kF32 &&
           IsAmong(in[2].dtype(), {kI8, kU8, kI16, kI32}) && in[0].shape().elements() != 0;
  }
  bool operator()(const op::Reduce&) const { return in[1].KnownInts().has_value(); }
  bool operator()(const op::CrossEntropy& loss) const {
    return loss.sparse || in[0].shape() == in[1].shape();
  }
  bool operator()(
      const OneOf<op::Select, op::Patches, op::Unary, op::Binary, op::FillLike, op::BiasAdd,
                  op::Affine, op::AddN, op::BiasGrad, op::Softmax, op::BatchNorm, op::BatchNormGrad,
                  op::Pool, op::PoolGrad, op::Dilation, op::DilationGrad, op::MatMul, op::Update,
                  op::ConvBackpropInput, op::ConvBackpropFilter> auto&) const {
    return true;
  }
};

bool WindowIsTooLarge(const Op& op, const std::vector<Facts>& in, const std::vector<Type>& out) {
  if (WindowOf(op) == nullptr) return false;
  if (const auto converted = ConversionOf(op, in, out, /*widens=*/false))
    return WindowIsTooLarge(converted->op, converted->in, converted->out);
  const auto [z, y, x] = GeometryOf(op, in, out).axes;
  const auto span = [](const Geometry::Axis& axis) {
    return axis.before + axis.input + axis.after + axis.stride + axis.size * axis.dilation;
  };
  return std::max({span(z), span(y), span(x)}) > kWidestGpuWindow ||
         Product({z.size, y.size, x.size}) > kMostGpuTaps;
}

// An upper bound on the axes that its kernel must walk. Neighbours that lie alike count as one.
int AxesToWalk(const Op& op, const std::vector<Facts>& in, const std::vector<Type>& out) {
  const auto long_axes = [](const Shape& shape) {
    return shape.rank() - static_cast<int>(std::ranges::count(shape.dims(), Dim(1)));
  };
  const Shape& shape = out[0].shape;
  if (Holds<op::Pad>(op)) return shape.rank();
  if (Holds<op::Tile>(op)) {
    int repeated = 0;
    for (int axis = 0; axis < shape.rank(); ++axis) repeated += shape[axis] != in[0].shape()[axis];
    return long_axes(in[0].shape()) + repeated;
  }
  if (Holds<op::Gather>(op)) return 4;
  if (Holds<op::Unary, op::Cast, op::FillLike, op::AddN, op::Softmax, op::Reduce, op::Update,
            op::Quantize, op::Dequantize>(op))
    return 1;
  int axes = long_axes(shape);
  for (const Facts& operand : in) axes = std::max(axes, long_axes(operand.shape()));
  return axes;
}

// Arithmetic is in float, so it takes reals and bools, and integers only as labels and sizes. The
// functions that positions and masks are made with have a kernel on integers.
bool HasComputableTypes(const Op& op, const std::vector<Facts>& in, const std::vector<Type>& out) {
  if (const auto* binary = std::get_if<op::Binary>(&op); binary && IsIndex(in[0].dtype())) {
    using enum BinaryKind;
    return IsAmong(binary->kind, {kAdd, kSub, kMul, kDiv, kFloorDiv, kFloorMod, kMax, kMin, kEqual,
                                  kNotEqual, kLess, kLessEqual, kGreater, kGreaterEqual});
  }
  const auto is_computable = [](DType dtype) {
    return dtype == DType::kF32 || dtype == DType::kF16 || dtype == DType::kBool ||
           dtype == DType::kQI8;
  };
  return is_computable(out[0].dtype) && std::ranges::all_of(in, [&](const Facts& operand) {
           return is_computable(operand.dtype()) ||
                  (IsIndex(operand.dtype()) && !Holds<op::Binary>(op));
         });
}

// cuBLASLt takes bytes in a matmul whose depth and columns are multiples of 4. Weights with a zero
// point would need the sum of each row of the other factor too.
bool IsByteMatMul(const op::Composite& composite, const std::vector<Facts>& in) {
  const std::optional<IntegerPlan> plan = IntegerPlan::Of(composite, in);
  if (!plan || plan->x.zero < 0 || plan->w.zero < 0) return false;
  const Facts& weights = in[plan->w.values];
  const Tensor& zeros = *in[plan->w.zero].constant;
  return weights.shape().rank() == 2 && weights.dtype() == DType::kI8 && plan->depth() % 4 == 0 &&
         plan->columns() % 4 == 0 && zeros.FirstReal() == 0 &&
         (zeros.stripped() || zeros.IsUniform());
}

std::optional<std::string_view> GradientRefusal(const Op& op, const std::vector<Facts>& in) {
  const absl::StatusOr<GradientSteps> spelled = GradientSteps::Of(op, in);
  if (!spelled.ok() || in[0].dtype() != DType::kF32 || in[0].shape().elements() == 0)
    return "this op";
  for (const Node* node : spelled->steps) {
    if (node->output_count() != 1 || !node->output()->facts.type.is_static()) return "this op";
    if (IsView(node->op())) continue;
    if (const auto refusal = GpuRefusal(node->op(), OperandFacts(*node), node->output_types()))
      return refusal;
  }
  return std::nullopt;
}

// A composite can always go step by step, which is also the oracle for its own kernel.
std::optional<std::string_view> CompositeRefusal(const op::Composite& composite,
                                                 const std::vector<Facts>& in) {
  using enum CompositeKind;
  const absl::StatusOr<std::vector<Facts>> values = InferComposite(composite, Operands(in));
  const bool is_integer = composite.kind == kIntegerProduct && IsByteMatMul(composite, in);
  if (!(is_integer || IsAmong(composite.kind, {kChain, kLayerNorm, kRmsNorm, kAttention})) ||
      !values.ok())
    return "this op";
  std::vector<bool> is_read(values->size());
  size_t result = in.size();
  for (const CompositeStep& step : *composite.steps) {
    const Type& type = (*values)[result++].type;
    if (!(Holds<op::Unary, op::Binary, op::Reduce, op::Transpose, op::MatMul, op::Select,
                op::Softmax>(step.op) ||
          (is_integer && Holds<op::Quantize, op::Dequantize>(step.op))) ||
        !type.is_static())
      return "this op";
    if (const auto refusal = GpuRefusal(step.op, OperandsOf(step, *values), {type})) return refusal;
    for (const int64_t position : step.operands) is_read[position] = true;
  }
  // A chain broadcasts every operand to its result, which one that it ignores may not fit.
  if (std::ranges::count(is_read, false) > 1) return "this op";
  return std::nullopt;
}

}  // namespace

std::optional<std::string_view> GpuRefusal(const Op& op, const std::vector<Facts>& in,
                                           const std::vector<Type>& out) {
  if (!std::ranges::all_of(in, IsHeldOnCard, &Facts::dtype) ||
      !std::ranges::all_of(out, IsHeldOnCard, &Type::dtype))
    return "this element type";
  if (const auto* composite = std::get_if<op::Composite>(&op))
    return CompositeRefusal(*composite, in);
  if (Holds<op::NormGrad, op::AttentionGrad>(op)) return GradientRefusal(op, in);
  const bool copies = IsStridedCopy(op, in);
  if (!copies && !VisitIfHandled<bool>(GpuRows{in}, op).value_or(false)) return "this op";
  const auto is_huge = [](const Type& type) { return type.shape.elements().value() > INT32_MAX; };
  if (std::ranges::any_of(in, is_huge, &Facts::type) || std::ranges::any_of(out, is_huge))
    return "a tensor of 2^31 elements";
  if (AxesToWalk(op, in, out) > kMostGpuAxes) return "this many axes";
  if (WindowIsTooLarge(op, in, out)) return "a window this large";
  if (copies || Holds<op::Pad, op::Patches, op::Cast, op::Select, op::Gather, op::GatherElements,
                      op::CumulativeSum, op::Quantize, op::Dequantize>(op))
    return std::nullopt;
  if (!HasComputableTypes(op, in, out)) return "this element type";
  if (ComputesOnEmpty(op, in, out)) return "empty tensors";
  const EpilogueOperands at = LocateEpilogue(op, in.size());
  if (at.side >= 0 && in[at.side].shape() != out[0].shape &&
      (at.side_scale < 0 || in[at.side_scale].KnownScalar() != 0))
    return "a side input that may not fit";
  return std::nullopt;
}

KernelId GpuKernel(const Op& op) {
  if (Holds<op::Conv, op::ConvBackpropInput, op::ConvBackpropFilter>(op)) return KernelId::kCudnn;
  if (const auto* composite = std::get_if<op::Composite>(&op)) {
    if (composite->kind == CompositeKind::kAttention) return KernelId::kAttention;
    if (composite->kind == CompositeKind::kIntegerProduct) return KernelId::kCublas;
    return composite->kind == CompositeKind::kChain ? KernelId::kVectorChain : KernelId::kRowNorm;
  }
  if (Holds<op::AttentionGrad>(op)) return KernelId::kAttentionGradient;
  return Holds<op::MatMul>(op) ? KernelId::kCublas : KernelId::kGpuLoop;
}

}  // namespace grapnel
