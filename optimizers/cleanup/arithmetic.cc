#include <algorithm>
#include <cmath>
#include <numeric>

#include "graph/addressing/indexing.h"
#include "graph/editing/pattern.h"
#include "graph/op_traits.h"
#include "optimizers/passes.h"

// Only rules that hold for every input, NaN and infinity included: x * 0 and x - x stay.

namespace grapnel::passes {
namespace {

using match::Add, match::Any, match::AnyOf, match::AnyScalar, match::Div, match::Inner, match::Max,
    match::Min, match::Mul, match::Number, match::OpOf, match::Same, match::Sub, match::Unary;
using enum UnaryKind;

// Each returns what replaces `y`, or null.
using Rule = Value* (*)(Builder & build, Value* y);

// A constant operand may broadcast x to a larger shape, which the simpler form would lose.
bool KeepsShape(const Value* y, const Value* x) { return y->facts.type == x->facts.type; }

// x + 0, x - 0, x * 1, x / 1, -(-x)  ->  x
Value* DropNeutral(Builder&, Value* y) {
  Value *x = nullptr, *sizes = nullptr;
  const bool matches =
      AnyOf(Add(Any(&x), Number(0)), Sub(Any(&x), Number(0)), Mul(Any(&x), Number(1)),
            Div(Any(&x), Number(1)), Unary(kNeg, Unary(kNeg, Any(&x))),
            OpOf<op::BiasAdd>(Any(&x), Number(0)),
            Add(Any(&x), OpOf<op::Fill>(Any(&sizes), Number(0))))(y);
  return matches && KeepsShape(y, x) && !MayHaveEffects(x->node()->op()) ? x : nullptr;
}

// a + -b  ->  a - b;  a - -b  ->  a + b
Value* AbsorbNegation(Builder& build, Value* y) {
  Value *a = nullptr, *b = nullptr;
  if (Add(Any(&a), Inner(Unary(kNeg, Any(&b))))(y)) return build.Binary(BinaryKind::kSub, a, b);
  if (Sub(Any(&a), Inner(Unary(kNeg, Any(&b))))(y)) return build.Binary(BinaryKind::kAdd, a, b);
  return nullptr;
}

// a * broadcast_to(b, shape(a))  ->  a * b, and likewise for +, - and /
Value* DropBroadcast(Builder& build, Value* y) {
  constexpr int kMostAxes = 5;  // TensorFlow's arithmetic broadcasts no more.
  Value *whole = nullptr, *small = nullptr;
  const Tensor* sizes = nullptr;
  const auto spread = OpOf<op::BroadcastTo>(Any(&small), match::AnyConstant(&sizes));
  if (!AnyOf(Add(Any(&whole), spread), Mul(Any(&whole), spread), Sub(Any(&whole), spread),
             Div(Any(&whole), spread))(y) ||
      !y->shape().is_static() || y->shape().rank() > kMostAxes || !KeepsShape(y, whole) ||
      !small->shape().is_static())
    return nullptr;
  // A mean's gradient spreads one over the batch size. As a factor that would fuse only where it is
  // a power of two, and a graph that changes with the batch cannot be priced quickly.
  if (small->shape().elements() == 1) return nullptr;
  return build.Add(y->node()->op(), {whole, small});
}

// max(x, 0), relu(relu(x))  ->  relu(x)
Value* FindRelu(Builder& build, Value* y) {
  Value* x = nullptr;
  const bool matches = IsFloat(y->dtype()) && AnyOf(Max(Any(&x), Number(0)),
                                                    Unary(kRelu, Inner(Unary(kRelu, Any(&x)))))(y);
  return matches && KeepsShape(y, x) ? build.Unary(kRelu, x) : nullptr;
}

// min(relu(x), 6), relu(min(x, 6)), relu6(relu(x)), relu(relu6(x))  ->  relu6(x)
Value* FindRelu6(Builder& build, Value* y) {
  Value* x = nullptr;
  if (!IsFloat(y->dtype())) return nullptr;
  const bool clips = AnyOf(
      Min(Inner(Unary(kRelu, Any(&x))), Number(6)), Unary(kRelu, Inner(Min(Any(&x), Number(6)))),
      Unary(kRelu6, Inner(Unary(kRelu, Any(&x)))), Unary(kRelu, Inner(Unary(kRelu6, Any(&x)))))(y);
  return clips && KeepsShape(y, x) ? build.Unary(kRelu6, x) : nullptr;
}

// max(x, alpha * x), for alpha between 0 and 1  ->  leaky_relu(x)
Value* FindLeakyRelu(Builder& build, Value* y) {
  Value* x = nullptr;
  double alpha = 0;
  const bool matches =
      y->dtype() == DType::kF32 && Max(Any(&x), Inner(Mul(Same(&x), AnyScalar(&alpha))))(y);
  return matches && alpha > 0 && alpha < 1 && KeepsShape(y, x)
             ? build.Unary(kLeakyRelu, x, static_cast<float>(alpha))
             : nullptr;
}

// reshape(reshape(x, a), b)  ->  reshape(x, b), and likewise past a squeeze or an added axis
Value* JoinReshapes(Builder& build, Value* y) {
  const Node* outer = y->node();
  if (!outer->Is<op::Reshape>()) return nullptr;
  const Node* inner = outer->input(0)->node();
  if (!inner->Is<op::Reshape, op::Squeeze, op::ExpandDims>() || inner->pinned()) return nullptr;
  if (inner->inputs().size() > 1 && ConstantOf(inner->input(1)) == nullptr) return nullptr;
  if (outer->As<op::Reshape>()->zero_copies) {
    const std::optional<Ints> sizes = outer->input(1)->facts.KnownInts();
    if (!sizes || std::ranges::count(*sizes, 0) > 0) return nullptr;
  }
  return build.Add("reshape", outer->op(), {inner->input(0), outer->input(1)});
}

// reshape(x, [shape(x)[0], 12, 32])  ->  reshape(x, [0, 12, 32]), where 0 copies a size
Value* FixReshapeSizes(Builder& build, Value* y) {
  const Node* node = y->node();
  if (!node->Is<op::Reshape>() || !node->As<op::Reshape>()->zero_copies) return nullptr;
  const Value *x = node->input(0), *list = node->input(1);
  if (ConstantOf(list) != nullptr || !list->facts.tracked) return nullptr;
  Ints sizes;
  int unexplained = 0;
  for (const Dim size : *list->facts.tracked) {
    const int axis = std::ssize(sizes);
    const bool copies = axis < x->shape().rank() && size == x->shape()[axis];
    sizes.push_back(size.known() ? size.value() : copies ? 0 : -1);
    unexplained += !size.known() && !copies;
  }
  // Beside a size that may be zero, -1 would be ambiguous.
  if (unexplained > 0 && (std::ranges::count(sizes, -1) > 1 || std::ranges::count(sizes, 0) > 0))
    return nullptr;
  return build.Add(
      "reshape", node->op(),
      {node->input(0),
       build.Constant("sizes", Tensor::FromInts(list->dtype(), {std::ssize(sizes)}, sizes))});
}

// equal([batch, -1, 4], [-1, -1, -1])  ->  [false, true, false], since no size is negative.
// TorchScript spells every `expand` with this.
Value* CompareSizes(Builder& build, Value* y) {
  Value* list = nullptr;
  const Tensor* constant = nullptr;
  if (!match::Binary(BinaryKind::kEqual, Any(&list), match::AnyConstant(&constant))(y) ||
      !list->facts.tracked || list->shape() != Shape(constant->dims()))
    return nullptr;
  Ints flags = constant->ToInts();
  for (size_t i = 0; i < flags.size(); ++i) {
    const Dim size = (*list->facts.tracked)[i];
    if (!size.known() && (size.anonymous() || flags[i] >= 0)) return nullptr;
    flags[i] = size == flags[i] ? 1 : 0;
  }
  return build.Constant("flags", Tensor::FromInts(DType::kBool, constant->dims(), flags));
}

// pow(x, 2)  ->  square(x)
Value* FindSquare(Builder& build, Value* y) {
  Value* x = nullptr;
  return match::Binary(BinaryKind::kPow, Any(&x), Number(2))(y) && KeepsShape(y, x)
             ? build.Unary(kSquare, x)
             : nullptr;
}

// transpose(transpose(x, a), b)  ->  transpose(x, a[b])
Value* JoinTransposes(Builder& build, Value* y) {
  Value* x = nullptr;
  const Tensor *a = nullptr, *b = nullptr;
  const auto inner = OpOf<op::Transpose>(Any(&x), match::AnyConstant(&a));
  if (!OpOf<op::Transpose>(inner, match::AnyConstant(&b))(y) || MayHaveEffects(x->node()->op()))
    return nullptr;
  const Ints first = a->ToInts();
  Ints both = b->ToInts();
  for (int64_t& axis : both)
    axis = *ResolveAxis(first[*ResolveAxis(axis, first.size())], first.size());
  return build.Transpose(x, both);
}

// reshape(flip(reshape(x, a)), b)  ->  flip(reshape(x, c)), where flip swaps the last two axes, and
// the outer reshape only regroups those before them. PyTorch's dynamo exporter transposes keys so.
Value* HoistReshapeOverFlip(Builder& build, Value* y) {
  Value* x = nullptr;
  const Tensor* permutation = nullptr;
  const auto flip =
      OpOf<op::Transpose>(Inner(OpOf<op::Reshape>(Any(&x))), match::AnyConstant(&permutation));
  if (!OpOf<op::Reshape>(Inner(flip))(y) || !y->shape().is_static() || y->shape().elements() == 0)
    return nullptr;
  const auto swap_last_two = [](Ints list) {
    std::swap(list.end()[-2], list.back());
    return list;
  };
  const auto flip_of_rank = [&](int rank) {
    Ints axes(rank);
    std::iota(axes.begin(), axes.end(), 0);
    return swap_last_two(axes);
  };
  const Shape &flipped = y->node()->input(0)->shape(), &result = y->shape();
  if (flipped.rank() < 2 || result.rank() < 2 ||
      permutation->ToInts() != flip_of_rank(flipped.rank()) ||
      !std::equal(result.dims().end() - 2, result.dims().end(), flipped.dims().end() - 2))
    return nullptr;
  return build.Transpose(build.Reshape(x, swap_last_two(result.sizes())),
                         flip_of_rank(result.rank()));
}

// matmul(x, transpose(w))  ->  matmul{transpose_b}(x, w). Folding leaves such a transpose where it
// would copy a large matrix that others read, as when a language model's embedding is tied, and
// where weights are fed, as in training.
Value* AbsorbTransposedWeights(Builder& build, Value* y) {
  const auto* given = y->node()->As<op::MatMul>();
  Value* weights = nullptr;
  const Tensor* permutation = nullptr;
  if (given == nullptr ||
      !OpOf<op::Transpose>(Any(&weights), match::AnyConstant(&permutation))(y->node()->input(1)) ||
      !weights->node()->Is<op::Constant, op::Input>() || permutation->ToInts() != Ints{1, 0})
    return nullptr;
  op::MatMul product = *given;
  product.transpose_b = !product.transpose_b;
  std::vector<Value*> operands = y->node()->inputs();
  operands[1] = weights;
  return build.Add("matmul", product, operands);
}

}  // namespace

absl::Status SimplifyArithmetic(Rewriter& rewriter) {
  return rewriter.ForEachNode([&](Node* node) {
    if (node->pinned() ||
        !node->Is<op::Unary, op::Binary, op::BiasAdd, op::Reshape, op::Transpose, op::MatMul>())
      return absl::OkStatus();
    Builder build(rewriter.graph(), *node);
    for (Rule rule : {DropNeutral, AbsorbNegation, DropBroadcast, FindRelu, FindRelu6,
                      FindLeakyRelu, FixReshapeSizes, CompareSizes, JoinReshapes, JoinTransposes,
                      HoistReshapeOverFlip, FindSquare, AbsorbTransposedWeights}) {
      // A standard file would only spell these out again.
      if ((rule == FindSquare || rule == AbsorbTransposedWeights) && rewriter.writes_standard())
        continue;
      if (rule == CompareSizes && rewriter.FollowsOpaque(node)) continue;
      if (rule == FindRelu6 && rewriter.writes_standard() &&
          !rewriter.dialect().has_relu6_in_doubles && node->output()->dtype() == DType::kF64)
        continue;
      if (Value* simpler = rule(build, node->output()))
        return rewriter.Replace(node, build, simpler);
    }
    return build.status();
  });
}

}  // namespace grapnel::passes
