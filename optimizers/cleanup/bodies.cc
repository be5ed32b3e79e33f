#include <algorithm>
#include <cstring>

#include "absl/container/flat_hash_set.h"
#include "graph/editing/branches.h"
#include "graph/editing/nesting.h"
#include "graph/editing/pattern.h"
#include "graph/op_traits.h"
#include "optimizers/passes.h"

// The passes on branches and on the graphs inside nodes.

namespace grapnel::passes {
namespace {

// A smaller constant is simply copied into a body.
constexpr int64_t kCopiedBytes = 1024;

// Shows the body the constants that it is passed. Weights that it leaves as they are stay operands.
absl::StatusOr<Graph> Optimized(Rewriter& rewriter, const Node& owner, const Graph& original) {
  ASSIGN_OR_RETURN(Graph body, WithOperandShapes(original, owner, /*first_trip=*/false));
  std::vector<std::pair<Node*, Value*>> lent;
  for (Node* node : body.NodesOf<op::Input>()) {
    const op::Input& input = *node->As<op::Input>();
    const Tensor* tensor =
        input.operand < 0 || input.varies ? nullptr : ConstantOf(owner.input(input.operand));
    if (tensor == nullptr) continue;
    Value* constant = body.AddConstant(node->name() + "/value", *tensor);
    for (const Use& use : std::vector(node->output()->uses())) {
      if (!use.node->Is<op::Output>()) body.SetInput(use.node, use.operand, constant);
    }
    if (tensor->type().bytes() > kCopiedBytes) lent.emplace_back(node, constant);
  }
  const bool is_written_back = !IsRunnableFlow(owner.op());
  RETURN_IF_ERROR(rewriter.optimize_body(body, is_written_back));
  if (!is_written_back) return body;
  for (const auto& [input, constant] : lent) {
    if (constant->node()->removed()) continue;
    body.ReplaceAllUses(constant, input->output());
    body.RemoveIfUnused(constant->node());
  }
  RETURN_IF_ERROR(body.Reinfer());
  return body;
}

// Weights that every body has folded give way to zeros, which take no room in a file.
absl::Status DropFoldedWeights(Graph& graph, Node* owner) {
  absl::flat_hash_set<int64_t> passed, read;
  for (const auto& body : BodiesOf(*owner)) {
    for (const Node* node : body->NodesOf<op::Input>()) {
      const op::Input& input = *node->As<op::Input>();
      if (input.operand < 0) continue;  // Such as the count of a loop's trips.
      const bool is_only_carried =
          owner->Is<op::While>() && graph.source.dialect.carries_invariants &&
          (input.operand >= owner->output_count() ||
           owner->output(input.operand)->uses().empty()) &&
          std::ranges::all_of(node->output()->uses(), [&](const Use& use) {
            return use.node->Is<op::Output>() && use.node->As<op::Output>()->tensor == input.tensor;
          });
      (input.varies || (node->used() && !is_only_carried) ? read : passed).insert(input.operand);
    }
  }
  for (int operand = 0; operand < std::ssize(owner->inputs()); ++operand) {
    const Value* value = owner->input(operand);
    const Tensor* weights = ConstantOf(value);
    if (!passed.contains(operand) || read.contains(operand) || weights == nullptr ||
        weights->type().bytes() <= kCopiedBytes || weights->stripped() || weights->IsUniform())
      continue;
    ASSIGN_OR_RETURN(Tensor zeros, Tensor::Allocate(weights->dtype(), weights->dims()));
    std::memset(zeros.mutable_data(), 0, zeros.type().bytes());
    graph.SetInput(owner, operand, graph.AddConstant(value->node()->name() + "/unread", zeros));
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status DropDeadBranches(Rewriter& rewriter) {
  const int64_t revision = rewriter.graph().revision();
  RETURN_IF_ERROR(ResolveBranches(rewriter.graph(), [](const Value* value) {
    return value->node()->verbatim() != nullptr ? std::nullopt : value->facts.constant;
  }));
  if (rewriter.graph().revision() == revision) return absl::OkStatus();
  if (!rewriter.writes_standard()) RETURN_IF_ERROR(InlineCalls(rewriter.graph()));
  // The branch's constants waited on its switch.
  rewriter.graph().Prune();
  return Prune(rewriter);
}

absl::Status OptimizeBodies(Rewriter& rewriter) {
  for (Node* node : rewriter.graph().VerbatimNodes()) {
    if (BodiesOf(*node).empty() || node->Is<op::Call>()) continue;
    Op owner = node->op();
    for (std::shared_ptr<const Graph>& body : VerbatimOf(owner)->bodies) {
      // A branch need not suit operands for which it is never taken.
      absl::StatusOr<Graph> optimized = Optimized(rewriter, *node, *body);
      if (optimized.ok()) {
        body = std::make_shared<Graph>(*std::move(optimized));
      } else {
        rewriter.RecordRefusal(node, "its body", std::string(optimized.status().message()));
      }
    }
    rewriter.graph().SetOp(node, std::move(owner));
    if (!IsRunnableFlow(node->op())) RETURN_IF_ERROR(DropFoldedWeights(rewriter.graph(), node));
  }
  return absl::OkStatus();
}

}  // namespace grapnel::passes
