#include "optimizers/rewriter.h"

#include <algorithm>
#include <ranges>

#include "absl/container/flat_hash_set.h"
#include "base/text.h"
#include "graph/op_traits.h"
#include "graph/traversal.h"

namespace grapnel {

absl::Status Rewriter::RefreshWalk() {
  if (walk_.revision == graph_.revision() && walk_.id_limit == graph_.id_limit())
    return absl::OkStatus();
  ASSIGN_OR_RETURN(walk_.order, TopologicalOrder(graph_));
  walk_.follows_opaque = Downstream(graph_, walk_.order, [](const Node& node) {
    return node.verbatim() != nullptr && !node.verbatim()->pure;
  });
  walk_.revision = graph_.revision();
  walk_.id_limit = graph_.id_limit();
  return absl::OkStatus();
}

absl::Status Rewriter::RefreshFacts() {
  RETURN_IF_ERROR(RefreshWalk());
  if (std::ranges::any_of(walk_.order, [](const Node* node) { return ClosesLoop(*node); }))
    return graph_.Reinfer();
  for (Node* node : walk_.order) {
    if (node->stale()) RETURN_IF_ERROR(graph_.Reinfer(node));
  }
  return absl::OkStatus();
}

absl::Status Rewriter::VisitOrRollBack(Node* node,
                                       const std::function<absl::Status(Node*)>& visit) {
  first_new_id_ = graph_.id_limit();
  absl::Status status = visit(node);
  if (!absl::IsUnimplemented(status)) return status;
  for (int id = graph_.id_limit() - 1; id >= first_new_id_; --id) {
    if (!graph_.node(id)->removed()) graph_.RemoveIfUnused(graph_.node(id));
  }
  RecordRefusal(node, OpSummary(node->op()), std::string(status.message()));
  return absl::OkStatus();
}

absl::Status Rewriter::ForEachNode(const std::function<absl::Status(Node*)>& visit) {
  RETURN_IF_ERROR(RefreshWalk());
  const std::vector<Node*> order = walk_.order;
  follows_opaque_ = walk_.follows_opaque;
  const int64_t revision = graph_.revision();
  for (Node* node : order) {
    if (node->removed()) continue;
    if (graph_.revision() != revision && node->stale()) RETURN_IF_ERROR(graph_.Reinfer(node));
    RETURN_IF_ERROR(VisitOrRollBack(node, visit));
  }
  return absl::OkStatus();
}

absl::Status Rewriter::ForEachNodeBackwards(const std::function<absl::Status(Node*)>& visit) {
  RETURN_IF_ERROR(RefreshWalk());
  const std::vector<Node*> order = walk_.order;
  for (Node* node : std::views::reverse(order)) {
    if (!node->removed()) RETURN_IF_ERROR(VisitOrRollBack(node, visit));
  }
  return absl::OkStatus();
}

bool Rewriter::FollowsOpaque(const Node* node) {
  const auto follows = [&](const Node* other) {
    return other->id() < follows_opaque_.size() && follows_opaque_[other->id()];
  };
  while (follows_opaque_.size() <= node->id()) {
    const Node* added = graph_.node(follows_opaque_.size());
    follows_opaque_.push_back(std::ranges::any_of(added->inputs(), follows, &Value::node) ||
                              std::ranges::any_of(added->waits_on(), follows));
  }
  return follows(node);
}

bool Rewriter::MayDependOn(const std::vector<Value*>& values, const Node* ancestor) {
  absl::flat_hash_set<const Node*> seen;
  std::vector<const Node*> pending;
  pending.reserve(values.size());
  for (const Value* value : values) pending.push_back(value->node());
  while (!pending.empty()) {
    const Node* node = pending.back();
    pending.pop_back();
    if (node == ancestor || --search_budget_ < 0) return true;
    if (!seen.insert(node).second) continue;
    for (const Value* value : node->inputs()) pending.push_back(value->node());
    pending.insert(pending.end(), node->waits_on().begin(), node->waits_on().end());
  }
  return false;
}

void Rewriter::Replace(Node* node, const std::vector<Value*>& values) {
  for (size_t i = 0; i < values.size(); ++i) {
    if (values[i] != nullptr) graph_.ReplaceAllUses(node->output(i), values[i]);
  }
  Node* heir = values[0] != nullptr ? values[0]->node() : nullptr;
  if (heir != nullptr) graph_.RedirectWaiters(node, heir);
  const std::string name = node->name();
  graph_.RemoveIfUnused(node);
  // A name goes only to a node whose outputs mean what the old ones did.
  if (heir != nullptr && heir->id() >= first_new_id_ && node->removed() && !heir->removed() &&
      values[0]->index() == 0) {
    graph_.Rename(heir, name);
  }
}

absl::Status Rewriter::Replace(Node* node, const Builder& build, Value* value) {
  RETURN_IF_ERROR(build.status());
  Replace(node, value);
  return absl::OkStatus();
}

bool Rewriter::HostTakes(const Op& op) const {
  return !host_.fused_forms || !IsFused(op) || host_.fused_forms->contains(OpSummary(op));
}

bool Rewriter::TargetTakes(const Node* node, std::string_view rewrite, const Op& op) {
  const std::optional<std::string> refusal =
      Refusal(target_, dialect(), op, node->output()->dtype());
  if (refusal) RecordRefusal(node, rewrite, *refusal);
  return !refusal;
}

bool Rewriter::Pays(const Node* node, std::string_view rewrite, const std::vector<Node*>& absorbed,
                    const Builder& build) {
  if (!std::ranges::all_of(build.added(),
                           [&](const Node* added) { return HostTakes(added->op()); })) {
    RecordRefusal(node, rewrite, std::string(kNotDeclared));
    Discard(build);
    return false;
  }
  PricedOptions options = NewOptions();
  bool has_calibrated_fusion = false;
  for (const Node* old : absorbed) options.Add(0, *old);
  // Helpers on constants will be folded, and cost nothing when the graph runs.
  absl::flat_hash_set<const Node*> folded;
  const auto is_constant = [&](const Node* other) {
    return other->Is<op::Constant>() || folded.contains(other);
  };
  for (const Node* added : build.added()) {
    if (added != build.added().back() &&
        std::ranges::all_of(added->inputs(), is_constant, &Value::node)) {
      folded.insert(added);
    } else {
      options.Add(1, *added);
      has_calibrated_fusion |= estimator_.device().profile && IsFused(added->op());
    }
  }

  // A fusion seldom loses, and the fitted prices of different kernels each err by a tenth or so.
  // Over the synthetic blocks of benchmarks/prices/choices.cc, trusting them fully lost 3.1% of the
  // time, and this margin 1.8%. A wider one gained nothing more.
  constexpr double kCalibratedMargin = 1.25;
  const bool pays =
      options.Pick(*node, rewrite, has_calibrated_fusion ? kCalibratedMargin : 1) == 1;
  RecordPriced(node, rewrite, absorbed, options.time_us(0), options.time_us(1), pays);
  if (!pays) Discard(build);
  return pays;
}

void Rewriter::RecordPriced(const Node* node, std::string_view rewrite,
                            const std::vector<Node*>& absorbed, double before_us, double after_us,
                            bool pays) {
  RecordApplied(node, rewrite, absorbed);
  Decision& decision = decisions_.back();
  decision.before_us = before_us, decision.after_us = after_us, decision.applied = pays;
  if (!pays) decision.reason = "it is not predicted to be faster";
}

absl::Status Rewriter::ReplaceIfOneKernelPays(const std::vector<Node*>& absorbed,
                                              const Builder& build, Node* composite) {
  RETURN_IF_ERROR(build.status());
  Node* last = absorbed.back();
  const std::string rewrite = OpSummary(composite->op());
  if (!Price(*composite).kernel.IsOnePass()) {
    RecordRefusal(last, rewrite, "no kernel takes these shapes");
    Discard(build);
    return absl::OkStatus();
  }
  if (!Pays(last, rewrite, absorbed, build)) return absl::OkStatus();
  composite->notes.replaced = NamesBehind(absorbed);
  return Replace(last, build, build.added().back()->output());
}

void Rewriter::Discard(const Builder& build) {
  for (Node* added : std::views::reverse(build.added())) graph_.RemoveIfUnused(added);
}

void Rewriter::RecordApplied(const Node* node, std::string_view rewrite,
                             const std::vector<Node*>& absorbed) {
  decisions_.push_back({.pass = pass_,
                        .node = node->name(),
                        .rewrite = std::string(rewrite),
                        .applied = true,
                        .replaced = NamesBehind(absorbed)});
}

void Rewriter::RecordRefusal(const Node* node, std::string_view rewrite, std::string reason) {
  decisions_.push_back({.pass = pass_,
                        .node = node->name(),
                        .rewrite = std::string(rewrite),
                        .reason = std::move(reason)});
}

std::vector<std::string> NamesBehind(const std::vector<Node*>& nodes) {
  std::vector<std::string> names;
  absl::flat_hash_set<std::string> seen;
  for (const Node* node : nodes) {
    if (seen.insert(node->name()).second) names.push_back(node->name());
    for (const std::string& name : node->notes.replaced) {
      if (seen.insert(name).second) names.push_back(name);
    }
  }
  return names;
}

Node* SoleReader(const Value* value, std::string* reason) {
  const std::vector<Use>& uses = value->uses();
  const auto refuse = [&](std::string_view why) {
    if (reason != nullptr) *reason = absl::StrCat(Quoted(value->name()), " ", why);
    return nullptr;
  };
  if (std::ranges::any_of(uses, &Node::Is<op::Output>, &Use::node)) return refuse("is fetched");
  if (uses.size() != 1) return refuse("has another reader");
  Node* reader = uses[0].node;
  if (reader->pinned() || value->node()->pinned()) return refuse("or its reader has control edges");
  const std::string &here = value->node()->notes.device, &there = reader->notes.device;
  if (!here.empty() && !there.empty() && here != there) return refuse("is read on another device");
  return reader;
}

}  // namespace grapnel
