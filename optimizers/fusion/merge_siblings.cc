#include <algorithm>

#include "base/status.h"
#include "graph/attributes.h"
#include "graph/editing/builder.h"
#include "graph/editing/pattern.h"
#include "graph/op_traits.h"
#include "optimizers/fusion/columns.h"
#include "optimizers/passes.h"

// Products that read one tensor can be one wider product, whose result is then split. That saves
// launches and fills a GPU better, and costs a copy, so the price decides.
//
//   matmul(x, q), matmul(x, k), matmul(x, v)  ->  split(matmul(x, concat(q, k, v)))

namespace grapnel::passes {
namespace {

bool AreAlike(const Node& a, const Node& b) {
  const Dims &first = a.input(1)->shape().dims(), &second = b.input(1)->shape().dims();
  return a.op().index() == b.op().index() && a.notes.device == b.notes.device &&
         ToText(a.op()).attributes == ToText(b.op()).attributes &&
         std::equal(first.begin(), first.end() - 1, second.begin(), second.end() - 1);
}

// Gives the split. A trial has weights without values, since joining real ones takes long.
absl::StatusOr<Node*> BuildMerged(Builder& build, const std::vector<Node*>& siblings,
                                  bool is_trial) {
  Ints widths;
  for (const Node* node : siblings) widths.push_back(node->output()->shape().dims().back().value());
  Value* last_axis = build.Constant("axis", Tensor::Scalar(DType::kI32, -1));
  std::vector<Value*> operands = {siblings[0]->input(0)};
  for (size_t i = 1; i < siblings[0]->inputs().size(); ++i) {
    std::vector<Value*> parts;
    parts.reserve(siblings.size() + 1);
    for (const Node* node : siblings) parts.push_back(node->input(i));
    parts.push_back(last_axis);
    Value* joined = build.Add(op::Concat{}, parts);
    RETURN_IF_ERROR(build.status());
    if (is_trial) {
      ASSIGN_OR_RETURN(Tensor blank, Tensor::Stripped(DType::kF32, joined->shape().sizes()));
      joined = build.Constant("blank", std::move(blank));
    }
    operands.push_back(joined);
  }
  Value* merged = build.Add("merged", siblings[0]->op(), operands);
  Node* split =
      build.AddNode("split", op::Split{std::ssize(siblings), /*sized=*/true},
                    {merged, build.Constant("widths", Tensor::Indices(widths)), last_axis});
  RETURN_IF_ERROR(build.status());
  return split;
}

absl::Status MergeIfCheaper(Rewriter& rewriter, const std::vector<Node*>& siblings) {
  Builder trial(rewriter.graph(), *siblings[0]);
  ASSIGN_OR_RETURN(const Node* tried, BuildMerged(trial, siblings, /*is_trial=*/true));
  PricedOptions options = rewriter.NewOptions();
  for (const Node* node : siblings) options.Add(0, *node);
  options.Add(1, *tried), options.Add(1, *tried->input(0)->node());
  rewriter.Discard(trial);
  // Prices of different widths each err by some hundredths, and merging copies the weights.
  constexpr double kMostShare = 0.9;
  const bool pays = options.Pick(*siblings[0], "siblings", kMostShare) == 1;
  rewriter.RecordPriced(siblings[0], absl::StrCat(siblings.size(), " siblings as one"), siblings,
                        options.time_us(0), options.time_us(1), pays);
  if (!pays) return absl::OkStatus();
  Builder build(rewriter.graph(), *siblings[0]);
  ASSIGN_OR_RETURN(const Node* split, BuildMerged(build, siblings, /*is_trial=*/false));
  split->input(0)->node()->notes.replaced = NamesBehind(siblings);
  for (size_t i = 0; i < siblings.size(); ++i) {
    rewriter.graph().ReplaceAllUses(siblings[i]->output(), split->output(i));
    rewriter.graph().RemoveIfUnused(siblings[i]);
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status MergeSiblings(Rewriter& rewriter) {
  constexpr size_t kMostReaders = 64;  // Keeps the search near linear.
  if (rewriter.writes_standard()) return absl::OkStatus();
  std::vector<bool> was_tried(rewriter.graph().id_limit());
  return rewriter.ForEachNode([&](Node* node) {
    if (was_tried[node->id()] || !HasColumnsLast(*node) ||
        node->input(0)->uses().size() > kMostReaders)
      return absl::OkStatus();
    std::vector<Node*> siblings;
    for (const auto& [reader, operand] : node->input(0)->uses()) {
      if (operand != 0 || reader->id() >= std::ssize(was_tried) || !HasColumnsLast(*reader) ||
          !AreAlike(*node, *reader))
        continue;
      was_tried[reader->id()] = true;
      siblings.push_back(reader);
    }
    std::ranges::sort(siblings, {}, &Node::id);
    return siblings.size() > 1 ? MergeIfCheaper(rewriter, siblings) : absl::OkStatus();
  });
}

}  // namespace grapnel::passes
