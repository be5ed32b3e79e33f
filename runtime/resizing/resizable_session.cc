#include "runtime/resizing/resizable_session.h"

#include <algorithm>

#include "base/memory.h"
#include "base/status.h"
#include "base/text.h"
#include "graph/op_traits.h"
#include "plan/memory/memory_plan.h"
#include "plan/memory/schedule.h"
#include "runtime/session_parts.h"

namespace grapnel {
namespace {

// About what a prepared kernel holds beside its weights, mostly in tables of offsets.
constexpr int64_t kBytesOfAKernel = 4 << 10;
// Sizes that come again find their kernels, until there are so many.
constexpr int64_t kMostKeptKernels = 4096;

absl::Status CheckResizable(const Node& node) {
  bool suits = node.verbatim() == nullptr && !node.pinned() && !IsSearch(node.op()) &&
               !node.Is<op::List, op::Update>() &&
               !(node.Is<op::Input>() && !node.inputs().empty());
  for (int i = 0; i < node.output_count(); ++i)
    suits &= node.output(i)->shape().ranked() && node.output(i)->dtype() != DType::kUnknown;
  return suits ? absl::OkStatus() : Unsupported(node.Label(), " needs a plan for each size");
}

}  // namespace

absl::StatusOr<std::unique_ptr<ResizableSession>> ResizableSession::Create(
    std::shared_ptr<const Graph> graph, std::shared_ptr<const OpenShapes> shapes,
    const SessionOptions& options) {
  for (const Node* node : graph->nodes()) RETURN_IF_ERROR(CheckResizable(*node));
  ASSIGN_OR_RETURN(std::vector<Node*> order, Schedule(*graph));
  std::unique_ptr<ResizableSession> session(
      new ResizableSession(std::move(graph), std::move(shapes), std::move(order)));
  RETURN_IF_ERROR(session->Prepare(options));
  return session;
}

ResizableSession::ResizableSession(std::shared_ptr<const Graph> graph,
                                   std::shared_ptr<const OpenShapes> shapes,
                                   std::vector<Node*> order)
    : shared_graph_(std::move(graph)),
      open_shapes_(std::move(shapes)),
      order_(std::move(order)),
      nodes_(order_),
      capacities_(nodes_.varying_forms) {
  graph_ = shared_graph_.get();
}

absl::Status ResizableSession::Prepare(const SessionOptions& options) {
  options_ = options;
  pool_ = options.pool;
  device_ = options.device();
  if (options.backend == BackendKind::kCpu) backend_ = NewCpuBackend(device_.threads);
  if (backend_ == nullptr) return Unsupported("only the CPU's own kernels are resized");
  held_bytes_ = WeightBytes(graph());
  ListCalls();
  return absl::OkStatus();
}

void ResizableSession::ListCalls() {
  absl::flat_hash_map<const Value*, Port*> ports;
  const std::vector<Node*> inputs = graph().NodesOf<op::Input>(),
                           outputs = graph().NodesOf<op::Output>();
  inputs_.reserve(inputs.size()), outputs_.reserve(outputs.size());  // Ports point at each other.
  for (const Node* input : inputs) {
    if (!input->used()) continue;
    const Value* value = input->output();
    input_named_[input->As<op::Input>()->tensor] = static_cast<int>(inputs_.size());
    ports[value] =
        &inputs_.emplace_back(input->As<op::Input>()->tensor, value, nodes_.form_of.at(value));
  }
  for (const Node* output : outputs) {
    if (output->inputs().empty()) continue;
    const Value* value = output->input(0);
    Port& port =
        outputs_.emplace_back(output->As<op::Output>()->tensor, value, nodes_.form_of.at(value));
    const auto [entry, is_new] = ports.try_emplace(BehindViews(value), &port);
    if (!is_new) port.shares = entry->second;
  }
  const auto add_address = [&](const Value* value) {
    if (const auto port = ports.find(BehindViews(value)); port != ports.end())
      port->second->addresses.push_back(static_cast<int>(addresses_.size()));
    addresses_.push_back(nullptr);
  };
  for (const Node* node : order_) {
    if (IsFree(node->op())) continue;
    steps_.push_back({node});
    calls_.push_back({nodes_.class_of.at(node), static_cast<int>(addresses_.size()),
                      static_cast<int>(node->inputs().size()), node->output_count()});
    std::ranges::for_each(node->inputs(), add_address);
    for (int i = 0; i < node->output_count(); ++i) add_address(node->output(i));
  }
}

std::vector<std::optional<Facts>> ResizableSession::FormsFed(const ShapeMap& shapes) const {
  std::vector<std::optional<Facts>> inputs(nodes_.varying_forms);
  for (const auto& [name, shape] : shapes) {
    const auto named = input_named_.find(name);
    if (named == input_named_.end()) continue;
    const NodeClasses::Form& form = nodes_.forms[inputs_[named->second].form];
    if (form.varying >= 0) inputs[form.varying] = Facts{{form.example->dtype(), shape}};
  }
  return inputs;
}

absl::StatusOr<double> ResizableSession::Microseconds(const ShapeMap& shapes,
                                                      const Device& device) const {
  ASSIGN_OR_RETURN(const SizedKernels sized, SizedKernels::Inferred(nodes_, FormsFed(shapes)));
  return sized.Microseconds(device);
}

absl::Status ResizableSession::Resize(const ShapeMap& shapes) {
  if (!open_shapes_->Takes(shapes)) return Unsupported("its plan is not for these shapes");
  std::vector<std::optional<Facts>> inputs = FormsFed(shapes);
  Ints sizes;
  for (const std::optional<Facts>& input : inputs) {
    if (!input) continue;
    for (const Dim size : input->shape().dims()) sizes.push_back(size.value());
  }
  const auto kept = std::ranges::find(sized_, sizes, &Sized::sizes);
  if (kept == sized_.end()) return AddSizes(std::move(sizes), std::move(inputs));
  sized_.splice(sized_.begin(), sized_, kept);
  return absl::OkStatus();
}

absl::Status ResizableSession::AddSizes(Ints sizes, std::vector<std::optional<Facts>> inputs) {
  const LentPool lent(pool_);
  ASSIGN_OR_RETURN(SizedKernels kernels, SizedKernels::Inferred(nodes_, std::move(inputs)));
  RETURN_IF_ERROR(kernels.Prepare({options_, device_, *backend_},
                                  sized_.empty() ? nullptr : &sized_.front().kernels));
  sized_.push_front({std::move(sizes), std::move(kernels)});
  if (const absl::Status reserved = ReserveMemory(); !reserved.ok()) {
    sized_.pop_front();
    return reserved;
  }
  kept_kernels_ += sized_.front().kernels.new_kernels();
  // Searching many sizes would take a decoder, which never repeats one, longer than preparing them.
  constexpr size_t kMostKeptSizes = 64;
  while (sized_.size() > kMostKeptSizes ||
         (sized_.size() > 1 && kept_kernels_ > kMostKeptKernels)) {
    kept_kernels_ -= sized_.back().kernels.new_kernels();
    sized_.pop_back();
  }
  return absl::OkStatus();
}

// The arena has room for all the sizes so far and a little more, so it is seldom laid out again.
// Nothing changes unless all the memory is there.
absl::Status ResizableSession::ReserveMemory() {
  constexpr int64_t kMostDoubledBytes = 256 << 10;
  const SizedKernels& kernels = sized_.front().kernels;
  if (scratch_ == nullptr || kernels.scratch_bytes() > scratch_bytes_) {
    const int64_t bytes = kernels.scratch_bytes() + kernels.scratch_bytes() / 2;
    ASSIGN_OR_RETURN(scratch_, Within(AllocateBytes(bytes), "the kernels' scratch memory"));
    scratch_bytes_ = bytes;
  }
  Ints capacities = capacities_;
  bool fits = arena_ != nullptr;
  for (int form = 0; form < std::ssize(nodes_.forms); ++form) {
    const int varying = nodes_.forms[form].varying;
    if (varying < 0) continue;
    const int64_t bytes = kernels.FactsOf(form).type.bytes();
    fits &= bytes <= capacities[varying];
    capacities[varying] =
        std::max(capacities[varying], bytes + std::min(bytes, kMostDoubledBytes) + bytes / 8);
  }
  if (fits) return absl::OkStatus();
  const auto bytes_of = [&](const Value& value) {
    const int varying = nodes_.forms[nodes_.form_of.at(&value)].varying;
    return varying >= 0 ? capacities[varying] : KnownBytes(value);
  };
  const MemoryPlan plan = PlanMemory(order_, {.bytes_of = bytes_of});
  ASSIGN_OR_RETURN(arena_, Within(AllocateBytes(plan.arena_bytes), "running the graph"));
  arena_bytes_ = plan.arena_bytes;
  capacities_ = std::move(capacities);

  const auto address_of = [&](const Value* value) -> void* {
    const MemoryPlan::Place& place = plan.places.at(value);
    if (place.external == nullptr) return arena_.get() + place.offset;
    const std::optional<Tensor>& constant = place.external->facts.constant;
    if (!constant) return nullptr;
    // Reading one that is kept only in packed form would unpack it, and no kernel here does.
    return const_cast<void*>(constant->packing() ? constant->address() : constant->data());
  };
  auto next = addresses_.begin();
  for (const Step& step : steps_) {
    next = std::ranges::transform(step.node->inputs(), next, address_of).out;
    for (int i = 0; i < step.node->output_count(); ++i) *next++ = address_of(step.node->output(i));
  }
  for (Port& output : outputs_) output.in_arena = address_of(output.value);
  return absl::OkStatus();
}

const Type& ResizableSession::TypeOf(const Value& value) const {
  return sized_.front().kernels.FactsOf(nodes_.form_of.at(&value)).type;
}

std::optional<CacheInPlace> ResizableSession::CacheAt(const std::string& input,
                                                      const std::string& output,
                                                      void* memory) const {
  const auto in = input_named_.find(input);
  const auto out = std::ranges::find(outputs_, output, &Port::name);
  if (in == input_named_.end() || out == outputs_.end() || out->shares != nullptr ||
      !AppendsToInput(*out->value->node()) ||
      out->value->node()->input(0) != inputs_[in->second].value)
    return std::nullopt;
  return CacheInPlace{in->second, static_cast<int>(out - outputs_.begin()), memory};
}

int64_t ResizableSession::own_bytes() const {
  return arena_bytes_ + scratch_bytes_ + kept_kernels_ * kBytesOfAKernel;
}

absl::Status ResizableSession::AddressPorts(const TensorMap& feeds, const RunControl& control) {
  for (Port& input : inputs_) input.is_cache = false;
  for (Port& output : outputs_) output.is_cache = false;
  for (const auto& [input, output, memory] : control.caches) {
    for (Port* port : {&inputs_[input], &outputs_[output]})
      port->memory = memory, port->is_cache = true;
  }
  for (Port& input : inputs_) {
    if (input.is_cache) continue;
    const auto fed = feeds.find(input.name);
    if (fed == feeds.end()) return Invalid("input ", Quoted(input.name), " is not fed");
    const Type& type = sized_.front().kernels.FactsOf(input.form).type;
    if (fed->second.type() != type)
      return Invalid("input ", Quoted(input.name), " is ", type.ToString(), ", but is fed ",
                     fed->second.type().ToString());
    input.memory = const_cast<void*>(fed->second.data());
  }
  for (Port& output : outputs_) {
    if (output.is_cache) continue;
    const auto destination = control.destinations.find(output.name);
    const bool is_redirected = destination != control.destinations.end() &&
                               !BehindViews(output.value)->node()->Is<op::Constant>();
    output.memory = output.shares != nullptr ? output.shares->memory
                    : is_redirected          ? destination->second
                                             : output.in_arena;
  }
  for (const std::vector<Port>* ports : {&inputs_, &outputs_}) {
    for (const Port& port : *ports) {
      for (const int address : port.addresses) addresses_[address] = port.memory;
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<TensorMap> ResizableSession::Compute(const TensorMap& feeds,
                                                    const RunControl& control) {
  RETURN_IF_ERROR(AddressPorts(feeds, control));
  const SizedKernels& kernels = sized_.front().kernels;
  backend_->BeginRun();
  const auto streams = [&](const Call& call) {
    return !kernels.KernelOf(call.node)->streamed.empty();
  };
  auto streaming = calls_.begin();
  for (const Call& call : calls_) {
    RETURN_IF_ERROR(control.CheckCancelled());
    if (streaming != calls_.end() && &*streaming == &call)
      streaming = std::find_if(streaming + 1, calls_.end(), streams);
    void* const* addresses = &addresses_[call.first_address];
    const absl::Status status = kernels.KernelOf(call.node)->run(
        {{addresses, static_cast<size_t>(call.operands)},
         {addresses + call.operands, static_cast<size_t>(call.results)},
         scratch_.get(),
         streaming != calls_.end() ? kernels.KernelOf(streaming->node)->streamed
                                   : std::span<const std::byte>()});
    if (!status.ok()) return Within(status, steps_[&call - calls_.data()].node->Label());
  }
  TensorMap results;
  for (const Port& output : outputs_) {
    if (output.is_cache) continue;
    const Type& type = kernels.FactsOf(output.form).type;
    const std::string_view bytes(static_cast<const char*>(output.memory), type.bytes());
    ASSIGN_OR_RETURN(results[output.name],
                     Tensor::Share(type.dtype, type.shape.sizes(), {bytes, arena_}));
  }
  return results;
}

}  // namespace grapnel
