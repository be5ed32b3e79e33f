#include <algorithm>
#include <chrono>

#include "base/memory.h"
#include "base/status.h"
#include "costs/planner.h"
#include "graph/op_traits.h"
#include "kernels/reference/reference.h"
#include "plan/memory/schedule.h"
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

  int64_t own_bytes() const override { return plan_.arena_bytes + scratch_bytes_; }

 private:
  struct Call {
    Kernel kernel;
    std::vector<const void*> in;
    std::vector<void*> out;
    std::vector<std::pair<size_t, const Value*>> fed;  // The operands that each run's feeds set.
    std::span<const std::byte> streamed_next;
  };

  // A value that may be written to the destination of one of these outputs.
  struct Redirection {
    const Value* value;
    std::vector<const std::string*> outputs;
    void* memory = nullptr;  // In the last run.
  };

  void* AddressOf(const Value* value) const {
    const auto given = redirected_.find(BehindViews(value));
    return given != redirected_.end() ? given->second
                                      : arena_.get() + plan_.places.at(value).offset;
  }

  // Kernels write outputs straight into the caller's memory, unless a Concat is built in place.
  void Redirect(const RunControl& control) {
    bool has_changed = false;
    for (Redirection& redirection : redirections_) {
      void* memory = nullptr;
      for (const std::string* output : redirection.outputs) {
        const auto destination = control.destinations.find(*output);
        if (memory == nullptr && destination != control.destinations.end())
          memory = destination->second;
      }
      has_changed |= std::exchange(redirection.memory, memory) != memory;
    }
    if (!has_changed) return;
    redirected_.clear();
    for (const auto& [value, outputs, memory] : redirections_) {
      if (memory != nullptr) redirected_[value] = memory;
    }
    for (const size_t i : calls_with_outputs_) Address(*steps_[i].node, calls_[i]);
  }

  void ListRedirections() {
    absl::flat_hash_map<const Value*, size_t> positions;
    for (const Node* output : outputs_) {
      if (output->inputs().empty()) continue;
      const Value* value = BehindViews(output->input(0));
      const MemoryPlan::Place& place = plan_.places.at(value);
      if (place.external != nullptr || place.nested_in != nullptr ||
          plan_.BytesInPlace(*value->node()) > 0)
        continue;
      const auto [entry, is_new] = positions.try_emplace(value, redirections_.size());
      if (is_new) redirections_.push_back({value});
      redirections_[entry->second].outputs.push_back(&output->As<op::Output>()->tensor);
    }
    const auto is_listed = [&](const Value* value) {
      return positions.contains(BehindViews(value));
    };
    for (size_t i = 0; i < steps_.size(); ++i) {
      const Node& node = *steps_[i].node;
      bool touches = std::ranges::any_of(node.inputs(), is_listed);
      for (int j = 0; j < node.output_count(); ++j) touches |= is_listed(node.output(j));
      if (touches) calls_with_outputs_.push_back(i);
    }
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
    RETURN_IF_ERROR(PrepareKernels(options));
    ListRedirections();
    return absl::OkStatus();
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
      scratch_bytes_ = std::max(scratch_bytes_, call.kernel.scratch_bytes);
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
    for (size_t i = calls_.size(); i-- > 1;) {
      const std::span<const std::byte> streamed = calls_[i].kernel.streamed;
      calls_[i - 1].streamed_next = streamed.empty() ? calls_[i].streamed_next : streamed;
    }
    ASSIGN_OR_RETURN(scratch_,
                     Within(AllocateBytes(scratch_bytes_), "the kernels' scratch memory"));
    held_bytes_ += scratch_bytes_;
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
      const absl::Status status =
          call.kernel.run({call.in, call.out, scratch_.get(), call.streamed_next});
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
  std::vector<Redirection> redirections_;
  std::vector<size_t> calls_with_outputs_;  // Those that read or write such a value.
  std::vector<Call> calls_;                 // One for each step.
  std::vector<Node*> outputs_;
  std::shared_ptr<std::byte> arena_, scratch_;
  int64_t scratch_bytes_ = 0;
};

}  // namespace

std::unique_ptr<Session> NewHostSession() { return std::make_unique<HostSession>(); }

}  // namespace grapnel
