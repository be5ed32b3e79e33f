#include "optimizers/specialization/evaluator.h"

#include <algorithm>

#include "base/status.h"
#include "costs/work.h"
#include "kernels/reference/reference.h"

namespace grapnel {
namespace {

// Zero where its sizes are not known.
int64_t KnownFlops(const Node& node) {
  const std::vector<Type> out = node.output_types();
  const auto is_sized = [](const Value* value) { return value->facts.type.is_static(); };
  return std::ranges::all_of(out, &Type::is_static) && std::ranges::all_of(node.inputs(), is_sized)
             ? CountWork(node.op(), node.operands(), out).flops
             : 0;
}

// Visits the producers of `wanted` before their readers, and stops at values that are done.
absl::Status VisitUpstream(const Value* wanted, auto is_done, auto visit) {
  std::vector<const Value*> pending = {wanted};
  while (!pending.empty()) {
    const Value* value = pending.back();
    const size_t depth = pending.size();
    if (!is_done(value)) {
      for (const Value* input : value->node()->inputs()) {
        if (!is_done(input)) pending.push_back(input);
      }
      if (pending.size() > depth) continue;
      RETURN_IF_ERROR(visit(value));
    }
    pending.pop_back();
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::optional<Tensor>> Evaluator::Get(const Value* wanted) {
  if (const int64_t least = LeastFlops(wanted); least == kSaturated || least > flops_left_)
    return std::nullopt;
  RETURN_IF_ERROR(VisitUpstream(
      wanted, [&](const Value* value) { return IsResolved(value); },
      [&](const Value* value) { return Within(Compute(*value->node()), value->node()->Label()); }));
  return known_[wanted];
}

int64_t Evaluator::LeastFlops(const Value* wanted) {
  const auto flops_of = [&](const Value* value) {
    return IsResolved(value) ? (known_[value] ? 0 : kSaturated) : least_flops_[value];
  };
  VisitUpstream(
      wanted, [&](const Value* value) { return IsResolved(value) || least_flops_.contains(value); },
      [&](const Value* value) {
        int64_t before = 0;
        for (const Value* input : value->node()->inputs())
          before = std::max(before, flops_of(input));
        least_flops_[value] = SaturatingAdd(before, KnownFlops(*value->node()));
        return absl::OkStatus();
      })
      .IgnoreError();
  return flops_of(wanted);
}

bool Evaluator::IsResolved(const Value* value) {
  if (known_.contains(value)) return true;
  const Facts& facts = value->facts;
  const Node& node = *value->node();
  if (facts.constant) {
    known_[value] = facts.constant;
  } else if (const std::optional<Ints> elements =
                 facts.type.is_static() ? facts.KnownInts() : std::nullopt) {
    known_[value] = Tensor::FromInts(facts.dtype(), facts.shape().sizes(), *elements);
  } else if (node.Is<op::Input, op::List, op::Random>() || node.verbatim() != nullptr) {
    const auto fed = node.Is<op::Input>() ? fed_.find(node.As<op::Input>()->tensor) : fed_.end();
    known_[value] = fed == fed_.end() ? std::nullopt : std::optional(fed->second);
  }
  return known_.contains(value);
}

absl::Status Evaluator::Compute(const Node& node) {
  for (int i = 0; i < node.output_count(); ++i) known_.try_emplace(node.output(i));
  std::vector<Tensor> operands;
  for (const Value* input : node.inputs()) {
    if (!known_[input]) return absl::OkStatus();
    operands.push_back(*known_[input]);
  }
  const int64_t flops = KnownFlops(node);
  if (std::ranges::any_of(operands, &Tensor::stripped) || flops > flops_left_)
    return absl::OkStatus();
  flops_left_ -= flops;
  ASSIGN_OR_RETURN(const std::vector<Tensor> results, reference::Evaluate(node.op(), operands));
  // To price a search such as non_zero, its output was given the largest sizes that it can have.
  // A real result with other sizes would not suit its readers, so it is not kept.
  for (int i = 0; i < node.output_count(); ++i) {
    if (!node.output(i)->shape().Contradicts(results[i].dims()))
      known_[node.output(i)] = results[i];
  }
  return absl::OkStatus();
}

}  // namespace grapnel
