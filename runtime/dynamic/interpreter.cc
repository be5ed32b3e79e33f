#include "runtime/dynamic/interpreter.h"

#include <algorithm>
#include <chrono>
#include <ranges>

#include "base/status.h"
#include "graph/custom_op.h"
#include "graph/editing/nesting.h"
#include "graph/op_traits.h"
#include "optimizers/specialization/specialize.h"
#include "plan/memory/schedule.h"
#include "runtime/resizing/sized_kernels.h"

namespace grapnel {
namespace {

// As in TensorFlow, any other tensor than a single number is true if it has elements.
absl::StatusOr<double> FlagOf(const Datum& datum, const Dialect& dialect) {
  if (!datum.tensor) return Invalid("its condition is not a tensor");
  const Tensor& flag = *datum.tensor;
  if (!flag.dims().empty() && !dialect.takes_vector_flags) return flag.elements() > 0;
  if (flag.elements() != 1) return Invalid("its condition is ", flag.type().ToString());
  return flag.FirstReal();
}

bool IsStep(const Node& node) { return !IsFree(node.op()); }

// A concat of two along the first axis, if its first operand has room after it. Only the one
// concat that gives the carried output may take that room.
std::optional<Tensor> AppendInPlace(const Node& node, const Data& in, const RunControl& control) {
  if (control.roomy_buffers.empty() || !AppendsToInput(node) || !in[0].tensor || !in[1].tensor)
    return std::nullopt;
  const Tensor &head = *in[0].tensor, &tail = *in[1].tensor;
  const std::string_view held = head.bytes().view, added = tail.bytes().view;
  const auto buffer =
      std::ranges::find(control.roomy_buffers, held.data(),
                        [](const Tensor& whole) { return whole.bytes().view.data(); });
  const auto is_output = [](const Use& use) { return use.node->Is<op::Output>(); };
  const auto joins = [](const Use& use) { return use.node->Is<op::Concat>(); };
  if (buffer == control.roomy_buffers.end() ||
      held.size() + added.size() > buffer->bytes().view.size() || head.dims().empty() ||
      head.dims().size() != tail.dims().size() ||
      !std::equal(head.dims().begin() + 1, head.dims().end(), tail.dims().begin() + 1) ||
      std::ranges::none_of(node.output()->uses(), is_output) ||
      std::ranges::count_if(node.input(0)->uses(), joins) > 1)
    return std::nullopt;
  std::ranges::copy(added, Tensor(*buffer).mutable_data<char>() + held.size());
  Ints dims = head.dims();
  dims[0] += tail.dims()[0];
  return *Tensor::Share(head.dtype(), dims,
                        {{held.data(), held.size() + added.size()}, buffer->bytes().owner});
}

// A graph of one node, with Inputs for operands, and constants for those that may decide its form.
absl::StatusOr<Graph> Alone(const Node& node, const Source& source, const Data& in) {
  Graph graph;
  graph.source.dialect = source.dialect, graph.source.expand = source.expand;
  std::vector<Value*> operands, results;
  for (int64_t i = 0; i < std::ssize(in); ++i) {
    const std::optional<Tensor>& given = in[i].tensor;
    if (given && IsIndex(given->dtype()) && given->elements() <= kMaxTrackedElements) {
      operands.push_back(graph.AddConstant(
          "operand", Tensor::FromInts(given->dtype(), given->dims(), given->ToInts())));
      continue;
    }
    Type type = given ? given->type() : Type{.list_length = std::ssize(*in[i].list)};
    for (size_t j = 0; !given && j < in[i].list->size(); ++j) {
      if (const std::optional<Tensor>& held = (*in[i].list)[j])
        type = Common(type, {held->dtype(), held->dims(), type.list_length});
    }
    ASSIGN_OR_RETURN(const Node* input, graph.Add("operand", op::Input{"", type, i}));
    operands.push_back(input->output());
  }
  ASSIGN_OR_RETURN(Node * twin, graph.Add(node.name(), node.op(), operands));
  for (int i = 0; i < node.output_count(); ++i) {
    results.push_back(*graph.OutputOf(twin, i));
    if (node.output(i)->uses().empty()) results.back() = graph.AddConstant("unread", Tensor());
  }
  RETURN_IF_ERROR(AddResults(graph, results));
  return graph;
}

}  // namespace

absl::StatusOr<std::unique_ptr<Interpreter>> Interpreter::Of(const Graph& graph,
                                                             std::vector<Value*> outputs,
                                                             const KernelContext& context) {
  std::unique_ptr<Interpreter> made(new Interpreter);
  made->graph_ = &graph;
  made->inputs_ = graph.NodesOf<op::Input>();
  made->outputs_ = std::move(outputs);
  made->first_slots_.resize(graph.id_limit());
  made->is_dead_.resize(graph.id_limit());
  ASSIGN_OR_RETURN(const std::vector<Node*> order, Schedule(graph));
  std::vector<const Node*> computed;
  for (const Node* node : order) {
    made->first_slots_[node->id()] = static_cast<int>(made->slots_.size());
    made->slots_.resize(made->slots_.size() + node->output_count());
    // A constant in a branch lives only if what it waits on does.
    if (node->Is<op::Constant>() && node->waits_on().empty()) {
      made->slots_.back().tensor = node->As<op::Constant>()->value;
    } else if (!node->Is<op::Input, op::Output>()) {
      computed.push_back(node);
    }
  }
  made->AddSites(computed, context);
  made->ConnectSites();
  return made;
}

void Interpreter::AddSites(const std::vector<const Node*>& order, const KernelContext& context) {
  const auto add = [&](const Node* node) { sites_.push_back({node, LateKernel(*node)}); };
  // Behind a switch a value may be dead, of which a plan knows nothing.
  if (context.is_reference || std::ranges::any_of(order, [](const Node* node) {
        return RoleOf(node->op()) != Role::kNone;
      })) {
    std::ranges::for_each(order, add);
    return;
  }
  for (const std::vector<const Node*>& group : GroupIntoStretches(order)) {
    std::unique_ptr<Stretch> stretch =
        group.size() > 1 ? Stretch::Of(group, *graph_, context.options) : nullptr;
    std::for_each_n(group.begin(), stretch ? 1 : group.size(), add);
    sites_.back().stretch = std::move(stretch);
  }
}

void Interpreter::ConnectSites() {
  std::vector<bool> is_read_later(slots_.size());
  for (size_t slot = 0; slot < is_read_later.size(); ++slot)
    is_read_later[slot] = !slots_[slot].is_dead();
  for (const Value* output : outputs_) is_read_later[SlotOf(output)] = true;
  for (Site& site : std::views::reverse(sites_)) {
    std::vector<const Value*> operands(site.node->inputs().begin(), site.node->inputs().end()),
        results;
    for (int i = 0; i < site.node->output_count(); ++i) results.push_back(site.node->output(i));
    if (site.stretch) operands = site.stretch->operands(), results = site.stretch->results();
    for (const Value* result : results)
      site.writes.push_back(is_read_later[SlotOf(result)] ? SlotOf(result) : -1);
    site.reads.resize(operands.size());
    for (size_t i = site.reads.size(); i-- > 0;) {
      const int slot = SlotOf(operands[i]);
      site.reads[i] = {slot, !is_read_later[slot]};
      is_read_later[slot] = true;
    }
  }
}

std::vector<Session::Step> Interpreter::ListSteps() const {
  std::vector<Session::Step> steps;
  for (const Site& site : sites_) {
    if (site.stretch) {
      std::ranges::copy(site.stretch->ListSteps(), std::back_inserter(steps));
    } else if (IsStep(*site.node)) {
      steps.push_back({site.node, site.kernel.name()});
    }
  }
  return steps;
}

absl::StatusOr<Data> Interpreter::Compute(Run& run, Data inputs,
                                          std::vector<Session::Step>* steps) {
  using Clock = std::chrono::steady_clock;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (inputs_[i]->used()) slots_[SlotOf(inputs_[i]->output())] = std::move(inputs[i]);
  }
  Data in, out;
  auto start = Clock::now();
  size_t step = 0;
  for (Site& site : sites_) {
    RETURN_IF_ERROR(run.control.CheckCancelled());
    for (const auto& [slot, is_last] : site.reads)
      in.push_back(is_last ? std::exchange(slots_[slot], {}) : slots_[slot]);
    if (site.stretch) {
      RETURN_IF_ERROR(site.stretch->Run(run.context, run.control, in, out));
    } else if (const absl::Status status = RunSite(run, site, in, out); !status.ok()) {
      return Within(status, site.node->Label());
    }
    out.resize(site.writes.size());
    for (size_t i = 0; i < out.size(); ++i) {
      if (site.writes[i] >= 0) slots_[site.writes[i]] = std::move(out[i]);
    }
    in.clear(), out.clear();
    if (steps != nullptr && site.stretch) {
      site.stretch->ReportTimes(std::span(*steps).subspan(step, site.stretch->step_count()));
      step += site.stretch->step_count(), start = Clock::now();
    }
    if (steps == nullptr || site.stretch || !IsStep(*site.node)) continue;
    Session::Step& timed = (*steps)[step++];
    const auto end = Clock::now();
    timed.last_run_us =
        std::chrono::duration<double, std::micro>(end - std::exchange(start, end)).count();
    timed.kernel = !site.bodies.empty()        ? "control flow"
                   : site.node->Is<op::List>() ? "strided copy"
                                               : site.kernel.name();
    timed.engine = site.kernel.engine();
  }
  for (const Value* output : outputs_) out.push_back(slots_[SlotOf(output)]);
  for (const Value* output : outputs_) {
    if (!output->node()->Is<op::Constant>()) slots_[SlotOf(output)] = {};
  }
  return out;
}

// A node that leaves `out` empty is dead.
absl::Status Interpreter::RunSite(Run& run, Site& site, Data& in, Data& out) {
  const Node& node = *site.node;
  const Role role = RoleOf(node.op());
  const auto is_dead = [&](const Node* other) -> bool { return is_dead_[other->id()]; };
  is_dead_[node.id()] = role == Role::kMerge ? std::ranges::all_of(in, &Datum::is_dead)
                                             : role != Role::kTrigger &&
                                                   (std::ranges::any_of(in, &Datum::is_dead) ||
                                                    std::ranges::any_of(node.waits_on(), is_dead));
  if (is_dead(&node) || node.Is<op::NoOp>() || role == Role::kTrigger) return absl::OkStatus();
  if (node.verbatim() != nullptr && CustomOpOf(node.op()) == nullptr)
    return RunVerbatim(run, site, in, out);
  if (node.Is<op::Identity>()) {
    out.swap(in);
  } else if (node.Is<op::Constant>()) {
    out.push_back({node.As<op::Constant>()->value});
  } else if (std::optional<Tensor> longer = AppendInPlace(node, in, run.control)) {
    out.push_back({std::move(longer)});
  } else if (node.Is<op::List>()) {
    ASSIGN_OR_RETURN(out.emplace_back(), RunListOp(node, in));
  } else {
    return site.kernel.Run(run.context, in, out);
  }
  return absl::OkStatus();
}

absl::Status Interpreter::RunVerbatim(Run& run, Site& site, Data& in, Data& out) {
  const Node& node = *site.node;
  const Role role = RoleOf(node.op());
  const size_t bodies = BodiesOf(node).size();
  if (role == Role::kSwitch) {
    ASSIGN_OR_RETURN(const double flag, FlagOf(in[1], graph_->source.dialect));
    if (run.control.observe) run.control.observe(node, flag != 0);
    out.resize(2);
    out[flag != 0] = std::move(in[0]);
  } else if (role == Role::kMerge || role == Role::kPass) {
    const auto live = std::ranges::find_if_not(in, &Datum::is_dead);
    out = {std::move(*live), {Tensor::Scalar(DType::kI32, live - in.begin())}};
  } else if (node.Is<op::While>() && bodies == 2) {
    RETURN_IF_ERROR(RunLoop(run, site, in));
    out.swap(in);
  } else if (node.Is<op::Call, op::If>()) {
    size_t taken = 0;
    if (node.Is<op::If>()) {
      ASSIGN_OR_RETURN(const double index,
                       FlagOf(in.empty() ? Datum() : in[0], graph_->source.dialect));
      while (taken + 1 < bodies && index != taken) ++taken;
    }
    ASSIGN_OR_RETURN(out, RunBody(run, site, taken, in, 0));
  } else {
    RETURN_IF_ERROR(Expand(site, in));
    ASSIGN_OR_RETURN(out, RunBody(run, site, 0, in, 0));
  }
  return absl::OkStatus();
}

absl::Status Interpreter::RunLoop(Run& run, Site& site, Data& state) {
  const size_t carried = ResultsOf(*BodiesOf(*site.node)[1]).size();
  if (carried > state.size()) return Invalid("its body has too many results");
  while (true) {
    RETURN_IF_ERROR(run.control.CheckCancelled());
    ASSIGN_OR_RETURN(const Data test, RunBody(run, site, 0, state, 0));
    ASSIGN_OR_RETURN(const double goes_on,
                     FlagOf(test.empty() ? Datum() : test[0], graph_->source.dialect));
    if (goes_on == 0) return absl::OkStatus();
    if (run.trips_left-- == 0) {
      return absl::ResourceExhaustedError(
          absl::StrCat("it has not ended after ", run.control.most_trips, " trips"));
    }
    ASSIGN_OR_RETURN(Data next, RunBody(run, site, 1, state, carried));
    std::ranges::move(next, state.begin());
  }
}

absl::Status Interpreter::Expand(Site& site, const Data& in) const {
  ASSIGN_OR_RETURN(Graph alone, Alone(*site.node, graph_->source, in));
  std::string key;
  for (const Value* operand : alone.Find(site.node->name())->inputs()) {
    absl::StrAppend(&key, operand->facts.type.ToString(),
                    operand->facts.constant ? operand->facts.constant->bytes().view : "");
  }
  if (site.expansion != nullptr && key == site.expanded_for) return absl::OkStatus();
  ASSIGN_OR_RETURN(Graph expansion, Specialize(alone, {}, {}));
  if (const Node* same = expansion.Find(site.node->name());
      same != nullptr && same->verbatim() != nullptr &&
      same->verbatim()->payload == site.node->verbatim()->payload)
    return Unsupported("there is no kernel for it: ", same->verbatim()->reason);
  site.bodies.clear();
  site.expansion = std::make_unique<Graph>(std::move(expansion));
  site.expanded_for = std::move(key);
  return absl::OkStatus();
}

absl::StatusOr<Data> Interpreter::RunBody(Run& run, Site& site, size_t index, Data& operands,
                                          size_t given_away) {
  site.bodies.resize(std::max(site.bodies.size(), index + 1));
  std::unique_ptr<Interpreter>& body = site.bodies[index];
  if (body == nullptr) {
    const Graph& graph = site.expansion ? *site.expansion : *BodiesOf(*site.node)[index];
    ASSIGN_OR_RETURN(body, Of(graph, ResultsOf(graph), run.context));
  }
  if (run.control.observe && !site.expansion)
    run.control.observe(*site.node, static_cast<int>(index));
  Data inputs;
  for (const Node* input : body->inputs_) {
    const int64_t operand = input->As<op::Input>()->operand;
    if (operand < 0 || operand >= std::ssize(operands))
      return Invalid("its body reads an operand that it lacks");
    inputs.push_back(operands[operand]);
  }
  std::fill_n(operands.begin(), given_away, Datum());
  return body->Compute(run, std::move(inputs));
}

}  // namespace grapnel
