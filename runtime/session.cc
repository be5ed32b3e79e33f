#include "runtime/session.h"

#include <algorithm>
#include <chrono>
#include <map>

#include "absl/strings/str_join.h"
#include "base/memory.h"
#include "base/status.h"
#include "base/text.h"
#include "costs/work.h"
#include "graph/op_traits.h"
#include "kernels/cpu/cpu.h"
#include "kernels/reference/reference.h"

namespace grapnel {
namespace {

absl::Status CheckRunnable(const Graph& graph) {
  std::map<std::string, std::string> examples;
  for (const Node* node : graph.NodesOf<op::Opaque>())
    examples.try_emplace(OpName(node->op()), node->name());
  if (!examples.empty()) {
    const auto describe = [](std::string* text, const auto& entry) {
      absl::StrAppend(text, Printable(entry.first), " (node ", Quoted(entry.second), ")");
    };
    return Unsupported("there is no kernel for ", absl::StrJoin(examples, ", ", describe));
  }
  for (const Node* node : graph.nodes()) {
    for (const Type& type : node->output_types()) {
      if (!type.is_static())
        return Unsupported(node->Label(), " has the unknown shape ", type.shape.ToString());
    }
  }
  return absl::OkStatus();
}

bool NeedsKernel(const Node& node) {
  return !IsFree(node.op()) && std::ranges::any_of(node.output_types(), [](const Type& type) {
    return type.bytes() > 0;
  });
}

}  // namespace

absl::StatusOr<std::unique_ptr<Session>> Session::Create(Graph graph,
                                                         const SessionOptions& options) {
  RETURN_IF_ERROR(CheckRunnable(graph));
  std::unique_ptr<Session> session(new Session);
  session->graph_ = std::move(graph);
  session->outputs_ = session->graph_.NodesOf<op::Output>();
  if (options.backend == BackendKind::kCpu) {
    session->backend_ = std::make_unique<cpu::CpuBackend>(options.device());
  } else {
    session->backend_ = std::make_unique<reference::ReferenceBackend>();
  }
  ASSIGN_OR_RETURN(session->plan_, PlanMemory(session->graph_));
  ASSIGN_OR_RETURN(session->arena_,
                   Within(AllocateBytes(session->plan_.arena_bytes), "running the graph"));
  RETURN_IF_ERROR(session->PrepareKernels());
  return session;
}

absl::Status Session::PrepareKernels() {
  steps_.clear();
  int64_t scratch_bytes = 0;
  for (const Node* node : plan_.order) {
    if (!NeedsKernel(*node)) continue;
    Problem problem{.op = node->op(), .out = node->output_types()};
    for (const Value* value : node->inputs()) problem.in.push_back(value->facts);
    absl::StatusOr<Kernel> kernel = backend_->Prepare(problem);
    if (absl::IsUnimplemented(kernel.status()))
      kernel = reference::ReferenceBackend().Prepare(problem);
    RETURN_IF_ERROR(Within(kernel.status(), node->Label()));
    scratch_bytes = std::max(scratch_bytes, kernel->scratch_bytes);
    Step& step = steps_.emplace_back(node, *std::move(kernel));
    for (int i = 0; i < node->output_count(); ++i)
      step.out.push_back(arena_.get() + plan_.places[node->output(i)].offset);
    for (const Value* value : node->inputs()) {
      const MemoryPlan::Place& place = plan_.places[value];
      const std::optional<Tensor>& constant =
          place.external ? place.external->facts.constant : value->facts.constant;
      step.in.push_back(constant         ? constant->data()
                        : place.external ? nullptr
                                         : arena_.get() + place.offset);
      if (step.in.back() == nullptr) step.fed.push_back(std::ssize(step.in) - 1);
    }
  }
  ASSIGN_OR_RETURN(scratch_, Within(AllocateBytes(scratch_bytes), "the kernels' scratch memory"));
  return absl::OkStatus();
}

absl::StatusOr<const Tensor*> Session::External(const Value* value, const TensorMap& feeds) const {
  const Value* external = plan_.places.at(value).external;
  if (external == nullptr) return nullptr;
  if (external->facts.constant) return &*external->facts.constant;
  const op::Input& input = *external->node()->As<op::Input>();
  const auto fed = feeds.find(input.tensor);
  if (fed == feeds.end()) return Invalid("input ", Quoted(input.tensor), " is not fed");
  if (fed->second.type() != input.type) {
    return Invalid("input ", Quoted(input.tensor), " is ", input.type.ToString(), ", but is fed ",
                   fed->second.type().ToString());
  }
  return &fed->second;
}

absl::Status Session::RunSteps(const TensorMap& feeds) {
  backend_->BeginRun();
  auto start = std::chrono::steady_clock::now();
  for (Step& step : steps_) {
    for (int operand : step.fed) {
      ASSIGN_OR_RETURN(const Tensor* tensor, External(step.node->input(operand), feeds));
      step.in[operand] = tensor->data();
    }
    const absl::Status status = step.kernel.run({step.in, step.out, scratch_.get()});
    if (!status.ok()) return Within(status, step.node->Label());
    const auto end = std::chrono::steady_clock::now();
    step.last_run_us =
        std::chrono::duration<double, std::micro>(end - std::exchange(start, end)).count();
  }
  return absl::OkStatus();
}

absl::StatusOr<TensorMap> Session::Run(const TensorMap& feeds) {
  RETURN_IF_ERROR(RunSteps(feeds));
  if (backend_->EndRunAndAskToRepeat()) {
    RETURN_IF_ERROR(PrepareKernels());
    RETURN_IF_ERROR(RunSteps(feeds));
  }
  TensorMap results;
  for (const Node* output : outputs_) {
    if (output->inputs().empty()) continue;
    const Type& type = output->input(0)->facts.type;
    ASSIGN_OR_RETURN(const Tensor* external, External(output->input(0), feeds));
    const auto* in_arena =
        reinterpret_cast<const char*>(arena_.get()) + plan_.places[output->input(0)].offset;
    const SharedBytes bytes = external
                                  ? external->bytes()
                                  : SharedBytes{std::string_view(in_arena, type.bytes()), arena_};
    ASSIGN_OR_RETURN(results[output->As<op::Output>()->tensor],
                     Tensor::Share(type.dtype, type.shape.sizes(), bytes));
  }
  return results;
}

}  // namespace grapnel
