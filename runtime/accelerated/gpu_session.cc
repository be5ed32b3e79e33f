#include <algorithm>
#include <ranges>

#include "absl/cleanup/cleanup.h"
#include "base/status.h"
#include "base/text.h"
#include "costs/planner.h"
#include "kernels/cpu/cpu.h"
#include "kernels/cuda/prepare.h"
#include "kernels/cuda/tuning/stopwatch.h"
#include "plan/tables/gpu_storage.h"
#include "plan/tables/kernel_tables.h"
#include "runtime/accelerated/gpu_arena.h"
#include "runtime/accelerated/gpu_weights.h"
#include "runtime/accelerated/host_detour.h"
#include "runtime/card_session.h"
#include "runtime/session_parts.h"

namespace grapnel {
namespace {

absl::Status CheckCardTensors(const cuda::Gpu& gpu, const Graph& graph, const CardRun& run) {
  const auto check = [&](std::string_view role, const std::map<std::string, CardTensor>& tensors,
                         const std::map<std::string, Type>& types) -> absl::Status {
    for (const auto& [name, tensor] : tensors) {
      const auto type = types.find(name);
      if (type == types.end()) return Invalid("there is no ", role, " ", Quoted(name));
      if (tensor.type != type->second) {
        return Invalid(role, " ", Quoted(name), " is ", type->second.ToString(), ", but is given ",
                       tensor.type.ToString());
      }
      if (tensor.type.bytes() > 0 && !gpu.IsOnCard(tensor.data))
        return Invalid("the memory for ", role, " ", Quoted(name), " is not on the card");
    }
    return absl::OkStatus();
  };
  std::map<std::string, Type> inputs, outputs;
  for (const Node* node : graph.NodesOf<op::Input>())
    inputs[node->As<op::Input>()->tensor] = node->output()->facts.type;
  for (const Node* node : graph.NodesOf<op::Output>()) {
    if (!node->inputs().empty())
      outputs[node->As<op::Output>()->tensor] = node->input(0)->facts.type;
  }
  RETURN_IF_ERROR(check("input", run.feeds, inputs));
  return check("output", run.destinations, outputs);
}

// The first run waits after each step, so that a failure names its node. Later runs replay each
// stretch between host detours as one CUDA graph.
class GpuSession : public CardSession {
 public:
  explicit GpuSession(std::shared_ptr<cuda::Gpu> gpu) : gpu_(std::move(gpu)) {}
  ~GpuSession() override { closing_ = gpu_->Enter(); }

  absl::StatusOr<TensorMap> Compute(const TensorMap& feeds, const RunControl&) override {
    const cuda::Gpu::Scope scope = gpu_->Enter();
    RETURN_IF_ERROR(Execute(feeds, {}, /*waits=*/true));
    TensorMap results;
    for (auto& [output, tensor] : fetched_) {
      const MemoryPlan::Place& place = plan_.places.at(output->input(0));
      if (place.external != nullptr) {
        ASSIGN_OR_RETURN(const Tensor* given, GivenTensor(*place.external, feeds));
        tensor = given->Reshaped(output->input(0)->shape().sizes());
      } else {
        RETURN_IF_ERROR(
            Within(gpu_->Download(tensor.mutable_data(), arena_.AddressOf(*output->input(0)),
                                  tensor.type().bytes()),
                   output->Label()));
      }
      results[output->As<op::Output>()->tensor] = tensor;
    }
    return results;
  }

  absl::Status RunOnCard(const TensorMap& feeds, const CardRun& run) override {
    const cuda::Gpu::Scope scope = gpu_->Enter();
    RETURN_IF_ERROR(CheckCardTensors(*gpu_, graph(), run));
    RETURN_IF_ERROR(gpu_->RunAfter(run.stream));
    absl::Status status = Execute(feeds, run, /*waits=*/false);
    if (status.ok()) status = Deliver(feeds, run);
    // Also after a failure, since the caller's memory may still be in use.
    status.Update(gpu_->RunBefore(run.stream));
    return status;
  }

  absl::StatusOr<std::optional<double>> TimeOnDevice(bool by_step) override {
    const cuda::Gpu::Scope scope = gpu_->Enter();
    ASSIGN_OR_RETURN(const double total_us, Time(0, calls_.size(), whole_stopwatch_));
    for (size_t i = 0; by_step && i < calls_.size(); ++i) {
      ASSIGN_OR_RETURN(steps_[i].last_run_us,
                       Within(Time(i, i + 1, calls_[i].stopwatch), Label(i, i + 1)));
    }
    // A step alone reads whatever later steps have left in its operands' place.
    if (by_step) RETURN_IF_ERROR(ClearFaults());
    return total_us;
  }

 private:
  struct Call {
    cuda::Recipe recipe;
    std::optional<HostDetour> detour;
    cuda::Addresses at;
    std::vector<cuda::Memory> constants;
    std::optional<cuda::Stopwatch> stopwatch;
  };
  struct Stretch {
    size_t begin, end;
    cuda::Gpu::Recording replay;
  };

  static const CardTensor* FedOnCard(const Value& given, const CardRun& run) {
    if (given.facts.constant) return nullptr;
    const auto fed = run.feeds.find(given.node()->As<op::Input>()->tensor);
    return fed == run.feeds.end() ? nullptr : &fed->second;
  }

  // The recordings hold addresses of our own, so a tensor on the card is copied too.
  absl::Status CopyGiven(void* to, const Value& given, const TensorMap& feeds, const CardRun& run) {
    if (const CardTensor* fed = FedOnCard(given, run)) {
      if (KnownBytes(given) == 0) return absl::OkStatus();
      return Within(gpu_->CopyWithin(to, fed->data, KnownBytes(given)), given.node()->Label());
    }
    ASSIGN_OR_RETURN(const Tensor* fed, GivenTensor(given, feeds));
    return Within(gpu_->Upload(static_cast<std::byte*>(to), fed->data(), KnownBytes(given)),
                  given.node()->Label());
  }

  absl::Status Execute(const TensorMap& feeds, const CardRun& run, bool waits) {
    for (const Value* input : inputs_)
      RETURN_IF_ERROR(CopyGiven(fed_[input].get(), *input, feeds, run));
    RETURN_IF_ERROR(has_run_ ? Replay(waits) : RunStepByStep());
    has_run_ = true;
    return CheckFaults();
  }

  absl::Status Deliver(const TensorMap& feeds, const CardRun& run) {
    for (const Node* output : std::views::keys(fetched_)) {
      const Value& value = *output->input(0);
      const auto found = run.destinations.find(output->As<op::Output>()->tensor);
      if (found == run.destinations.end() || KnownBytes(value) == 0) continue;
      const Value* given = plan_.places.at(&value).external;
      void* to = found->second.data;
      RETURN_IF_ERROR(given != nullptr
                          ? CopyGiven(to, *given, feeds, run)
                          : Within(gpu_->CopyWithin(to, arena_.AddressOf(value), KnownBytes(value)),
                                   output->Label()));
    }
    return absl::OkStatus();
  }

  absl::Status Prepare(const SessionOptions& options) override {
    const cuda::Gpu::Scope scope = gpu_->Enter();
    card_ = absl::StrCat(gpu_->card(), ", ", gpu_->libraries());
    ASSIGN_OR_RETURN(plan_, MakePlan(graph(), options.device()));
    if (options.precision == Precision::kFp32)
      channels_first_ = ValuesToStoreChannelsFirst(graph(), plan_.kernels);
    RETURN_IF_ERROR(PrepareCalls(options));
    RETURN_IF_ERROR(AllocateArena());
    PackedWeights own;
    PackedWeights& weights = options.packed_weights ? *options.packed_weights : own;
    for (size_t i = 0; i < calls_.size(); ++i)
      RETURN_IF_ERROR(Within(SetUp(i, weights), Label(i, i + 1)));
    for (const Node* output : graph().NodesOf<op::Output>()) {
      if (output->inputs().empty()) continue;
      const Value* value = output->input(0);
      ASSIGN_OR_RETURN(const cuda::Memory memory,
                       Within(gpu_->AllocatePinned(KnownBytes(*value)), output->Label()));
      const std::string_view bytes(reinterpret_cast<const char*>(memory.get()), KnownBytes(*value));
      ASSIGN_OR_RETURN(Tensor tensor,
                       Tensor::Share(value->dtype(), value->shape().sizes(), {bytes, memory}));
      fetched_.emplace_back(output, std::move(tensor));
    }
    return absl::OkStatus();
  }

  cuda::Task TaskOf(const Node& node, const SessionOptions& options) const {
    const auto element_of = [&](const Value* value) {
      if (!plan_.narrowed.contains(value)) return cuda::ElementOf(value->dtype());
      return options.precision == Precision::kFp16 ? cuda::Element::kF16 : cuda::Element::kBF16;
    };
    cuda::Task task{ProblemOf(node, plan_), {}, {}, {options.precision, options.winograd}};
    task.seeds = options.seeds;
    for (const Value* value : node.inputs()) {
      const Value* given = plan_.places.at(value).external;
      task.operands.push_back({cuda::Slot::kOperand, std::ssize(task.operands), element_of(value),
                               given != nullptr && given->facts.constant,
                               channels_first_.contains(value)});
    }
    for (int i = 0; i < node.output_count(); ++i)
      task.outputs.push_back({cuda::Slot::kOutput, i, element_of(node.output(i)), false,
                              channels_first_.contains(node.output(i))});
    return task;
  }

  absl::Status PrepareCalls(const SessionOptions& options) {
    cuda::AutotuneCache cache(options.autotune_cache, notes_);
    const absl::Cleanup save = [&] { cache.Save(); };
    cuda::Tuner tuner(*gpu_, cache);
    host_ = std::make_unique<cpu::CpuBackend>(options.threads);
    std::vector<const Node*> on_host;
    std::vector<size_t> troubled;
    for (const Node* node : plan_.order) {
      if (plan_.KernelOf(*node).id == KernelId::kNone) continue;
      Call& call = calls_.emplace_back();
      cuda::Task task = TaskOf(*node, options);
      if (task.kernel.leaves_card || node->Is<op::Opaque>()) {
        ASSIGN_OR_RETURN(call.detour, HostDetour::Create(*host_, *node, task));
        on_host.push_back(node);
      } else {
        ASSIGN_OR_RETURN(call.recipe, Within(cuda::Prepare(task, tuner), node->Label()));
      }
      if (!call.recipe.trouble.empty()) troubled.push_back(steps_.size());
      steps_.push_back({node, task.kernel.Name(), call.recipe.engine});
    }
    if (!troubled.empty()) {
      notes_.push_back(absl::StrCat(troubled.size(), " of ", calls_.size(),
                                    " nodes run on far slower kernels than they should, such as ",
                                    steps_[troubled[0]].node->Label(), ": ",
                                    calls_[troubled[0]].recipe.trouble));
    }
    if (!on_host.empty()) {
      notes_.push_back(absl::StrCat(
          on_host.size(), " of ", calls_.size(), " nodes run on the CPU, such as ",
          on_host[0]->Label(), ": there is no GPU kernel for ",
          *GpuRefusal(on_host[0]->op(), OperandFacts(*on_host[0]), on_host[0]->output_types())));
    }
    return absl::OkStatus();
  }

  absl::Status AllocateArena() {
    std::vector<int64_t> scratch_bytes;
    size_t hungriest = 0;
    const auto need = [&](size_t i) {
      return SaturatingAdd(calls_[i].recipe.scratch_bytes(), KnownBytes(*steps_[i].node->output()));
    };
    for (size_t i = 0; i < calls_.size(); ++i) {
      scratch_bytes.push_back(calls_[i].recipe.scratch_bytes());
      if (need(i) > need(hungriest)) hungriest = i;
    }
    const auto allocate = [&]() -> absl::Status {
      RETURN_IF_ERROR(arena_.Allocate(*gpu_, plan_, scratch_bytes));
      ASSIGN_OR_RETURN(faults_, gpu_->Allocate(FaultBytes()));
      return absl::OkStatus();
    };
    RETURN_IF_ERROR(Within(
        allocate(), "the arena",
        calls_.empty() ? "" : ", whose largest part is for " + Label(hungriest, hungriest + 1)));
    return ClearFaults();
  }

  absl::Status SetUp(size_t index, PackedWeights& weights) {
    Call& call = calls_[index];
    const Node& node = *steps_[index].node;
    call.at = {.scratch = arena_.ScratchOf(index),
               .fault = faults_.get() + index * sizeof(int32_t)};
    for (int i = 0; i < node.output_count(); ++i)
      call.at.outputs.push_back(arena_.AddressOf(*node.output(i)));
    GpuWeights constants{*gpu_, weights, call.recipe};
    for (const Value* operand : node.inputs()) {
      const Value* given = plan_.places.at(operand).external;
      constants.operands.push_back(given != nullptr ? given->facts.constant : std::nullopt);
    }
    const auto hold = [&](cuda::Slot::Kind kind, int at) -> absl::StatusOr<std::byte*> {
      ASSIGN_OR_RETURN(call.constants.emplace_back(), constants.MemoryOf({kind, at}));
      return call.constants.back().get();
    };
    for (int i = 0; i < node.inputs().size(); ++i) {
      std::byte*& address = call.at.operands.emplace_back();
      if (!(call.detour ? HostDetour::NeedsOnCard(node, i)
                        : call.recipe.ReadsEachRun(cuda::Slot::kOperand, i)))
        continue;
      ASSIGN_OR_RETURN(address, constants.operands[i] ? hold(cuda::Slot::kOperand, i)
                                                      : AddressOf(*node.input(i)));
    }
    call.at.kept.resize(call.recipe.kept().size());
    for (int i = 0; i < call.at.kept.size(); ++i) {
      if (!call.recipe.ReadsEachRun(cuda::Slot::kKept, i)) continue;
      ASSIGN_OR_RETURN(call.at.kept[i], hold(cuda::Slot::kKept, i));
    }
    return gpu_->Wait();
  }

  // Of a value that is computed or fed. An input gets its memory when it is first asked for.
  absl::StatusOr<std::byte*> AddressOf(const Value& value) {
    const Value* input = plan_.places.at(&value).external;
    if (input == nullptr) return arena_.AddressOf(value);
    if (!fed_.contains(input)) {
      ASSIGN_OR_RETURN(fed_[input], gpu_->Allocate(KnownBytes(*input)));
      inputs_.push_back(input);
    }
    return fed_[input].get();
  }

  std::string Label(size_t begin, size_t end) const {
    const std::string first = steps_[begin].node->Label();
    return end == begin + 1 ? first
                            : absl::StrCat("from ", first, " to ", steps_[end - 1].node->Label());
  }

  absl::Status Enqueue(size_t index) {
    Call& call = calls_[index];
    return call.detour ? call.detour->Run(*gpu_, call.at) : call.recipe.EnqueueRun(*gpu_, call.at);
  }

  absl::Status RunStepByStep() {
    for (size_t i = 0; i < calls_.size(); ++i) {
      absl::Status status = Enqueue(i);
      status.Update(gpu_->Wait());
      RETURN_IF_ERROR(Within(status, Label(i, i + 1)));
    }
    return absl::OkStatus();
  }

  absl::Status Enqueue(size_t begin, size_t end) {
    for (size_t i = begin; i < end; ++i) RETURN_IF_ERROR(Within(Enqueue(i), Label(i, i + 1)));
    return absl::OkStatus();
  }

  // Of one step or of all. A detour cannot be recorded, so its time includes the host's.
  absl::StatusOr<double> Time(size_t begin, size_t end, std::optional<cuda::Stopwatch>& stopwatch) {
    if (!stopwatch) {
      ASSIGN_OR_RETURN(const double rough_us, gpu_->Time([&] {
        return end == begin + 1 ? Enqueue(begin) : Replay(/*waits=*/false);
      }));
      if (begin == end || std::any_of(calls_.begin() + begin, calls_.begin() + end,
                                      [](const Call& call) { return call.detour.has_value(); }))
        return rough_us;
      ASSIGN_OR_RETURN(
          stopwatch, cuda::Stopwatch::Create(*gpu_, [&] { return Enqueue(begin, end); }, rough_us));
    }
    return stopwatch->Measure();
  }

  absl::StatusOr<cuda::Gpu::Recording> Record(size_t begin, size_t end) {
    if (calls_[begin].detour) return [this, begin] { return Enqueue(begin); };
    return Within(gpu_->Record([&] { return Enqueue(begin, end); }), "recording ",
                  Label(begin, end));
  }

  absl::Status Replay(bool waits) {
    for (size_t begin = stretches_.empty() ? 0 : stretches_.back().end, end = begin;
         begin < calls_.size(); begin = end) {
      ++end;
      while (!calls_[begin].detour && end < calls_.size() && !calls_[end].detour) ++end;
      ASSIGN_OR_RETURN(cuda::Gpu::Recording replay, Record(begin, end));
      stretches_.push_back({begin, end, std::move(replay)});
    }
    for (const Stretch& stretch : stretches_) {
      absl::Status status = stretch.replay();
      if (waits) status.Update(gpu_->Wait());
      if (!status.ok()) return Within(status, Label(stretch.begin, stretch.end));
    }
    return absl::OkStatus();
  }

  int64_t FaultBytes() const { return std::ssize(calls_) * int64_t{sizeof(int32_t)}; }
  absl::Status ClearFaults() {
    return gpu_->Upload(faults_.get(), std::vector<int32_t>(calls_.size()).data(), FaultBytes());
  }

  absl::Status CheckFaults() {
    if (std::ranges::all_of(calls_,
                            [](const Call& call) { return call.recipe.fault_message.empty(); }))
      return absl::OkStatus();
    std::vector<int32_t> faults(calls_.size());
    RETURN_IF_ERROR(gpu_->Download(faults.data(), faults_.get(), FaultBytes()));
    const size_t first = std::ranges::find(faults, 1) - faults.begin();
    if (first == faults.size()) return absl::OkStatus();
    RETURN_IF_ERROR(ClearFaults());
    return Invalid(Label(first, first + 1), ": ", calls_[first].recipe.fault_message);
  }

  std::shared_ptr<cuda::Gpu> gpu_;  // First, so that it outlives its memory and engines.
  cuda::Gpu::Scope closing_;        // Set while those are freed.
  ExecutionPlan plan_;
  absl::flat_hash_set<const Value*> channels_first_;
  std::unique_ptr<Backend> host_;
  GpuArena arena_;
  cuda::Memory faults_;                                  // An int32 for each step.
  absl::flat_hash_map<const Value*, cuda::Memory> fed_;  // By input.
  std::vector<const Value*> inputs_;
  std::vector<std::pair<const Node*, Tensor>> fetched_;
  std::vector<Call> calls_;  // One for each step.
  std::vector<Stretch> stretches_;
  std::optional<cuda::Stopwatch> whole_stopwatch_;
  bool has_run_ = false;
};

}  // namespace

absl::Status OpenCard(SessionOptions& options) {
  if (options.backend != BackendKind::kCuda || options.gpu) return absl::OkStatus();
  ASSIGN_OR_RETURN(options.gpu, Within(cuda::OpenGpu(options.card), "--device cuda",
                                       options.card > 0 ? absl::StrCat(":", options.card) : ""));
  return absl::OkStatus();
}

absl::StatusOr<std::unique_ptr<Session>> NewGpuSession(const SessionOptions& options) {
  SessionOptions opened = options;
  RETURN_IF_ERROR(OpenCard(opened));
  return std::make_unique<GpuSession>(std::move(opened.gpu));
}

}  // namespace grapnel
