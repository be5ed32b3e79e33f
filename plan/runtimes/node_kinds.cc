#include "plan/runtimes/node_kinds.h"

#include <algorithm>

#include "graph/op_traits.h"
#include "graph/standard_bodies.h"
#include "plan/attention.h"
#include "plan/execution_plan.h"
#include "plan/op_geometry.h"

namespace grapnel {
namespace {

CardKernel KindOfConvolution(const Node& node) {
  const Geometry geometry = GeometryOf(node.op(), OperandFacts(node), node.output_types());
  if (geometry.groups > 1) {
    return std::min(geometry.in_channels, geometry.out_channels) == geometry.groups
               ? CardKernel::kDepthwise
               : CardKernel::kGroupedConv;
  }
  return geometry.taps() == 1 ? CardKernel::kPointwiseConv : CardKernel::kConv;
}

CardKernel KindOfComposite(const op::Composite& composite) {
  if (NormBody::Of(composite)) return CardKernel::kNorm;
  return composite.kind == CompositeKind::kAttention ? CardKernel::kAttention
                                                     : CardKernel::kElementwise;
}

// Its first row ends otherwise than it starts, and its last row does not.
bool IsTriangle(const Tensor& mask) {
  const Ints& dims = mask.dims();
  if (dims.size() < 2 || dims.back() < 2 || dims.end()[-2] < 2 || mask.elements() == 0)
    return false;
  const int64_t width = SizeOf(mask.dtype()), columns = dims.back(), last_row = dims.end()[-2] - 1;
  const auto at = [&](int64_t row, int64_t column) {
    return mask.bytes().view.substr((row * columns + column) * width, width);
  };
  return at(0, 0) != at(0, columns - 1) && at(0, 0) == at(last_row, 0) &&
         at(0, 0) == at(last_row, columns - 1) &&
         at(0, columns - 1) == at(last_row - 1, columns - 1);
}

// A column of positions against a row of them.
bool ComparesPositions(const Node& node) {
  using enum BinaryKind;
  const auto* binary = node.As<op::Binary>();
  if (binary == nullptr || (binary->kind != kLess && binary->kind != kLessEqual &&
                            binary->kind != kGreater && binary->kind != kGreaterEqual))
    return false;
  return std::ranges::all_of(node.inputs(), [&](const Value* operand) {
    return IsInteger(operand->dtype()) && operand->shape().elements() != 1 &&
           operand->shape() != node.output()->shape();
  });
}

}  // namespace

bool IsPlannable(const Node& node) {
  const auto is_sized = [](const Value* value) {
    return value->facts.type.is_static() && value->shape().Validate().ok();
  };
  for (int i = 0; i < node.output_count(); ++i) {
    if (!is_sized(node.output(i))) return false;
  }
  return node.verbatim() == nullptr && !node.Is<op::Recurrent, op::List>() &&
         node.output_count() > 0 && std::ranges::all_of(node.inputs(), is_sized);
}

bool IsInnerPart(const Value& value) {
  return value.aliases.empty() && value.node()->name().find('/') != std::string::npos;
}

bool ChangesOnlyStrides(const Node& node) {
  return IsView(node.op()) ||
         node.Is<op::Transpose, op::Slice, op::StridedSlice, op::Split, op::Unpack,
                 op::BroadcastTo>() ||
         (node.Is<op::Gather>() && node.input(1)->shape().rank() == 0);
}

const Value* ViewedBy(const Node& node, int output) {
  const auto* split = node.As<op::Split>();
  return node.input(IsView(node.op()) ? output : int{split != nullptr && !split->sized});
}

std::vector<Use> ReadersThroughViews(const Value& value) {
  std::vector<Use> readers;
  for (std::vector<const Value*> pending = {&value}; !pending.empty();) {
    const Value* viewed = pending.back();
    pending.pop_back();
    for (const Use& use : viewed->uses()) {
      if (ReadsOnlyShapes(use.node->op())) continue;
      if (!ChangesOnlyStrides(*use.node)) {
        readers.push_back(use);
        continue;
      }
      for (int i = 0; i < use.node->output_count(); ++i) {
        if (ViewedBy(*use.node, i) == viewed) pending.push_back(use.node->output(i));
      }
    }
  }
  return readers;
}

CardKernel KernelKindOf(const Node& node) {
  if (node.Is<op::Conv, op::ConvBackpropInput, op::ConvBackpropFilter>())
    return KindOfConvolution(node);
  if (node.Is<op::MatMul>())
    return node.input(1)->shape().rank() > 2 ? CardKernel::kBatchedMatMul : CardKernel::kMatMul;
  if (const auto* composite = node.As<op::Composite>()) return KindOfComposite(*composite);
  if (const auto* norm = node.As<op::BatchNorm>())
    return norm->training ? CardKernel::kNorm : CardKernel::kElementwise;
  if (node.Is<op::BatchNormGrad, op::NormGrad, op::Lrn>()) return CardKernel::kNorm;
  if (node.Is<op::AttentionGrad>()) return CardKernel::kAttention;
  if (node.Is<op::Softmax, op::CrossEntropy>()) return CardKernel::kSoftmax;
  if (node.Is<op::Unary, op::Binary, op::AddN, op::BiasAdd, op::Affine, op::Select, op::Cast,
              op::FillLike, op::Fill, op::Range, op::Random, op::Update, op::Quantize,
              op::Dequantize>())
    return CardKernel::kElementwise;
  if (node.Is<op::Reduce, op::ArgReduce, op::BiasGrad, op::TopK, op::CumulativeSum>())
    return CardKernel::kReduction;
  const auto* resize = node.As<op::Resize>();
  const auto* interpolate = node.As<op::Interpolate>();
  // Resizing to the nearest pixel only copies.
  return WindowOf(node.op()) != nullptr || (resize != nullptr && resize->bilinear) ||
                 (interpolate != nullptr && interpolate->sampling != Sampling::kNearest)
             ? CardKernel::kWindow
             : CardKernel::kCopy;
}

bool IsLibraryProduct(CardKernel kernel) {
  using enum CardKernel;
  return kernel == kConv || kernel == kPointwiseConv || kernel == kGroupedConv ||
         kernel == kDepthwise || kernel == kMatMul || kernel == kBatchedMatMul ||
         kernel == kAttention;
}

// The list in the documentation of torch.amp, in our ops.
bool AutocastWidens(const Node& node) {
  using enum UnaryKind;
  if (const auto* unary = node.As<op::Unary>()) {
    return unary->kind == kExp || unary->kind == kLog || unary->kind == kRsqrt ||
           unary->kind == kReciprocal || unary->kind == kSoftplus || unary->kind == kSquare;
  }
  if (const auto* binary = node.As<op::Binary>()) return binary->kind == BinaryKind::kPow;
  if (const auto* reduce = node.As<op::Reduce>())
    return reduce->kind == ReduceKind::kSum || reduce->kind == ReduceKind::kProd;
  if (const auto* composite = node.As<op::Composite>()) return NormBody::Of(*composite).has_value();
  return node.Is<op::Softmax, op::CrossEntropy, op::CumulativeSum>();
}

bool HasCausalMask(const Node& node) {
  constexpr size_t kMostSearched = 48;
  std::vector<const Value*> masks(node.inputs().begin() + AttentionBody::kFirstOptional,
                                  node.inputs().end());
  for (size_t i = 0; i < std::min(masks.size(), kMostSearched); ++i) {
    const Node& producer = *masks[i]->node();
    const auto* constant = producer.As<op::Constant>();
    if (constant != nullptr ? IsTriangle(constant->value) : ComparesPositions(producer))
      return true;
    masks.insert(masks.end(), producer.inputs().begin(), producer.inputs().end());
  }
  return false;
}

}  // namespace grapnel
