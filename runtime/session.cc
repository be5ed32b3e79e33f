#include "runtime/session.h"

#include <algorithm>
#include <map>

#include "absl/strings/str_join.h"
#include "base/enum_names.h"
#include "base/status.h"
#include "base/text.h"
#include "graph/custom_op.h"
#include "graph/editing/nesting.h"
#include "graph/op_traits.h"
#include "graph/traversal.h"
#include "kernels/reference/reference.h"
#include "plan/convolution/panels.h"
#include "plan/execution_plan.h"
#include "runtime/session_parts.h"

namespace grapnel {

absl::Status CheckStatic(const Graph& graph) {
  RETURN_IF_ERROR(CheckHasKernels(graph));
  for (const Node* node : graph.nodes()) {
    if (node->verbatim() != nullptr && CustomOpOf(node->op()) == nullptr)
      return Unsupported("what ", node->Label(), " does depends on data");
    for (int i = 0; i < node->output_count(); ++i) {
      const Type& type = node->output(i)->facts.type;
      if (type.is_static()) continue;
      RETURN_IF_ERROR(Within(InferAgain(*node, node->operands()).status(), node->Label()));
      return Unsupported(node->Label(), " has the unknown shape ", type.shape.ToString());
    }
  }
  return absl::OkStatus();
}

// Whether a session for graphs that are not static has a way to run a verbatim node.
static bool MayRunDynamically(const Node& node) {
  const Role role = RoleOf(node.op());
  if (role == Role::kSwitch) return node.inputs().size() == 2;
  if (role == Role::kTrigger) return true;
  if (role == Role::kMerge || role == Role::kPass)
    return !node.inputs().empty() && !ClosesLoop(node);
  if (node.Is<op::Call, op::If>() || (node.Is<op::While>() && BodiesOf(node).size() == 2))
    return true;
  // Its format may yet spell it out, unless it already knew all that it will.
  return (!node.verbatim()->reason.empty() || node.Is<op::While>()) &&
         std::ranges::any_of(node.inputs(), [](const Value* value) {
           return !value->facts.type.is_static() ||
                  (IsIndex(value->dtype()) && !value->facts.KnownInts());
         });
}

static absl::Status CheckKernelsOf(const std::vector<const Node*>& nodes) {
  std::map<std::string, std::string> causes;
  for (const Node* node : nodes) {
    const op::Verbatim* op = node->verbatim();
    if (op == nullptr || CustomOpOf(node->op()) != nullptr || MayRunDynamically(*node)) continue;
    causes.try_emplace(op->name,
                       absl::StrCat(Printable(op->name), " (node ", Quoted(node->name()),
                                    op->reason.empty() ? "" : ": ", Printable(op->reason), ")"));
  }
  if (causes.empty()) return absl::OkStatus();
  return Unsupported("there is no kernel for ",
                     absl::StrJoin(causes, ", ", [](std::string* text, const auto& entry) {
                       *text += entry.second;
                     }));
}

static absl::Status CheckHasWeights(const Graph& graph) {
  if (graph.source.missing_weights.empty()) return absl::OkStatus();
  return Invalid("it can be priced, but cannot run without its weights: ",
                 graph.source.missing_weights);
}

absl::Status CheckHasKernels(const Graph& graph) {
  RETURN_IF_ERROR(CheckHasWeights(graph));
  return CheckKernelsOf(NodesAtAnyDepth(graph));
}

absl::Status CheckMayRun(const Graph& graph) {
  RETURN_IF_ERROR(CheckHasWeights(graph));
  std::vector<const Node*> pending, certain;
  std::ranges::copy(graph.NodesOf<op::Output>(), std::back_inserter(pending));
  std::vector<bool> seen(graph.id_limit());
  while (!pending.empty()) {
    const Node* node = pending.back();
    pending.pop_back();
    if (seen[node->id()]) continue;
    seen[node->id()] = true;
    // Feeds may rule out a branch, replace a default, or settle a shape without its tensor.
    if (node->conditional() || !BodiesOf(*node).empty() || node->Is<op::Input>() ||
        ReadsOnlyShapes(node->op()))
      continue;
    // An op that has a reason to be opaque may be spelled out once its sizes are known.
    const auto* opaque = node->As<op::Opaque>();
    if (opaque != nullptr && opaque->reason.empty() && !Routes(opaque->role))
      certain.push_back(node);
    for (const Value* input : node->inputs()) pending.push_back(input->node());
  }

  return CheckKernelsOf(certain);
}

Device SessionOptions::device() const {
  if (priced_as) return *priced_as;
  if (backend != BackendKind::kCuda) return DeviceOn(HostCpu(threads));
  Device card = DataSheetGpu(precision);
  card.host = std::make_shared<const Device>(HostDevice(threads));
  return card;
}

Device SessionOptions::DeviceOn(const Cpu& cpu) const {
  Device host = DeviceOf(cpu, winograd);
  host.precision = precision;
  host.keeps_inputs_exact = keeps_inputs_exact;
  host.leaves_products_to_onednn = !own_convolutions || !packs_weights;
  return host;
}

void KeepOnlyPackedWeights(Graph& graph, const SessionOptions& options) {
  if (options.backend != BackendKind::kCpu || options.host_backend) return;
  const Device device = options.device();
  if (!device.has_own_products() || device.precision == Precision::kBf16 ||
      device.preferred_kernel == KernelId::kOneDnn)
    return;
  for (Node* node : graph.NodesOf<op::Constant>()) {
    const std::optional<PanelLayout> panels =
        PanelsToKeep(*node->output(), device.lanes, device.threads);
    op::Constant weights = *node->As<op::Constant>();
    if (!panels || weights.value.packing() != nullptr) continue;
    weights.value = panels->Packed(weights.value).value_or(weights.value);
    graph.SetOp(node, weights);
    node->output()->facts.constant = weights.value;
  }
}

absl::StatusOr<std::unique_ptr<Session>> Session::Create(Graph graph,
                                                         const SessionOptions& options) {
  // Sessions that share their packed weights are made from a graph that has been through this.
  if (!options.packed_weights) KeepOnlyPackedWeights(graph, options);
  auto owned = std::make_unique<Graph>(std::move(graph));
  ASSIGN_OR_RETURN(std::unique_ptr<Session> session, Over(*owned, options));
  session->owned_graph_ = std::move(owned);
  return session;
}

absl::StatusOr<std::unique_ptr<Session>> Session::Over(const Graph& graph,
                                                       const SessionOptions& options) {
  const absl::Status is_static = CheckStatic(graph);
  const bool on_card = options.backend == BackendKind::kCuda;
  if (!is_static.ok())
    RETURN_IF_ERROR(on_card || !absl::IsUnimplemented(is_static) ? is_static
                                                                 : CheckHasKernels(graph));
  ASSIGN_OR_RETURN(std::unique_ptr<Session> session, on_card          ? NewGpuSession(options)
                                                     : is_static.ok() ? NewHostSession()
                                                                      : NewDynamicSession());
  session->graph_ = &graph;
  session->pool_ = options.pool;
  const LentPool lent(options.pool);
  RETURN_IF_ERROR(session->Prepare(options));
  return session;
}

absl::StatusOr<TensorMap> Session::Run(const TensorMap& feeds, const RunControl& control) {
  RETURN_IF_ERROR(control.CheckCancelled());
  const LentPool lent(pool_);
  ASSIGN_OR_RETURN(TensorMap results, Compute(feeds, control));
  for (const auto& [name, destination] : control.destinations) {
    const std::string_view bytes = results.at(name).bytes().view;
    if (bytes.data() != destination) std::ranges::copy(bytes, static_cast<char*>(destination));
  }
  return results;
}

Problem ProblemOf(const Node& node, const ExecutionPlan& plan) {
  return {.op = node.op(),
          .in = OperandFacts(node),
          .out = node.output_types(),
          .name = node.name(),
          .kernel = plan.KernelOf(node)};
}

absl::StatusOr<Kernel> PrepareOnBackend(Backend& backend, Problem& problem) {
  if (Holds<op::Opaque>(problem.op)) return Unsupported("no backend takes it");
  if (problem.kernel.id == KernelId::kNone)
    return Kernel{[](const Buffers&) { return absl::OkStatus(); }};
  absl::StatusOr<Kernel> kernel = backend.Prepare(problem);
  if (!absl::IsUnimplemented(kernel.status())) return kernel;
  problem.kernel = {.id = KernelId::kReference, .leaves_card = problem.kernel.leaves_card};
  return reference::ReferenceBackend().Prepare(problem);
}

absl::StatusOr<Kernel> PrepareOnHost(Backend& backend, const Node& node, Problem& problem) {
  return Within(PrepareOnBackend(backend, problem), node.Label());
}

absl::StatusOr<const Tensor*> GivenTensor(const Value& value, const TensorMap& feeds) {
  if (value.facts.constant) return &*value.facts.constant;
  const op::Input& input = *value.node()->As<op::Input>();
  const auto fed = feeds.find(input.tensor);
  if (fed == feeds.end() && !value.node()->inputs().empty() &&
      value.node()->input(0)->facts.constant)
    return &*value.node()->input(0)->facts.constant;
  if (fed == feeds.end()) return Invalid("input ", Quoted(input.tensor), " is not fed");
  if (fed->second.dtype() != input.type.dtype || input.type.shape.Contradicts(fed->second.dims())) {
    return Invalid("input ", Quoted(input.tensor), " is ", input.type.ToString(), ", but is fed ",
                   fed->second.type().ToString());
  }
  return &fed->second;
}

}  // namespace grapnel
