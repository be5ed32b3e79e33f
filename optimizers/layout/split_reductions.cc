// The CPU's vector loops reduce over neighbouring axes only, and the reference kernel that takes
// any others is a hundred times slower. A group norm's gradient has such sums. So the last run of
// neighbouring axes is reduced first:
//   mean(x, axes 1 and 3)  ->  mean(mean(x, axis 3), axes 1 and 3)
// A reduction has no order of its own to keep, and the mean of equal numbers stays exact.

#include "graph/addressing/indexing.h"
#include "optimizers/passes.h"
#include "plan/tables/kernel_tables.h"

namespace grapnel::passes {
namespace {

// Axes of size 1 do not part two runs.
Ints LastRunOfAxes(const Ints& axes, const Ints& sizes) {
  const std::vector<bool> is_reduced = *ResolveAxes(axes, std::ssize(sizes));
  Ints run;
  for (int64_t axis = std::ssize(sizes) - 1; axis >= 0; --axis) {
    if (sizes[axis] == 1) continue;
    if (!is_reduced[axis] && !run.empty()) break;
    if (is_reduced[axis]) run.push_back(axis);
  }
  return run;
}

}  // namespace

absl::Status SplitReductions(Rewriter& rewriter) {
  if (rewriter.target() != Target::kCpu) return absl::OkStatus();
  return rewriter.ForEachNode([&](Node* node) {
    const auto* reduce = node->As<op::Reduce>();
    if (reduce == nullptr || reduce->kind == ReduceKind::kProd) return absl::OkStatus();
    Value *x = node->input(0), *listed = node->input(1);
    const std::optional<Ints> axes = listed->facts.KnownInts();
    if (!axes || x->dtype() != DType::kF32 || !x->shape().is_static() || x->shape().elements() == 0)
      return absl::OkStatus();
    Builder build(rewriter.graph(), *node);
    while (build.status().ok() && !ExtentsOfReduction({x->facts, listed->facts})) {
      Value* run =
          build.Constant("axes", Tensor::Indices(LastRunOfAxes(*axes, x->shape().sizes())));
      x = build.Add("partly", op::Reduce{reduce->kind, /*keep_dims=*/true}, {x, run});
    }
    if (build.added().empty()) return absl::OkStatus();
    Value* y = build.Add(*reduce, {x, listed});
    RETURN_IF_ERROR(build.status());
    if (!rewriter.Pays(node, "one reduction for each run of axes", {node}, build))
      return absl::OkStatus();
    return rewriter.Replace(node, build, y);
  });
}

}  // namespace grapnel::passes
