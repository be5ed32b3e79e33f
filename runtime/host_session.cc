#include <algorithm>
#include <chrono>

#include "base/memory.h"
#include "base/status.h"
#include "costs/planner.h"
#include "graph/op_traits.h"
#include "kernels/reference/reference.h"
#include "runtime/session_parts.h"

namespace grapnel {
namespace {

class HostSession : public Session {
 public:
  absl::StatusOr<TensorMap> Compute(const TensorMap& feeds, const RunControl& control) override {
    RETURN_IF_ERROR(RunSteps(feeds, control, /*updates=*/false));
    // They may overwrite the feeds, so they run last, and are not cancelled half way.
    if (plan_.updated_bytes > 0) RETURN_IF_ERROR(RunSteps(feeds, control, /*updates=*/true));
    TensorMap results;
    for (const Node* output : outputs_) {
      if (output->inputs().empty()) continue;
      const Type& type = output->input(0)->facts.type;
      const MemoryPlan::Place& place = plan_.places.at(output->input(0));
      SharedBytes bytes{{static_cast<const char*>(AddressOf(output->input(0))),
                         static_cast<size_t>(type.bytes())},
                        arena_};
      if (place.external != nullptr) {
        ASSIGN_OR_RETURN(const Tensor* given, GivenTensor(*place.external, feeds));
        bytes = given->bytes();
      }
      ASSIGN_OR_RETURN(results[output->As<op::Output>()->tensor],
                       Tensor::Share(type.dtype, type.shape.sizes(), bytes));
    }
    return results;
  }

 private:
  struct Call {
    Kernel kernel;
    std::vector<const void*> in;
    std::vector<void*> out;
    std::vector<std::pair<size_t, const Value*>> fed;  // The operands that each run's feeds set.
  };

  // The value that a kernel wrote, behind any views of it.
  static const Value* Written(const Value* value) {
    while (IsView(value->node()->op())) value = value->node()->input(value->index());
    return value;
  }

  void* AddressOf(const Value* value) const {
    const auto given = redirected_.find(Written(value));
    return given != redirected_.end() ? given->second
                                      : arena_.get() + plan_.places.at(value).offset;
  }

  // Kernels write outputs straight into the caller's memory, unless a Concat is built in place.
  void Redirect(const RunControl& control) {
    if (redirected_.empty() && control.destinations.empty()) return;
    redirected_.clear();
    for (const Node* output : outputs_) {
      const auto destination = control.destinations.find(output->As<op::Output>()->tensor);
      if (destination == control.destinations.end()) continue;
      const Value* value = Written(output->input(0));
      const MemoryPlan::Place& place = plan_.places.at(value);
      if (place.external == nullptr && place.nested_in == nullptr &&
          plan_.BytesInPlace(*value->node()) == 0)
        redirected_.try_emplace(value, destination->second);
    }
    for (size_t i = 0; i < calls_.size(); ++i) Address(*steps_[i].node, calls_[i]);
  }

  void Address(const Node& node, Call& call) const {
    for (size_t i = 0; i < call.out.size(); ++i) call.out[i] = AddressOf(node.output(i));
    for (size_t i = 0; i < call.in.size(); ++i) {
      if (plan_.places.at(node.input(i)).external == nullptr && !node.input(i)->facts.constant)
        call.in[i] = AddressOf(node.input(i));
    }
  }

  absl::Status Prepare(const SessionOptions& options) override {
    outputs_ = graph().NodesOf<op::Output>();
    packs_weights_ = options.packs_weights;
    host_backend_ = options.host_backend;
    const Device device = options.device();

    if (options.backend == BackendKind::kCpu) backend_ = NewCpuBackend(device.threads);
    ASSIGN_OR_RETURN(
        plan_, MakePlan(graph(), device,
                        {.reference_only = !backend_, .beside_plugin = host_backend_ != nullptr}));
    if (!backend_) backend_ = std::make_unique<reference::ReferenceBackend>();
    ASSIGN_OR_RETURN(arena_, Within(AllocateBytes(plan_.arena_bytes), "running the graph"));
    return PrepareKernels(options);
  }

  absl::StatusOr<Kernel> AddStep(const Node& node, Problem& problem) {
    absl::StatusOr<Kernel> kernel =
        host_backend_ ? Within(host_backend_->Prepare(problem), node.Label()) : Unsupported();
    const bool is_plugin = !absl::IsUnimplemented(kernel.status());
    if (!is_plugin) kernel = PrepareOnHost(*backend_, node, problem);
    if (kernel.ok())
      steps_.push_back({&node, is_plugin ? "plugin" : problem.kernel.Name(), kernel->engine});
    return kernel;
  }

  absl::Status PrepareKernels(const SessionOptions& options) {
    int64_t scratch_bytes = 0;
    held_bytes_ = plan_.weight_bytes + plan_.input_bytes + plan_.arena_bytes - plan_.updated_bytes;
    for (const Node* node : plan_.order) {
      if (plan_.KernelOf(*node).id == KernelId::kNone) continue;
      Call& call = calls_.emplace_back();
      Problem problem = ProblemOf(*node, plan_);
      for (const Value* value : node->inputs())
        problem.in_pitches.push_back(plan_.places[value].pitch);
      for (Facts& operand : problem.in) {
        if (!packs_weights_ && problem.kernel.id != KernelId::kNarrowWeights &&
            IsFloat(operand.dtype()) && operand.shape().rank() > 1)
          operand.constant.reset();
      }
      problem.packed_weights = options.packed_weights.get();
      problem.seeds = options.seeds;
      problem.out_pitch = plan_.places[node->output()].pitch;
      ASSIGN_OR_RETURN(call.kernel, AddStep(*node, problem));
      held_bytes_ += call.kernel.packed_bytes;
      scratch_bytes = std::max(scratch_bytes, call.kernel.scratch_bytes);
      call.out.resize(node->output_count());
      for (const Value* value : node->inputs()) {
        const Value* external = plan_.places[value].external;
        const std::optional<Tensor>& constant = (external ? external : value)->facts.constant;
        if (external && !constant) call.fed.emplace_back(call.in.size(), external);
        const bool is_read = std::ssize(call.in) != call.kernel.unread_operand;
        call.in.push_back(constant && is_read ? constant->data() : nullptr);
      }
      Address(*node, call);
    }
    ASSIGN_OR_RETURN(scratch_, Within(AllocateBytes(scratch_bytes), "the kernels' scratch memory"));
    held_bytes_ += scratch_bytes;
    return absl::OkStatus();
  }

  absl::Status RunSteps(const TensorMap& feeds, const RunControl& control, bool updates) {
    if (!updates) Redirect(control);
    backend_->BeginRun();
    auto start = std::chrono::steady_clock::now();
    for (size_t i = 0; i < calls_.size(); ++i) {
      if (steps_[i].node->Is<op::Update>() != updates) continue;
      if (!updates) RETURN_IF_ERROR(control.CheckCancelled());
      Call& call = calls_[i];
      for (const auto& [operand, input] : call.fed) {
        ASSIGN_OR_RETURN(const Tensor* tensor, GivenTensor(*input, feeds));
        call.in[operand] = tensor->data();
      }
      const absl::Status status = call.kernel.run({call.in, call.out, scratch_.get()});
      if (!status.ok()) return Within(status, steps_[i].node->Label());
      if (!packs_weights_) ForgetAllPages();
      const auto end = std::chrono::steady_clock::now();
      steps_[i].last_run_us =
          std::chrono::duration<double, std::micro>(end - std::exchange(start, end)).count();
    }
    return absl::OkStatus();
  }

  bool packs_weights_ = true;
  ExecutionPlan plan_;
  std::unique_ptr<Backend> backend_;
  std::shared_ptr<Backend> host_backend_;
  absl::flat_hash_map<const Value*, void*> redirected_;
  std::vector<Call> calls_;  // One for each step.
  std::vector<Node*> outputs_;
  std::shared_ptr<std::byte> arena_, scratch_;
};

}  // namespace

std::unique_ptr<Session> NewHostSession() { return std::make_unique<HostSession>(); }

}  // namespace grapnel
