#include "plan/ops/attention.h"

#include <algorithm>

#include "graph/composite.h"

namespace grapnel {

bool AttentionPlan::FindHeads() {
  const int rank = static_cast<int>(result.dims.size());
  // Keys and values may be shared by heads, and the kernel's rows must be contiguous.
  for (StridedView* view : {&k, &v}) {
    for (int axis = 0; std::ssize(view->dims) == rank && axis < rank - 2; ++axis) {
      if (view->dims[axis] == 1) view->dims[axis] = result.dims[axis], view->strides[axis] = 0;
    }
  }
  const auto has_the_heads = [&](const StridedView& view) {
    return std::ssize(view.dims) == rank &&
           std::equal(view.dims.begin(), view.dims.end() - 2, result.dims.begin());
  };
  if (!has_the_heads(q) || !has_the_heads(k) || !has_the_heads(v) ||
      q.dims[rank - 2] != result.dims[rank - 2] || k.dims.back() != v.dims[rank - 2] ||
      q.strides.back() != 1 || result.strides.back() != 1)
    return false;
  heads = Product(q.dims, 0, rank - 2);
  for (int axis = rank - 3; axis >= 0 && k.strides[axis] == 0 && v.strides[axis] == 0; --axis)
    group_size *= q.dims[axis];
  queries = q.dims[rank - 2];
  depth = q.dims.back();
  keys = k.dims.back();
  value_depth = v.dims.back();
  return true;
}

std::optional<AttentionPlan> AttentionPlan::Of(const op::Composite& composite,
                                               const std::vector<Facts>& in) {
  using enum AttentionBody::Operand;
  const std::optional<AttentionBody> body = AttentionBody::Of(composite);
  if (!body || std::ssize(in) != body->operand_count()) return std::nullopt;
  // Sizes that were assumed may not fit each other.
  const absl::StatusOr<std::vector<Facts>> values = InferComposite(composite, Operands(in));
  const int rank = in[kQ].shape().rank();
  if (!values.ok() || !values->back().type.is_static() || values->back().shape().rank() != rank)
    return std::nullopt;
  const auto axes = [&](int operand) {
    Ints permutation = *in[operand].KnownInts();
    for (int64_t& axis : permutation) axis = *ResolveAxis(axis, std::ssize(permutation));
    return permutation;
  };
  const auto transposed = [&](int operand, int axes_operand) {
    return StridedView::Dense(in[operand].shape().sizes()).Permuted(axes(axes_operand));
  };
  AttentionPlan plan{*body, transposed(kQ, kQAxes), transposed(kK, kKAxes), transposed(kV, kVAxes),
                     StridedView::Dense(values->back().shape().sizes())
                         .Permuted(InversePermutation(axes(kResultAxes)))};

  if (body->slices_values) {
    // The kernel takes the start of each row, by reading less of it.
    const std::optional<Ints> sizes = in[body->slice_operand() + 1].KnownInts();
    if (in[body->slice_operand()].KnownInts() != Ints(rank) || !sizes ||
        std::count(sizes->begin(), sizes->end() - 1, -1) != rank - 1)
      return std::nullopt;
    plan.v.dims.back() = plan.result.dims.back();
  }

  if (!plan.FindHeads()) return std::nullopt;
  const DType cache = body->widens_cache ? DType::kF16 : in[kQ].dtype();
  if (in[kK].dtype() != cache || in[kV].dtype() != cache ||
      (body->widens_cache && !plan.has_dense_cache_rows()))
    return std::nullopt;

  const auto is_number = [&](int operand) { return in[operand].shape().elements() == 1; };
  const bool fills = body->fills != body->kNowhere;
  if (!is_number(kScale) || (body->caps && !is_number(body->cap_operand())) ||
      (fills && !is_number(body->condition_operand() + 1)) ||
      (body->replaces_nan && !is_number(body->replacement_operand())))
    return std::nullopt;
  Ints scores = plan.q.dims;
  scores.back() = plan.keys;
  const auto spread = [&](int operand) {
    return StridedView::Broadcasting(in[operand].shape().sizes(), scores);
  };
  if (fills) plan.condition = spread(body->condition_operand());
  if (body->adds_bias) plan.bias = spread(body->bias_operand());
  if (body->adds_positions) plan.positions = spread(body->positions_operand());
  if (!body->has_sinks) return plan;
  plan.sinks = spread(body->sinks_operand());
  const bool has_one_for_a_row = (plan.sinks.strides.back() == 0 || plan.keys == 1) &&
                                 in[body->sinks_operand() + 1].KnownInts() == Ints{-1};
  return has_one_for_a_row ? std::optional(plan) : std::nullopt;
}

}  // namespace grapnel
