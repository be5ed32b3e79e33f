// Says which nodes of a file can run, and at what price, for a runtime that would keep the others.
//
// Both depend on sizes, and so are read from a specialized graph, in which one node of the file may
// have become many. To tell whose they are, each tensor of the file is first made an output. A node
// then belongs to the first of those outputs that needs it:
//
//     file           x -> Gemm ----------------> y -> Unknown -> z
//     specialized    x -> matmul -> bias_add -> [y] -> opaque -> [z]      y owns two nodes, z one
//
// Prices must come from the optimized graph, since some ops are fast only once they are fused. So
// the extra outputs go again, and each node is named after its owner. A rewrite names what it adds
// after what it replaces, which keeps the owner at the front of each name.

#include "workflows/sessions/support.h"

#include <algorithm>
#include <ranges>
#include <string_view>

#include "absl/container/flat_hash_map.h"
#include "base/status.h"
#include "base/text.h"
#include "costs/estimator.h"
#include "graph/custom_op.h"
#include "graph/editing/nesting.h"
#include "graph/op_traits.h"
#include "graph/traversal.h"
#include "workflows/sizes/input_shapes.h"
#include "workflows/weights.h"

namespace grapnel {
namespace {

// A reader starts an opaque node's reason so, if runtimes differ on its form.
constexpr std::string_view kDisputedForm = "runtimes disagree on ";

std::vector<const Node*> WithItsBodies(const Node& node) {
  std::vector<const Node*> nodes = {&node};
  for (const auto& body : BodiesOf(node))
    std::ranges::copy(NodesAtAnyDepth(*body), std::back_inserter(nodes));
  return nodes;
}

// For a node of a specialized graph. Of any other, only an empty reason is final.
bool LacksKernel(const Node& node) {
  if (node.Is<op::While>()) return BodiesOf(node).size() != 2;
  const Role role = RoleOf(node.op());
  return node.Is<op::Opaque>() && CustomOpOf(node.op()) == nullptr && !Routes(role) &&
         role != Role::kTrigger;
}

void NoteLackOfKernel(const Node& node, TensorSupport& support) {
  if (!support.reason.empty()) return;
  const op::Verbatim& op = *node.verbatim();
  support.is_op_known = !op.reason.empty() || node.Is<op::While>();
  support.reason = absl::StrCat("there is no kernel for ", Printable(op.name),
                                op.reason.empty() ? "" : ": ", Printable(op.reason));
}

// Few ops can be spelled without their operands' ranks, which a session would learn from its feeds.
// So an unknown op whose file gives it no rank is taken to keep the shape of its first operand.
Graph WithGuessedRanks(Graph graph) {
  for (Node* node : graph.NodesOf<op::Opaque>()) {
    op::Opaque op = *node->As<op::Opaque>();
    if (!op.reason.empty() || op.role != Role::kNone || !LacksKernel(*node) ||
        node->output_count() == 0 || node->output()->shape().ranked())
      continue;
    op.role = Role::kShapedLikeOperand;
    graph.SetOp(node, std::move(op));
  }
  return graph;
}

double CopyMicroseconds(const Type& type, const Estimator& estimator) {
  if (!type.shape.ranked() || type.dtype == DType::kUnknown || type.is_list()) return 0;
  const Type assumed{type.dtype, AssumeSizes(type.shape)};
  if (!assumed.shape.Validate().ok()) return 0;
  const std::vector<Type> out = {{DType::kF32, Ints{assumed.bytes() / SizeOf(DType::kF32)}}};
  const std::vector<Facts> in = {{out[0]}};
  return estimator.Price({op::Unary{UnaryKind::kRelu}, in, out}).time_us;
}

// The share of a node's time that the reference kernels take, in its bodies too.
double ReferenceShare(const Node& node, const Cost& cost, const Estimator& estimator) {
  if (BodiesOf(node).empty()) return cost.kernel.id == KernelId::kReference ? 1 : 0;
  double all_us = 0, reference_us = 0;
  for (const Node* inner : WithItsBodies(node)) {
    if (!BodiesOf(*inner).empty()) continue;
    const Cost own = estimator.Price(*inner);
    all_us += own.time_us;
    reference_us += ReferenceShare(*inner, own, estimator) * own.time_us;
  }
  return all_us > 0 ? reference_us / all_us : 0;
}

class SupportFinder {
 public:
  SupportFinder(const Model& model, const ExecutionOptions& options)
      : model_(model),
        options_(options),
        estimator_(options.session.device(), Estimator::kAssume) {}

  absl::StatusOr<std::vector<TensorSupport>> Find() {
    ASSIGN_OR_RETURN(const Graph probe, WithEachTensorAsOutput());
    ASSIGN_OR_RETURN(Graph graph, Sized(probe));
    JudgeAndNameNodes(graph);
    for (size_t owner = 0; owner < supports_.size(); ++owner)
      graph.RemoveIfUnused(FindOutput(graph, TagOf(owner)));
    RETURN_IF_ERROR(StripWeightsIfLarge(graph));
    RETURN_IF_ERROR(
        OptimizeToRun(graph, estimator_.device(), options_, model_.extensions.rules).status());
    RETURN_IF_ERROR(AddPrices(graph));
    return std::move(supports_);
  }

 private:
  static std::string TagOf(size_t owner) { return absl::StrCat("<owner ", owner, ">"); }

  absl::StatusOr<Graph> WithEachTensorAsOutput() {
    Graph probe = model_.graph.Clone();
    // A price may do without an op's effects, and a run may not.
    if (const auto expand = probe.source.expand)
      probe.source.expand = [expand](const Node& node, bool) { return expand(node, false); };
    const bool is_fed = !model_.shapes.empty() || !model_.dims.empty();
    ASSIGN_OR_RETURN(const std::vector<Node*> order, TopologicalOrder(probe));
    for (const Node* node : order) {
      if (node->Is<op::Input, op::Output>()) continue;
      for (int i = 0; i < node->output_count(); ++i) {
        Value* value = node->output(i);
        // What follows an unknown op would get real sizes from the runtime that runs it. Feeds give
        // those by their names.
        if (!is_fed && node->Is<op::Opaque>() && value->declared.ranked())
          value->declared = AssumeSizes(value->declared);
        for (const std::string& name : value->aliases) {
          if (model_.inner_tensors && model_.inner_tensors->contains(name)) continue;
          RETURN_IF_ERROR(AddOutput(probe, TagOf(supports_.size()), value));
          NoteWhatIsLoaded(*node, supports_.emplace_back(TensorSupport{.tensor = name}));
        }
      }
    }
    return probe;
  }

  // Specializing hides a dispute, and its assumed sizes may rule out a branch that a run will take.
  static void NoteWhatIsLoaded(const Node& loaded, TensorSupport& support) {
    for (const Node* node : WithItsBodies(loaded)) {
      const auto* opaque = node->As<op::Opaque>();
      if (opaque == nullptr) continue;
      if (opaque->reason.starts_with(kDisputedForm)) support.caveat = opaque->reason;
      if (opaque->reason.empty() && LacksKernel(*node)) NoteLackOfKernel(*node, support);
    }
  }

  // Guesses need not suit the graph, as where a mask must be as long as two other inputs together.
  // So each try makes fewer.
  absl::StatusOr<Graph> Sized(const Graph& probe) const {
    Notes unread;
    ASSIGN_OR_RETURN(const ShapeMap assumed, ChooseShapes(model_, UnknownSizes::kAssume, unread));
    absl::StatusOr<Graph> sized =
        SpecializeToPrice(WithGuessedRanks(probe.Clone()), assumed, model_.values, {model_.trips});
    if (!sized.ok()) sized = SpecializeToPrice(probe, assumed, model_.values, {model_.trips});
    if (!sized.ok()) sized = SpecializeToPrice(probe, model_.shapes, model_.values, {model_.trips});
    return sized;
  }

  void JudgeAndNameNodes(Graph& graph) {
    std::vector<bool> is_owned(graph.id_limit());
    for (size_t owner = 0; owner < supports_.size(); ++owner) {
      TensorSupport& support = supports_[owner];
      const Value* result = FindOutput(graph, TagOf(owner))->input(0);
      support.type = result->facts.type;
      support.copy_us = CopyMicroseconds(support.type, estimator_);
      owners_[TagOf(owner)] = owner;
      for (std::vector<Node*> pending = {result->node()}; !pending.empty();) {
        Node* node = pending.back();
        pending.pop_back();
        if (is_owned[node->id()] || node->Is<op::Input>()) continue;
        is_owned[node->id()] = true;
        for (const Node* inner : WithItsBodies(*node)) {
          if (LacksKernel(*inner)) NoteLackOfKernel(*inner, support);
          if (inner->Is<op::Random>()) support.caveat = "each runtime draws other random numbers";
        }
        graph.Rename(node, absl::StrCat(TagOf(owner), "/", node->id()));
        for (const Value* input : node->inputs()) pending.push_back(input->node());
      }
    }
  }

  absl::Status AddPrices(const Graph& graph) {
    ASSIGN_OR_RETURN(const std::vector<Node*> order, TopologicalOrder(graph));
    std::vector<TensorSupport*> payers(graph.id_limit());
    for (const Node* node : std::views::reverse(order)) {
      const std::vector<std::string>& replaced = node->notes.replaced;
      const std::string_view name = replaced.empty() ? node->name() : replaced.front();
      TensorSupport*& payer = payers[node->id()];
      // A node that is named after an input, as a conversion may be, is paid for by a reader.
      if (const auto owner = owners_.find(name.substr(0, name.find('/'))); owner != owners_.end())
        payer = &supports_[owner->second];
      if (payer == nullptr) continue;
      for (const Value* input : node->inputs()) payers[input->node()->id()] = payer;
      const Cost cost = estimator_.Price(*node);
      payer->time_us += cost.time_us;
      payer->reference_us += ReferenceShare(*node, cost, estimator_) * cost.time_us;
    }
    return absl::OkStatus();
  }

  const Model& model_;
  const ExecutionOptions& options_;
  const Estimator estimator_;
  std::vector<TensorSupport> supports_;
  absl::flat_hash_map<std::string, size_t> owners_;  // By tag.
};

}  // namespace

absl::StatusOr<std::vector<TensorSupport>> SupportOf(const Model& model,
                                                     const ExecutionOptions& options) {
  return SupportFinder(model, options).Find();
}

}  // namespace grapnel
