#include "reports/diff/difference.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "absl/strings/str_format.h"
#include "base/status.h"
#include "base/text.h"
#include "graph/op_traits.h"
#include "reports/origins.h"
#include "reports/prices/rollup.h"

namespace grapnel {
namespace {

// A product stays the same layer whatever is fused into it, and however it is quantized.
std::string FamilyOf(const Op& op) {
  if (Holds<op::Conv>(op)) return "conv";
  if (Holds<op::MatMul>(op)) return "matmul";
  const auto* composite = std::get_if<op::Composite>(&op);
  if (composite != nullptr && composite->kind != CompositeKind::kAttention) {
    for (const CompositeStep& step : *composite->steps) {
      if (Holds<op::Conv, op::MatMul, op::Experts>(step.op)) return FamilyOf(step.op);
    }
  }
  return OpName(op);
}

ComparedStep ToCompare(const NodeCost& priced, StepBytes memory, const Origins& origins) {
  const auto& [node, cost] = priced;
  ComparedStep step{.name = node->name(),
                    .kernel = cost.kernel.Name(),
                    .scopes = origins.ScopesOf(*node),
                    .amounts = {1, cost.time_us, cost.work, memory},
                    .is_unknown = cost.bound == Bound::kUnknown};
  for (const Value* value : node->inputs()) step.operands.push_back(value->facts.type.ToString());
  const std::string family = FamilyOf(node->op());
  step.keys = {
      .family = family,
      .label = StepLabel(node->op()),
      .result = ResultText(*node),
      .size = absl::StrCat(family, " ", cost.work.macs,
                           node->output_count() > 0 ? node->output()->shape().ToString() : ""),
      .form = FormOf(*node, cost.work),
      .place = step.scopes.empty() ? step.name : step.scopes.back()};
  return step;
}

std::vector<StepDifference> StepDifferences(const ComparedModel& before,
                                            const ComparedModel& after) {
  const auto keys_of = [](const ComparedModel& model) {
    std::vector<StepKeys> keys;
    keys.reserve(model.steps.size());
    for (const ComparedStep& step : model.steps) keys.push_back(step.keys);
    return keys;
  };
  std::vector<StepDifference> steps;
  for (const StepPair& pair : AlignSteps(keys_of(before), keys_of(after))) {
    const ComparedStep *was = pair.before ? &before.steps[*pair.before] : nullptr,
                       *is = pair.after ? &after.steps[*pair.after] : nullptr;
    const StepChange change = was == nullptr  ? StepChange::kAdded
                              : is == nullptr ? StepChange::kRemoved
                              : was->keys.form == is->keys.form && was->kernel == is->kernel
                                  ? StepChange::kSame
                                  : StepChange::kChanged;
    steps.push_back({change, was, is});
  }
  return steps;
}

// A pair counts for the scope that it has now, so one that was only renamed shows no change.
std::vector<ScopeDifference> ScopeDifferences(const std::vector<StepDifference>& steps, int depth) {
  std::map<std::string, ScopeDifference> by_name;
  for (const StepDifference& step : steps) {
    const std::string name = ScopeAtDepth(step.latest().scopes, depth);
    ScopeDifference& scope = by_name.try_emplace(name, name).first->second;
    if (step.before != nullptr) scope.before += step.before->amounts;
    if (step.after != nullptr) scope.after += step.after->amounts;
    scope.has_changed |= step.change != StepChange::kSame;
  }
  std::vector<ScopeDifference> scopes;
  scopes.reserve(by_name.size());
  for (auto& [name, scope] : by_name) scopes.push_back(std::move(scope));
  std::ranges::stable_sort(scopes, std::greater(), [](const ScopeDifference& scope) {
    return std::abs(scope.after.time_us - scope.before.time_us);
  });
  return scopes;
}

void NoteOtherInputs(const Graph& before, const Graph& after, Notes& notes) {
  std::map<std::string, Shape> shapes;
  for (const Node* node : before.NodesOf<op::Input>())
    shapes[node->As<op::Input>()->tensor] = node->output()->shape();
  for (const Node* node : after.NodesOf<op::Input>()) {
    const op::Input& input = *node->As<op::Input>();
    const auto was = shapes.find(input.tensor);
    if (input.part != Part::kData || was == shapes.end() ||
        !was->second.Contradicts(node->output()->shape()))
      continue;
    notes.push_back(absl::StrCat("the two are priced at different sizes: ", Quoted(input.tensor),
                                 " was ", was->second.ToString(), ", and is ",
                                 node->output()->shape().ToString()));
    return;
  }
}

// Unknown work that both models have is taken to cost the same in both.
std::string WhyOverLimit(const ModelDifference& difference, double limit) {
  // The same prices, summed in another order, may differ in their last bits.
  constexpr double kRounding = 1e-9;
  if (difference.slowdown() > limit + kRounding)
    return absl::StrFormat("the time changes by %+.2f%%, and the limit is %+.2f%%",
                           100 * difference.slowdown(), 100 * limit);
  for (const StepDifference& step : difference.steps) {
    if (step.change != StepChange::kSame && step.after != nullptr && step.after->is_unknown)
      return absl::StrCat("the limit cannot be checked: ", Quoted(step.after->name),
                          " is new or has changed, and its work is unknown");
  }
  return "";
}

}  // namespace

StepAmounts& StepAmounts::operator+=(const StepAmounts& more) {
  steps += more.steps;
  time_us += more.time_us;
  work += more.work;
  memory = {SaturatingAdd(memory.weight_bytes, more.memory.weight_bytes),
            SaturatingAdd(memory.result_bytes, more.memory.result_bytes)};
  return *this;
}

absl::StatusOr<ComparedModel> PriceToCompare(std::string title, Model model, const Device& device,
                                             const ExecutionOptions& options, Notes& notes) {
  const Origins origins(model.graph);
  Notes own;
  absl::StatusOr<PricedModel> priced = PriceModel(std::move(model), device, options, own);
  for (const std::string& note : own) notes.push_back(absl::StrCat(Printable(title), ": ", note));
  RETURN_IF_ERROR(Within(priced.status(), Printable(title)));
  ComparedModel compared{std::move(title), *std::move(priced)};
  const GraphCost& cost = compared.priced.cost;
  compared.scope_depth = UsualScopeDepth(cost, origins);
  const std::vector<StepBytes> memory = MemoryOfSteps(cost);
  for (size_t i = 0; i < memory.size(); ++i) {
    if (cost.nodes[i].cost.bound != Bound::kNone)
      compared.steps.push_back(ToCompare(cost.nodes[i], memory[i], origins));
  }
  return compared;
}

std::string StepDifference::Description() const {
  if (change != StepChange::kChanged) return latest().keys.result;
  const auto from_to = [](const std::string& was, const std::string& is) {
    return absl::StrCat(was, " -> ", is);
  };
  if (before->keys.result != after->keys.result)
    return from_to(before->keys.result, after->keys.result);
  if (before->keys.label != after->keys.label) return "was " + before->keys.label;
  const auto [was, is] = std::ranges::mismatch(before->operands, after->operands);
  if (was != before->operands.end() && is != after->operands.end())
    return "operand " + from_to(*was, *is);
  return before->kernel != after->kernel ? from_to(before->kernel, after->kernel)
                                         : "other operands or attributes";
}

double ModelDifference::slowdown() const {
  const double was = before.priced.cost.time_us, is = after.priced.cost.time_us;
  return was > 0 ? is / was - 1 : is > 0 ? INFINITY : 0;
}

absl::Status CheckMaxSlowdown(double share) {
  return share > -1 && std::isfinite(share) ? absl::OkStatus()
                                            : Invalid("the slowdown must be a number above -100%");
}

ModelDifference DifferenceOf(const ComparedModel& before, const ComparedModel& after,
                             std::optional<double> max_slowdown, Notes& notes) {
  ModelDifference difference{before, after, StepDifferences(before, after)};
  difference.scopes =
      ScopeDifferences(difference.steps, std::max(before.scope_depth, after.scope_depth));
  difference.max_slowdown = max_slowdown;
  if (max_slowdown) difference.failure = WhyOverLimit(difference, *max_slowdown);
  NoteOtherInputs(before.priced.graph, after.priced.graph, notes);
  if (before.priced.layout || (after.priced.step && after.priced.step->layout.gpus() > 1))
    notes.emplace_back(
        "the steps are those of one card, so their changes need not add up to the total");
  return difference;
}

}  // namespace grapnel
