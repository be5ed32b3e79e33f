#include "optimizers/quantization/conversions.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <span>

#include "base/status.h"
#include "graph/addressing/indexing.h"
#include "graph/editing/pattern.h"
#include "graph/op_traits.h"
#include "kernels/reference/reference.h"
#include "optimizers/passes.h"

// Files put a dequantize before each op and a quantize after it. Ops that only move or pick
// elements can do so on the integers, and then the conversions meet and cancel. No result changes.
//
//   quantize(max_pool(dequantize(q)))  ->  quantize(dequantize(max_pool(q)))  ->  max_pool(q)

namespace grapnel::passes {
namespace {

// A positive scale keeps the order of the numbers, and a normal one loses none of them.
bool IsFaithfulConversion(const Node& node) {
  const double scale =
      IsPerTensorConversion(node) ? node.input(1)->facts.KnownScalar().value_or(0) : 0;
  return !node.pinned() && scale > 1e-30 && scale < 1e30 && IsByte(node.input(2)->dtype());
}

bool IsMaxPool(const Node& node) { return node.Is<op::Pool>() && !node.As<op::Pool>()->average; }

bool HaveOneCode(const Node& a, const Node& b) {
  return std::ranges::all_of(std::array{1, 2}, [&](int i) {
    return a.input(i)->dtype() == b.input(i)->dtype() && a.input(i)->facts.KnownScalar() &&
           a.input(i)->facts.KnownScalar() == b.input(i)->facts.KnownScalar();
  });
}

// quantize(dequantize(q))  ->  q
bool CancelConversions(Rewriter& rewriter, Node* node) {
  const Node& before = *node->input(0)->node();
  if (!before.Is<op::Dequantize>() || !IsFaithfulConversion(before) || !HaveOneCode(*node, before))
    return false;
  rewriter.Replace(node, before.input(0));
  return true;
}

// quantize(concat(a, b))  ->  concat(quantize(a), quantize(b))
absl::Status HoistQuantize(Rewriter& rewriter, Node* node) {
  const Node& before = *node->input(0)->node();
  if (!IsAbsorbable(node->input(0)) || !(before.Is<op::Concat>() || IsMaxPool(before)))
    return absl::OkStatus();
  Builder build(rewriter.graph(), *node);
  std::vector<Value*> inputs = before.inputs();
  for (Value*& input : inputs) {
    if (IsFloat(input->dtype()))
      input = build.Add(node->op(), {input, node->input(1), node->input(2)});
  }
  return rewriter.Replace(node, build, build.Add(before.op(), inputs));
}

// reshape(dequantize(q))  ->  dequantize(reshape(q))
absl::Status SinkDequantize(Rewriter& rewriter, Node* node) {
  const Node& before = *node->input(0)->node();
  op::Dequantize dequantize = *before.As<op::Dequantize>();
  Builder build(rewriter.graph(), *node);
  std::vector<Value*> parameters = before.inputs();
  if (!IsPerTensorConversion(before)) {
    // A filter's scales follow their axis.
    std::optional<Ints> order =
        node->Is<op::Transpose>() ? node->input(1)->facts.KnownInts() : std::nullopt;
    if (!order || before.pinned() || !before.input(1)->shape().is_static() ||
        !before.input(2)->shape().is_static())
      return absl::OkStatus();
    const int rank = static_cast<int>(order->size());
    for (int64_t& axis : *order) axis = *ResolveAxis(axis, rank);
    dequantize.granularity.axis =
        InversePermutation(*order)[*ResolveAxis(dequantize.granularity.axis, rank)];
    for (const int i : {1, 2}) {
      if (dequantize.granularity.block > 0 && parameters[i]->shape().rank() == rank)
        parameters[i] = build.Transpose(parameters[i], *order);
    }
  } else if (before.pinned() || (IsMaxPool(*node) && !IsFaithfulConversion(before))) {
    return absl::OkStatus();
  }
  std::vector<Value*> inputs = node->inputs();
  inputs[0] = parameters[0];
  parameters[0] = build.Add(node->op(), inputs);
  return rewriter.Replace(node, build, build.Add(dequantize, parameters));
}

// split(dequantize(q))  ->  dequantize(each part of split(q))
absl::Status SinkDequantizePastCut(Rewriter& rewriter, Node* cut, int data) {
  const Node& before = *cut->input(data)->node();
  if (!IsPerTensorConversion(before) || !before.Is<op::Dequantize>() || before.pinned())
    return absl::OkStatus();
  Builder build(rewriter.graph(), *cut);
  std::vector<Value*> inputs = cut->inputs(), parts(cut->output_count());
  inputs[data] = before.input(0);
  const Node* moved = build.AddNode("bytes", cut->op(), inputs);
  RETURN_IF_ERROR(build.status());
  for (size_t i = 0; i < parts.size(); ++i) {
    if (!cut->output(i)->uses().empty())
      parts[i] = build.Add(before.op(), {moved->output(i), before.input(1), before.input(2)});
  }
  RETURN_IF_ERROR(build.status());
  rewriter.Replace(cut, parts);
  return absl::OkStatus();
}

// concat(dequantize(a), dequantize(b))  ->  dequantize(concat(a, b))
// NNCF gives the parts one scale and one zero point, and does not quantize the whole again.
absl::Status SinkDequantizePastConcat(Rewriter& rewriter, Node* concat) {
  const Node& first = *concat->input(0)->node();
  std::vector<Value*> inputs = concat->inputs();
  for (Value*& part : std::span(inputs).first(inputs.size() - 1)) {
    const Node& before = *part->node();
    if (!before.Is<op::Dequantize>() || !IsFaithfulConversion(before) ||
        !HaveOneCode(first, before))
      return absl::OkStatus();
    part = before.input(0);
  }
  Builder build(rewriter.graph(), *concat);
  Value* bytes = build.Add("bytes", concat->op(), inputs);
  return rewriter.Replace(concat, build,
                          build.Add(first.op(), {bytes, first.input(1), first.input(2)}));
}

// Whether it is integers less their zero point, in doubles.
bool IsExactDifference(const Value* value) {
  const Node& node = *value->node();
  return node.Is<op::Dequantize>() && value->dtype() == DType::kF64 &&
         node.input(1)->facts.KnownScalar() == 1;
}

}  // namespace

absl::Status MoveConversions(Rewriter& rewriter) {
  if (rewriter.writes_standard()) return absl::OkStatus();
  return rewriter.ForEachNode([&](Node* node) {
    if (node->pinned() || node->conditional() || node->inputs().empty()) return absl::OkStatus();
    if (node->Is<op::Quantize>() && IsFaithfulConversion(*node))
      return CancelConversions(rewriter, node) ? absl::OkStatus() : HoistQuantize(rewriter, node);
    if (node->Is<op::Concat>()) return SinkDequantizePastConcat(rewriter, node);
    if (node->Is<op::Split, op::Unpack>())
      return SinkDequantizePastCut(rewriter, node,
                                   node->Is<op::Split>() && !node->As<op::Split>()->sized);
    const bool moves =
        IsMaxPool(*node) || node->Is<op::Transpose, op::Reshape, op::Squeeze, op::ExpandDims,
                                     op::Slice, op::StridedSlice, op::Gather>();
    return moves && node->input(0)->node()->Is<op::Dequantize>() ? SinkDequantize(rewriter, node)
                                                                 : absl::OkStatus();
  });
}

// A product of integers is read as one in doubles, which is exact. Where its sums only go on as
// floats, it is an ordinary quantized product, whose kernel gives those same floats.
//
//   cast(cast(matmul(dequantize(a), dequantize(b)), i32), f32)  ->  matmul(...), in f32
absl::Status NarrowIntegerSums(Rewriter& rewriter) {
  if (rewriter.writes_standard()) return absl::OkStatus();
  return rewriter.ForEachNode([&](Node* node) {
    Value* sums = nullptr;
    if (!node->Is<op::Cast>() || node->output()->dtype() != DType::kF32 ||
        node->input(0)->dtype() != DType::kI32 ||
        !match::OpOf<op::Cast>(
            match::Inner(match::OpOf<op::Cast>(match::Inner(match::Any(&sums)))))(node->output()))
      return absl::OkStatus();
    const Node& product = *sums->node();
    if (!product.Is<op::Conv, op::MatMul>() ||
        !std::ranges::all_of(product.inputs(), IsExactDifference))
      return absl::OkStatus();
    Builder build(rewriter.graph(), *node);
    std::vector<Value*> factors;
    for (const Value* factor : product.inputs()) {
      const Node& given = *factor->node();
      factors.push_back(build.Add(
          given.op(),
          {given.input(0), build.Constant("one", Tensor::Scalar(DType::kF32, 1)), given.input(2)}));
    }
    return rewriter.Replace(node, build, build.Add(product.op(), factors));
  });
}

// Constants that no quantized product took are widened once, and not on every run.
absl::Status DequantizeConstants(Rewriter& rewriter) {
  if (rewriter.writes_standard()) return absl::OkStatus();
  const auto may_take_it = [&](const Use& use) {
    return rewriter.awaits_sizes && ((use.operand == 1 && use.node->Is<op::Conv, op::MatMul>()) ||
                                     use.node->Is<op::Experts>());
  };
  return rewriter.ForEachNode([&](Node* node) -> absl::Status {
    if (!(node->Is<op::Dequantize>() || WidensWeights(*node)) || node->pinned() ||
        !std::ranges::all_of(node->inputs(), ConstantOf) ||
        std::ranges::any_of(node->output()->uses(), may_take_it))
      return absl::OkStatus();
    std::vector<Tensor> tensors;
    for (const Value* value : node->inputs()) tensors.push_back(*ConstantOf(value));
    if (tensors[0].stripped()) {
      ASSIGN_OR_RETURN(tensors[0], Tensor::Stripped(node->output()->dtype(), tensors[0].dims()));
    } else {
      ASSIGN_OR_RETURN(tensors, reference::Evaluate(node->op(), tensors));
    }
    Builder build(rewriter.graph(), *node);
    return rewriter.Replace(node, build, build.Constant("widened", tensors[0]));
  });
}

}  // namespace grapnel::passes
