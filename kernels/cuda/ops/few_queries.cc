#include "kernels/cuda/routes.h"
#include "plan/ops/attention.h"

// A decoder's attention, as one launch of FewQueriesAttention.

namespace grapnel::cuda {

bool HasFewQueries(const Task& task) {
  if (!IsAttention(task.op) || !Holds<op::Composite>(task.op)) return false;
  const std::optional<AttentionPlan> plan = AttentionPlan::Of(task.op, task.in);
  return plan && plan->is_decoding() && plan->body.is_basic() && plan->depth % kWide == 0 &&
         plan->value_depth % kWide == 0 &&
         plan->value_depth <= FewQueriesAttention::kMostValueDepth;
}

bool WriteFewQueries(const Task& task, Recipe& recipe) {
  using enum AttentionBody::Operand;
  if (!recipe.allows_fast || !HasFewQueries(task)) return false;
  const AttentionPlan plan = *AttentionPlan::Of(task.op, task.in);
  const AttentionBody& body = plan.body;
  const Ints queries(plan.q.dims.begin(), plan.q.dims.end() - 1);
  // The start of each query's row. All queries of a head start at the same key and value.
  const auto starts = [&](const StridedView& view, bool by_query = true) {
    StridedView rows{queries, view.strides};
    rows.strides.resize(queries.size());
    if (!by_query) rows.strides.back() = 0;
    return rows;
  };
  const auto step = [](const StridedView& view, int from_end) {
    return view.strides.empty() ? 0 : static_cast<int>(view.strides.end()[-from_end]);
  };
  const FewQueriesAttention kernel{
      recipe.WalkOf({starts(plan.q), starts(plan.k, false), starts(plan.v, false)}),
      recipe.WalkOf({starts(plan.result), starts(plan.condition), starts(plan.bias)}),
      static_cast<int>(plan.keys),
      static_cast<int>(plan.depth),
      static_cast<int>(plan.value_depth),
      step(plan.k, 1),
      step(plan.v, 2),
      step(plan.condition, 1),
      step(plan.bias, 1),
      body.fills == body.kWhereTrue};
  const bool fills = body.fills != body.kNowhere;
  recipe.Launch(kernel, Product(queries),
                {task.Out(), task.In(kQ), task.In(kK), task.In(kV), task.In(kScale),
                 task.In(fills ? body.condition_operand() : -1),
                 task.In(fills ? body.condition_operand() + 1 : -1),
                 task.In(body.adds_bias ? body.bias_operand() : -1),
                 task.In(body.replaces_nan ? body.replacement_operand() : -1),
                 recipe.Temporary(Product(queries) * plan.keys)});
  return true;
}

}  // namespace grapnel::cuda
