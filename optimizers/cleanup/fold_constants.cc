#include <algorithm>

#include "absl/container/flat_hash_set.h"
#include "costs/cpu/blocking_cost.h"
#include "graph/editing/nesting.h"
#include "graph/editing/pattern.h"
#include "graph/op_traits.h"
#include "graph/traversal.h"
#include "kernels/reference/reference.h"
#include "optimizers/passes.h"
#include "plan/memory/schedule.h"

namespace grapnel::passes {
namespace {

// A result may exceed its operands by this much, so a large Fill or Tile stays an op.
constexpr int64_t kSlackBytes = 16 << 10;
// Or by this much, in a graph that is run and not saved.
constexpr int64_t kSlackBytesToRun = 16 << 20;
// Folding an operand that others still read copies it.
constexpr int64_t kCopyBudgetBytes = 64 << 20;
// About a second of the reference kernels.
constexpr int64_t kMaxFlops = int64_t{1} << 29;

using Tensors = std::vector<Tensor>;
bool IsComputable(const Node& node) {
  const auto* call = node.As<op::Call>();
  return call != nullptr
             ? !call->disputed
             : node.verbatim() == nullptr && !node.Is<op::Random>() && !IsSearch(node.op());
}

absl::StatusOr<Tensors> Evaluate(const Node& node, const Tensors& operands);

// The node's own size and work say nothing of what its body makes on the way.
absl::StatusOr<Tensors> EvaluateCall(const Graph& body, const Tensors& operands) {
  std::vector<Tensors> results(body.id_limit());
  const auto tensors_of = [&](const std::vector<Value*>& values) {
    Tensors tensors;
    for (const Value* value : values)
      tensors.push_back(results[value->node()->id()][value->index()]);
    return tensors;
  };
  ASSIGN_OR_RETURN(const std::vector<Node*> order, TopologicalOrder(body));
  int64_t bytes = 0, flops = 0;
  for (const Node* node : order) {
    if (node->Is<op::Output>()) continue;
    if (const auto* input = node->As<op::Input>()) {
      results[node->id()] = {operands[input->operand]};
      continue;
    }
    if (!IsComputable(*node)) return Unsupported("an opaque op");
    const Tensors given = tensors_of(node->inputs());
    std::vector<Facts> in;
    for (const Tensor& tensor : given) in.push_back(Facts::Of(tensor));
    ASSIGN_OR_RETURN(const std::vector<Facts> out, InferAgain(*node, Operands(in)));
    if (!std::ranges::all_of(out, &Type::is_static, &Facts::type))
      return Unsupported("an unknown shape");
    const Work work = CountWork(node->op(), Operands(in), TypesOf(out));
    bytes = SaturatingAdd(bytes, work.bytes), flops = SaturatingAdd(flops, work.flops);
    if (bytes > kCopyBudgetBytes || flops > kMaxFlops) return Unsupported("too much work");
    ASSIGN_OR_RETURN(results[node->id()], Evaluate(*node, given));
    if (results[node->id()].size() < node->output_count()) return Invalid("too few results");
  }
  return tensors_of(ResultsOf(body));
}

absl::StatusOr<Tensors> Evaluate(const Node& node, const Tensors& operands) {
  if (std::ranges::any_of(operands, &Tensor::stripped)) {
    Tensors results;
    for (const Type& type : node.output_types()) {
      if (!type.is_static() || IsIndex(type.dtype)) return Unsupported("values that matter");
      ASSIGN_OR_RETURN(results.emplace_back(), Tensor::Stripped(type.dtype, type.shape.sizes()));
    }
    return results;
  }
  return node.Is<op::Call>() ? EvaluateCall(*BodiesOf(node)[0], operands)
                             : reference::Evaluate(node.op(), operands);
}

class ConstantFolder {
 public:
  ConstantFolder(Rewriter& rewriter, int64_t slack_bytes)
      : rewriter_(rewriter), slack_bytes_(slack_bytes) {}

  void Fold(Node* node) {
    if (node->pinned() || node->output_count() == 0 || node->Is<op::Constant, op::Input>() ||
        !IsComputable(*node) || rewriter_.FollowsOpaque(node))
      return;
    std::vector<std::optional<Tensor>> results = KnownFromShapes(*node);
    if (std::ranges::count(results, true, &std::optional<Tensor>::has_value) <
            node->output_count() &&
        IsWorthEvaluating(*node)) {
      Tensors operands;
      for (const Value* value : node->inputs()) operands.push_back(*ConstantOf(value));
      // A node that fails here is left to fail when it runs.
      const absl::StatusOr<Tensors> evaluated = Evaluate(*node, operands);
      if (evaluated.ok()) results.assign(evaluated->begin(), evaluated->end());
      for (const Tensor& operand : operands) ForgetPages(operand.bytes().view);
    }
    if (std::ranges::none_of(results, &std::optional<Tensor>::has_value)) return;
    Builder build(rewriter_.graph(), *node);
    std::vector<Value*> values(results.size());
    for (size_t i = 0; i < results.size(); ++i) {
      if (results[i] && !node->output(i)->uses().empty())
        values[i] = build.Constant("folded", *results[i]);
    }
    rewriter_.Replace(node, values);
  }

 private:
  static std::vector<std::optional<Tensor>> KnownFromShapes(const Node& node) {
    std::vector<std::optional<Tensor>> results(node.output_count());
    for (int i = 0; i < node.output_count(); ++i) {
      const Facts& facts = node.output(i)->facts;
      const std::optional<Ints> values = facts.tracked ? KnownValues(*facts.tracked) : std::nullopt;
      if (values) results[i] = Tensor::FromInts(facts.dtype(), facts.shape().sizes(), *values);
    }
    return results;
  }

  bool IsWorthEvaluating(const Node& node) {
    if (!std::ranges::all_of(node.inputs(), ConstantOf)) return false;
    if (IsView(node.op())) return true;
    // A product may read these weights as they are.
    if (node.Is<op::Dequantize>())
      return node.output()->shape().rank() <= 1 && !rewriter_.writes_standard();
    if (slack_bytes_ > kSlackBytes && WidensWeights(node)) return false;
    // What batch norm saves for its gradient differs between runtimes.
    for (int i = 3; node.Is<op::BatchNorm>() && i < node.output_count(); ++i) {
      if (!node.output(i)->uses().empty()) return false;
    }
    const std::vector<Type> out = node.output_types();
    if (!std::ranges::all_of(out, &Type::is_static)) return false;
    absl::flat_hash_set<const Value*> counted;
    int64_t read = 0, freed = 0, written = 0;
    for (const Value* value : node.inputs()) {
      if (counted.insert(value).second) read += KnownBytes(*value);
      if (value->uses().size() == 1) freed += KnownBytes(*value);
    }
    for (const Type& type : out) written = SaturatingAdd(written, type.bytes());
    if (written > read + slack_bytes_ || written - freed > copy_budget_ ||
        CountWork(node.op(), node.operands(), out).flops > kMaxFlops) {
      return false;
    }
    copy_budget_ -= written - freed;
    return true;
  }

  Rewriter& rewriter_;
  int64_t slack_bytes_;
  int64_t copy_budget_ = kCopyBudgetBytes;
};

absl::Status FoldAll(Rewriter& rewriter, int64_t slack_bytes) {
  ConstantFolder folder(rewriter, slack_bytes);
  return rewriter.ForEachNode([&](Node* node) {
    folder.Fold(node);
    return absl::OkStatus();
  });
}

}  // namespace

absl::Status FoldConstants(Rewriter& rewriter) { return FoldAll(rewriter, kSlackBytes); }

absl::Status Precompute(Rewriter& rewriter) {
  return rewriter.target() == Target::kCpu ? FoldAll(rewriter, kSlackBytesToRun) : absl::OkStatus();
}

}  // namespace grapnel::passes
