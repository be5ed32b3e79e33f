#include "plan/runtimes/node_kinds.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <ranges>

#include "graph/op_traits.h"
#include "graph/standard_bodies.h"
#include "graph/step.h"
#include "plan/execution_plan.h"
#include "plan/ops/attention.h"
#include "plan/ops/op_geometry.h"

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

std::string_view MaskAt(const Tensor& mask, int64_t row, int64_t column) {
  const int64_t width = SizeOf(mask.dtype());
  return mask.bytes().view.substr((row * mask.dims().back() + column) * width, width);
}

// Whether a stored mask is causal: the first query sees the first key, and only the last query sees
// the last key.
bool IsTriangle(const Tensor& mask) {
  const Ints& dims = mask.dims();
  if (dims.size() < 2 || dims.back() < 2 || dims.end()[-2] < 2 || mask.elements() == 0 ||
      mask.stripped())
    return false;
  const int64_t last_row = dims.end()[-2] - 1, last_column = dims.back() - 1;
  const std::string_view seen = MaskAt(mask, 0, 0), hidden = MaskAt(mask, 0, last_column);
  return seen != hidden && seen == MaskAt(mask, last_row, last_column) &&
         hidden == MaskAt(mask, last_row - 1, last_column);
}

// The keys that the last query sees, or 0 if it sees them all.
int64_t WindowOfTriangle(const Tensor& mask) {
  const int64_t last_row = mask.dims().end()[-2] - 1, columns = mask.dims().back();
  const auto is_hidden = [&](int64_t column) {
    return MaskAt(mask, last_row, column) != MaskAt(mask, 0, 0);
  };
  const int64_t hidden =
      *std::ranges::partition_point(std::views::iota(int64_t{0}, columns), is_hidden);
  return hidden > 0 ? columns - hidden : 0;
}

// The same for a single query's mask: flags of what it sees, or what is added to its scores. The
// hidden keys come first, unlike the unused end of a cache.
int64_t WindowOfRow(const Tensor& mask) {
  const Ints& dims = mask.dims();
  const bool has_flags = mask.dtype() == DType::kBool;
  if ((!has_flags && mask.dtype() != DType::kF32) || dims.size() < 2 || dims.end()[-2] != 1 ||
      mask.elements() == 0 || mask.stripped())
    return 0;
  const double most_hidden = has_flags ? 0 : -1e4;
  std::vector<double> row = mask.ToReals();
  row.resize(dims.back());
  const auto seen = std::ranges::find_if(row, [&](double value) { return value > most_hidden; });
  return seen != row.begin() ? row.end() - seen : 0;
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

// The width in `keys > queries - width`, or 0 for another comparison.
int64_t WindowOfComparison(const Node& comparison) {
  const auto* binary = comparison.As<op::Binary>();
  if (binary == nullptr || binary->kind != BinaryKind::kGreater ||
      !IsInteger(comparison.input(0)->dtype()))
    return 0;
  const Node& start = *RootOfViews(comparison.input(1))->node();
  // For a few queries the difference has been folded. The last query is at the last key.
  if (const auto* folded = start.As<op::Constant>()) {
    const Value& keys = *RootOfViews(comparison.input(0));
    if (!keys.node()->Is<op::Range>() || folded->value.stripped() || folded->value.elements() == 0)
      return 0;
    return std::max<int64_t>(
        keys.shape().elements().value() - 1 - std::llround(folded->value.ToReals().back()), 0);
  }
  const auto* difference = start.As<op::Binary>();
  if (difference == nullptr || difference->kind != BinaryKind::kSub) return 0;
  const Ints width = start.input(1)->facts.KnownInts().value_or(Ints());
  return width.size() == 1 ? std::max<int64_t>(width[0], 0) : 0;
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
         (node.Is<op::Gather>() && node.input(1)->shape().rank() == 0) ||
         (node.Is<op::Cast>() &&
          (node.input(0)->dtype() == node.output()->dtype() ||
           (IsHalf(node.input(0)->dtype()) && node.output()->dtype() == DType::kF32 &&
            IsWeight(node.input(0)))));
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

const Value* RootOfViews(const Value* value) {
  while (ChangesOnlyStrides(*value->node())) value = ViewedBy(*value->node(), value->index());
  return value;
}

bool IsWeight(const Value* value) {
  const Node& root = *RootOfViews(value)->node();
  return root.Is<op::Constant>() || (root.Is<op::Input>() && PartOf(root) == Part::kWeight);
}

bool IsCache(const Node& node) {
  return node.Is<op::Concat>() && node.input(0)->node()->Is<op::Input>() &&
         std::ranges::any_of(node.output()->uses(), &Node::Is<op::Output>, &Use::node);
}

bool IsSum(const Node& node) {
  const auto* binary = node.As<op::Binary>();
  return node.Is<op::AddN>() || (binary != nullptr && binary->kind == BinaryKind::kAdd);
}

CardKernel KernelKindOf(const Node& node) {
  if (node.Is<op::Experts, op::ExpertsGrad>()) return CardKernel::kExperts;
  if (node.Is<op::Collective>()) return CardKernel::kCollective;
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
  if (node.Is<op::Reduce, op::ArgReduce, op::BiasGrad, op::TopK, op::CumulativeSum, op::Route>())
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
         kernel == kAttention || kernel == kExperts;
}

// The list in the documentation of torch.amp, in our ops.
bool AutocastWidens(const Node& node) {
  using enum UnaryKind;
  if (const auto* unary = node.As<op::Unary>()) {
    constexpr std::array kWidened = {kExp,   kLog, kRsqrt, kReciprocal, kSoftplus, kSquare, kExpm1,
                                     kLog1p, kTan, kAsin,  kAcos,       kSinh,     kCosh};
    return std::ranges::count(kWidened, unary->kind) > 0;
  }
  if (const auto* binary = node.As<op::Binary>()) return binary->kind == BinaryKind::kPow;
  if (const auto* reduce = node.As<op::Reduce>())
    return reduce->kind == ReduceKind::kSum || reduce->kind == ReduceKind::kProd;
  if (const auto* composite = node.As<op::Composite>()) return NormBody::Of(*composite).has_value();
  return node.Is<op::Softmax, op::CrossEntropy, op::CumulativeSum, op::Resize, op::Interpolate>();
}

MaskShape MaskShape::Of(const Node& attention) {
  constexpr size_t kMostSearched = 48;
  MaskShape shape;
  std::vector<const Value*> masks(
      attention.inputs().begin() + AttentionBody::kFirstOptional,
      attention.inputs().end() - int{attention.Is<op::AttentionGrad>()});
  for (size_t i = 0; i < std::min(masks.size(), kMostSearched); ++i) {
    const Node& producer = *masks[i]->node();
    if (const auto* constant = producer.As<op::Constant>()) {
      const bool is_triangle = IsTriangle(constant->value);
      const int64_t window =
          is_triangle ? WindowOfTriangle(constant->value) : WindowOfRow(constant->value);
      shape = {shape.is_causal || is_triangle, std::max(shape.window, window)};
    } else if (ComparesPositions(producer) || WindowOfComparison(producer) > 0) {
      shape = {shape.is_causal || ComparesPositions(producer),
               std::max(shape.window, WindowOfComparison(producer))};
    } else {
      masks.insert(masks.end(), producer.inputs().begin(), producer.inputs().end());
    }
  }
  return shape;
}

std::vector<bool> MakersOfCausalMasks(const std::vector<Node*>& order, int id_limit) {
  std::vector<bool> makes_masks(id_limit);
  const auto takes_mask = [&](const Use& use) {
    if (makes_masks[use.node->id()]) return true;
    const auto* composite = use.node->As<op::Composite>();
    const bool is_gradient = use.node->Is<op::AttentionGrad>();
    return (is_gradient ||
            (composite != nullptr && composite->kind == CompositeKind::kAttention)) &&
           use.operand >= AttentionBody::kFirstOptional &&
           use.operand < std::ssize(use.node->inputs()) - int{is_gradient} &&
           MaskShape::Of(*use.node).is_causal;
  };
  for (const Node* node : std::views::reverse(order)) {
    makes_masks[node->id()] = node->output_count() == 1 && !node->Is<op::Input>() &&
                              !node->output()->uses().empty() &&
                              std::ranges::all_of(node->output()->uses(), takes_mask);
  }
  return makes_masks;
}

}  // namespace grapnel
