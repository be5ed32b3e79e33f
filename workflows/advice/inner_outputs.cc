#include <algorithm>
#include <set>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/match.h"
#include "base/status.h"
#include "base/text.h"
#include "graph/op_traits.h"
#include "graph/step.h"
#include "workflows/advice/ideas.h"

// A tensor that is an output must be written, so no fusion can pass over it. Attention's weights,
// or a convolution's result before its activation, are often outputs only for debugging.
//
//   y = relu(c = conv(x)); outputs y and c  ->  y = conv+relu(x); output y

namespace grapnel::advice {
namespace {

using OutputNames = std::set<std::string>;

const std::string& NameOfOutput(const Node& output) { return output.As<op::Output>()->tensor; }

// The caller feeds these to the next run, and so cannot do without them.
bool IsCarriedState(const Node& output) {
  const std::string& name = NameOfOutput(output);
  return PartOf(output) != Part::kData || name.ends_with(".next") ||
         absl::StrContains(name, "present");
}

bool OnlyRearranges(const Node& node) { return IsView(node.op()) || node.Is<op::Transpose>(); }

// The steps around an output that the model also goes on computing from: the one that makes it,
// those that read it, and those that rearrange it for the caller. Empty for a final result.
std::vector<const Node*> StepsAroundInnerOutput(const Node& output) {
  std::vector<const Node*> steps;
  bool is_inner = false;
  for (const Node* reader = &output; !reader->inputs().empty();) {
    const Value* value = reader->input(0);
    for (const Use& use : value->uses()) {
      if (use.node == reader || use.node->Is<op::Output>()) continue;
      steps.push_back(use.node);
      is_inner = true;
    }
    steps.push_back(reader = value->node());
    if (!OnlyRearranges(*reader)) break;
  }
  return is_inner ? steps : std::vector<const Node*>();
}

absl::StatusOr<PricedModel> PriceWithoutOutputs(Trials& trials, const OutputNames& dropped) {
  ASSIGN_OR_RETURN(Model model, trials.Copy());
  for (Node* output : model.graph.NodesOf<op::Output>()) {
    if (dropped.contains(NameOfOutput(*output))) model.graph.RemoveIfUnused(output);
  }
  return trials.Price(std::move(model));
}

absl::StatusOr<Advice> TryFewerOutputs(Trials& trials, OutputNames dropped,
                                       const std::vector<std::string>& steps) {
  ASSIGN_OR_RETURN(PricedModel changed, PriceWithoutOutputs(trials, dropped));
  // One that is still written as it was stood in no fusion's way, and may be the model's purpose.
  const size_t tried = dropped.size();
  for (const Node* node : changed.graph.nodes()) {
    for (int i = 0; i < node->output_count(); ++i) {
      for (const std::string& alias : node->output(i)->aliases) dropped.erase(alias);
    }
  }
  if (dropped.empty()) return Invalid("no output stands in the way");
  if (dropped.size() < tried) {
    ASSIGN_OR_RETURN(changed, PriceWithoutOutputs(trials, dropped));
  }
  Advice advice{.kind = AdviceKind::kExtraOutput, .nodes = steps, .time_us = changed.cost.time_us};
  advice.message =
      dropped.size() == 1
          ? absl::StrCat("The output ", Quoted(*dropped.begin()),
                         " must be written, which blocks a fusion. Drop it if you do not read it.")
          : absl::StrCat("The outputs ", Quoted(*dropped.begin()), " and ", dropped.size() - 1,
                         " more must be written, which blocks fusions. Drop them if you do not "
                         "read them.");
  for (const Node* output : trials.model().graph.NodesOf<op::Output>()) {
    if (!dropped.contains(NameOfOutput(*output)))
      advice.flags.insert(advice.flags.end(), {"--fetch", NameOfOutput(*output)});
  }
  return advice;
}

}  // namespace

std::vector<Idea> DropInnerOutputs(Trials& trials) {
  if (trials.priced().step) return {};
  OutputNames inner;
  absl::flat_hash_set<const Node*> around;
  const std::vector<Node*> outputs = trials.priced().graph.NodesOf<op::Output>();
  for (const Node* output : outputs) {
    const std::vector<const Node*> steps = StepsAroundInnerOutput(*output);
    if (steps.empty() || IsCarriedState(*output)) continue;
    inner.insert(NameOfOutput(*output));
    around.insert(steps.begin(), steps.end());
  }
  // Outputs that all rearrange one tensor each look like the others' inner part.
  if (inner.empty() || inner.size() == outputs.size()) return {};
  const Suspects steps =
      trials.Where([&](const NodeCost& step) { return around.contains(step.node); });
  return {{steps.time_us, [&trials, inner, names = steps.names] {
             return TryFewerOutputs(trials, inner, names);
           }}};
}

}  // namespace grapnel::advice
