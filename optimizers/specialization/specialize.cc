#include "optimizers/specialization/specialize.h"

#include <algorithm>
#include <numeric>

#include "absl/strings/str_cat.h"
#include "base/arithmetic.h"
#include "base/status.h"
#include "base/text.h"
#include "graph/addressing/indexing.h"
#include "graph/editing/branches.h"
#include "graph/editing/frames.h"
#include "graph/editing/nesting.h"
#include "graph/infer.h"
#include "graph/op_traits.h"
#include "graph/traversal.h"
#include "optimizers/specialization/body_cache.h"
#include "optimizers/specialization/evaluator.h"
#include "optimizers/specialization/flow.h"

namespace grapnel {
namespace {

bool HasStaticOutputs(const Node& node) {
  for (int i = 0; i < node.output_count(); ++i) {
    if (!node.output(i)->facts.type.is_static()) return false;
  }
  return true;
}

// The sizes that feeds give to the names on their axes.
class NamedSizes {
 public:
  absl::Status Add(const op::Input& input, const Shape& given) {
    RETURN_IF_ERROR(Within(given.Validate(), "input ", Quoted(input.tensor)));
    if (input.type.shape.Contradicts(given)) {
      return Invalid("input ", Quoted(input.tensor), " is ", input.type.shape.ToString(),
                     ", but is fed ", given.ToString());
    }
    const std::vector<std::string> names = SizeNames(input);
    for (int axis = 0; axis < std::min<int>(std::ssize(names), given.rank()); ++axis) {
      if (names[axis].empty()) continue;
      const auto& [size, tensor] =
          sizes_.try_emplace({names[axis], axis}, given[axis], input.tensor).first->second;
      if (size.Contradicts(given[axis])) {
        return Invalid("inputs ", Quoted(tensor), " and ", Quoted(input.tensor), " share the size ",
                       Quoted(names[axis]), " on axis ", axis, ", but are fed ", size.value(),
                       " and ", given[axis].value());
      }
    }
    return absl::OkStatus();
  }

  // A file may declare an opaque node's sizes by the names of an input's.
  void BindDeclaredSizes(Graph& graph) const {
    for (const Node* node : graph.VerbatimNodes()) {
      for (int i = 0; i < node->output_count(); ++i) {
        Shape& shape = node->output(i)->declared;
        for (const auto& [name_and_axis, fed] : sizes_) {
          const auto& [name, axis] = name_and_axis;
          if (axis < shape.rank() && shape[axis] == Dim::Named(name, axis))
            shape.at(axis) = fed.first;
        }
      }
    }
  }

 private:
  // By name and axis: the size, and the first input that was fed it.
  std::map<std::pair<std::string, int>, std::pair<Dim, std::string>> sizes_;
};

// What a training step gives back updated stays an input, even if it is not fed.
bool IsCarried(Part part) { return part == Part::kWeight || part == Part::kState; }

absl::Status SetInputShapes(Graph& graph, const ShapeMap& shapes, bool keeps_defaults) {
  NamedSizes named;
  for (Node* node : graph.NodesOf<op::Input>()) {
    op::Input input = *node->As<op::Input>();
    const auto given = shapes.find(input.tensor);
    if (given == shapes.end()) continue;
    RETURN_IF_ERROR(named.Add(input, given->second));
    input.type.shape = given->second;
    std::vector<Value*> defaults = node->inputs();
    if ((!keeps_defaults && !IsCarried(input.part)) ||
        (!defaults.empty() && defaults[0]->shape() != given->second))
      defaults.clear();
    const std::string name = node->name();
    ASSIGN_OR_RETURN(Node * pinned, graph.Add(name, input, defaults));
    pinned->notes = node->notes;
    graph.ReplaceAllUses(node->output(), pinned->output());
    graph.RedirectWaiters(node, pinned);
    graph.RemoveIfUnused(node);
    graph.Rename(pinned, name);
  }
  named.BindDeclaredSizes(graph);
  return absl::OkStatus();
}

struct Request {
  const TensorMap& values;
  int64_t size_flops = kCheapFlops, flag_flops = kCheapFlops;
  bool trusts_declared_sizes = false;
  BranchObserver observe;
  std::optional<Assumptions> price;
  BodyCache* bodies = nullptr;  // One for a graph and all the graphs within it.
};

absl::Status SpecializeInPlace(Graph& graph, const Request& request);

// Gives each node static outputs where it can, by computing the operands that decide them.
class ShapeResolver {
 public:
  ShapeResolver(Graph& graph, const Request& request)
      : graph_(graph), request_(request), evaluator_(request.values, request.size_flops) {}

  absl::Status Run() {
    ASSIGN_OR_RETURN(const std::vector<Node*> order, TopologicalOrder(graph_));
    const bool has_loops =
        std::ranges::any_of(order, [](const Node* node) { return ClosesLoop(*node); });
    if (has_loops) RETURN_IF_ERROR(graph_.Reinfer());
    for (Node* node : order) RETURN_IF_ERROR(Resolve(node));
    return has_loops ? graph_.Reinfer() : absl::OkStatus();
  }

 private:
  absl::Status Resolve(Node* node) {
    if (node->removed()) return absl::OkStatus();
    if (IsSearch(node->op())) return ResolveSearch(node);
    RETURN_IF_ERROR(graph_.Reinfer(node));
    if (node->verbatim() != nullptr) return ResolveVerbatim(node);
    if (node->Is<op::List>()) return ResolvePartOfSplit(node);
    // Shape parameters mostly come last, so data is evaluated only when they are not enough.
    for (int operand = std::ssize(node->inputs()) - 1; operand >= 0 && !HasStaticOutputs(*node);
         --operand) {
      ASSIGN_OR_RETURN(const bool changed, MakeConstant(node, operand));
      if (changed) RETURN_IF_ERROR(graph_.Reinfer(node));
    }
    return absl::OkStatus();
  }

  // PyTorch exports `split` as a list that is only indexed. As a slice, each part has its own
  // sizes.
  absl::Status ResolvePartOfSplit(Node* node) {
    if (node->As<op::List>()->kind != ListKind::kGet || node->pinned()) return absl::OkStatus();
    Node* split = node->input(0)->node();
    const auto* list = split->As<op::List>();
    if (list == nullptr || list->kind != ListKind::kSplit) return absl::OkStatus();
    Value* whole = split->input(0);
    const int rank = whole->shape().rank();
    const auto axis = ResolveAxis(list->axis, rank);
    RETURN_IF_ERROR(MakeConstant(split, 1).status());
    const std::optional<Ints> sizes = split->input(1)->facts.KnownInts(),
                              at = node->input(1)->facts.KnownInts();
    // What does not add up is left to the list, which says so when it runs.
    if (rank < 1 || !axis.ok() || !sizes || !at || at->size() != 1 || at->front() < 0 ||
        at->front() >= std::ssize(*sizes) || std::ranges::min(*sizes) < 0 ||
        whole->shape()[*axis] !=
            std::accumulate(sizes->begin(), sizes->end(), int64_t{0}, SaturatingAdd))
      return absl::OkStatus();
    Ints begin(rank, 0), size(rank, -1);
    begin[*axis] = std::accumulate(sizes->begin(), sizes->begin() + at->front(), int64_t{0});
    size[*axis] = (*sizes)[at->front()];
    ASSIGN_OR_RETURN(
        Node * part,
        graph_.Add(node->name(), op::Slice{},
                   {whole, graph_.AddConstant(node->name() + "/begin", Tensor::Indices(begin)),
                    graph_.AddConstant(node->name() + "/size", Tensor::Indices(size))}));
    graph_.ReplaceAllUses(node->output(), part->output());
    return absl::OkStatus();
  }

  // One that reads only constants and sizes is made now.
  absl::Status ResolveSearch(Node* node) {
    const TensorMap no_feeds;
    Evaluator evaluator(no_feeds, kCheapFlops);
    RETURN_IF_ERROR(graph_.Reinfer(node));
    for (int i = 0; i < node->output_count() && !node->pinned(); ++i) {
      const std::optional<Tensor> found = evaluator.Get(node->output(i)).value_or(std::nullopt);
      if (!found || node->conditional()) break;
      graph_.ReplaceAllUses(node->output(i), graph_.AddConstant(node->name() + "/value", *found));
    }
    // A bound is a guess like a declared size, and may not suit the nodes that follow either.
    if (!request_.price || !request_.trusts_declared_sizes) return absl::OkStatus();
    Op op = node->op();
    SearchOf(op)->at_bound = true;
    graph_.SetOp(node, std::move(op));
    return graph_.Reinfer(node);
  }

  absl::Status ResolveVerbatim(Node* node) {
    const size_t bodies = BodiesOf(*node).size();
    const bool is_undecided =
        node->Is<op::If>() && !node->inputs().empty() && !node->input(0)->facts.constant;
    if (is_undecided || (node->Is<op::While>() && bodies == 2)) {
      const TensorMap none;
      // A limit of the trips may be computed from sizes, as Keras's is.
      Evaluator from_sizes(none, kCheapFlops);
      for (int i = 0; node->Is<op::While>() && i < std::ssize(node->inputs()); ++i) {
        const Value* value = node->input(i);
        if (!IsIndex(value->dtype()) || value->facts.type.is_list() || value->shape().rank() != 0 ||
            value->facts.constant || value->node()->conditional())
          continue;
        if (const std::optional<Tensor> limit = from_sizes.Get(value).value_or(std::nullopt))
          graph_.SetInput(node, i, graph_.AddConstant(value->node()->name() + "/value", *limit));
      }
      Request inner{none, request_.size_flops, request_.flag_flops, request_.trusts_declared_sizes};
      inner.bodies = request_.bodies;
      if (request_.price) inner.price = {request_.price->trips};
      SpecializeFlow(graph_, node, inner.price.value_or(Assumptions()).trips, *inner.bodies,
                     [&](Graph& body) { return SpecializeInPlace(body, inner); });
      RETURN_IF_ERROR(inner.bodies->status());
    }
    for (int i = 0; request_.trusts_declared_sizes && i < node->output_count(); ++i) {
      // A loop that can run needs no guesses.
      if (request_.price || !IsRunnableFlow(node->op())) node->output(i)->TrustDeclaredSizes();
    }
    const auto* opaque = node->As<op::Opaque>();
    const bool may_expand = opaque != nullptr
                                ? !opaque->reason.empty() && bodies == 0 && !opaque->custom
                                : node->Is<op::While>() && bodies == 1;
    return may_expand && graph_.source.expand ? Expand(node) : absl::OkStatus();
  }

  // A loop is spelled once for each set of types, so that the cache knows its new bodies again.
  absl::StatusOr<BodyCache::Body> Spelled(const Node& node) const {
    const auto spell = [&] { return graph_.source.expand(node, request_.price.has_value()); };
    if (!node.Is<op::While>()) return spell();
    std::vector<BodyCache::Operand> operands;
    for (const Value* value : node.inputs()) operands.push_back({value->facts.type.KnownPart()});
    return request_.bodies->Get(BodiesOf(node)[0], operands, spell);
  }

  // Replaces a node with our ops, if its format can spell it now.
  absl::Status Expand(Node* node) {
    absl::StatusOr<std::shared_ptr<const Graph>> body = Spelled(*node);
    for (int operand = std::ssize(node->inputs()) - 1;
         operand > 0 && absl::IsUnimplemented(body.status()); --operand) {
      ASSIGN_OR_RETURN(const bool changed, MakeConstant(node, operand));
      if (changed) body = Spelled(*node);
    }
    // A branch need not suit operands for which it is never taken.
    if (absl::IsUnimplemented(body.status()) || (!body.ok() && node->conditional())) {
      Op op = node->op();
      VerbatimOf(op)->reason = body.status().message();
      graph_.SetOp(node, std::move(op));
      return absl::OkStatus();
    }
    if (!body.ok()) return Within(body.status(), node->Label());
    // Any effects are now its body's.
    Op spelled = node->op();
    VerbatimOf(spelled)->pure = true;
    graph_.SetOp(node, std::move(spelled));
    const int first_id = graph_.id_limit();
    RETURN_IF_ERROR(Inline(graph_, node, **body).status());
    for (int id = first_id, end = graph_.id_limit(); id < end; ++id)
      RETURN_IF_ERROR(Resolve(graph_.node(id)));
    return absl::OkStatus();
  }

  // False unless the operand may decide a shape, and its value can be computed.
  absl::StatusOr<bool> MakeConstant(Node* node, int operand) {
    Value* value = node->input(operand);
    const bool may_shape = IsIndex(value->dtype()) || node->Is<op::Range>() ||
                           (node->Is<op::Interpolate>() && operand == 1);
    if (!may_shape || value->facts.constant ||
        !std::ranges::all_of(node->inputs(),
                             [](const Value* other) { return other->facts.type.is_static(); }) ||
        value->shape().elements().value() > kMaxOutputs)
      return false;
    ASSIGN_OR_RETURN(std::optional<Tensor> tensor, evaluator_.Get(value));
    if (!tensor && request_.price && request_.price->measure && node->verbatim() == nullptr) {
      tensor = request_.price->measure(value->name());
      if (tensor && tensor->type() != value->facts.type) return false;
      // The work that leads to it is still to be priced.
      if (tensor) RETURN_IF_ERROR(AddOutput(graph_, "^size " + value->name(), value));
    }
    if (tensor)
      graph_.SetInput(node, operand, graph_.AddConstant(value->node()->name() + "/value", *tensor));
    return tensor.has_value();
  }

  Graph& graph_;
  const Request& request_;
  Evaluator evaluator_;
};

// Whether all its opaque nodes are control flow, or may yet be spelled in our ops.
bool MayRunWhole(const Graph& graph) {
  return std::ranges::all_of(graph.NodesOf<op::Opaque>(), [](const Node* node) {
    const op::Opaque& op = *node->As<op::Opaque>();
    return Routes(op.role) || op.role == Role::kTrigger || !op.reason.empty() || op.custom;
  });
}

absl::Status SpecializeInPlace(Graph& graph, const Request& request) {
  // A loop with an unknown op cannot run. A trial can still check its other nodes, if they stay in
  // this graph and do not become the body of a While.
  if (request.price || !request.trusts_declared_sizes || MayRunWhole(graph))
    RETURN_IF_ERROR(RaiseFrames(graph));
  // A flag may follow from shapes, and shapes from the branch that it picks.
  for (int64_t revision = -1; revision != graph.revision();) {
    RETURN_IF_ERROR(InlineCalls(graph));
    RETURN_IF_ERROR(ShapeResolver(graph, request).Run());
    revision = graph.revision();
    Evaluator evaluator(request.values, request.flag_flops);
    RETURN_IF_ERROR(ResolveBranches(
        graph, [&](const Value* flag) { return evaluator.Get(flag).value_or(std::nullopt); },
        request.observe));
    graph.Prune(/*keep_inputs=*/false);
  }
  return absl::OkStatus();
}

absl::StatusOr<Graph> SpecializedCopy(const Graph& graph, const ShapeMap& shapes, Request request) {
  BodyCache bodies(graph);
  request.bodies = &bodies;
  Graph copy = graph.Clone();
  RETURN_IF_ERROR(SetInputShapes(copy, shapes, /*keeps_defaults=*/false));
  const std::vector<Node*> inputs = copy.NodesOf<op::Input>();
  // Feeding the gradient of one possible loss makes those of the others zeros.
  const bool is_loss_chosen = std::ranges::any_of(inputs, [](const Node* input) {
    return input->inputs().empty() && input->As<op::Input>()->part == Part::kGradient;
  });
  for (Node* input : inputs) {
    const Part part = input->As<op::Input>()->part;
    if (input->inputs().empty() || IsCarried(part)) continue;
    copy.SetOp(input,
               part == Part::kGradient && is_loss_chosen ? Op(op::FillLike{}) : Op(op::Identity{}));
  }
  RETURN_IF_ERROR(SpecializeInPlace(copy, request));
  return copy;
}

absl::StatusOr<Graph> TrustingCopy(const Graph& graph, const ShapeMap& shapes, Request request) {
  request.flag_flops = int64_t{1} << 29;
  request.trusts_declared_sizes = true;
  absl::StatusOr<Graph> trusting = SpecializedCopy(graph, shapes, request);
  if (trusting.ok()) return trusting;
  request.trusts_declared_sizes = false;
  return SpecializedCopy(graph, shapes, request);
}

}  // namespace

absl::Status PinShapes(Graph& graph, const ShapeMap& shapes) {
  RETURN_IF_ERROR(SetInputShapes(graph, shapes, /*keeps_defaults=*/true));
  return graph.Reinfer();
}

absl::Status CheckInputShapes(const Graph& graph, const ShapeMap& shapes) {
  NamedSizes named;
  for (const Node* node : graph.NodesOf<op::Input>()) {
    const op::Input& input = *node->As<op::Input>();
    if (shapes.contains(input.tensor)) RETURN_IF_ERROR(named.Add(input, shapes.at(input.tensor)));
  }
  return absl::OkStatus();
}

absl::StatusOr<Graph> Specialize(const Graph& graph, const ShapeMap& shapes,
                                 const TensorMap& values, int64_t flops) {
  return SpecializedCopy(graph, shapes, {values, flops, flops});
}

absl::StatusOr<Graph> SpecializeAsDeclared(const Graph& graph, const ShapeMap& shapes,
                                           const TensorMap& values, const BranchObserver& observe) {
  return TrustingCopy(graph, shapes, {.values = values, .observe = observe});
}

absl::StatusOr<Graph> SpecializeToPrice(const Graph& graph, const ShapeMap& shapes,
                                        const TensorMap& values, const Assumptions& assumptions) {
  return TrustingCopy(graph, shapes, {.values = values, .price = assumptions});
}

ShapeMap ShapesOf(const TensorMap& values) {
  ShapeMap shapes;
  for (const auto& [name, tensor] : values) shapes[name] = tensor.dims();
  return shapes;
}

}  // namespace grapnel
