#include "library/sessions.h"

#include "base/enum_names.h"
#include "base/text.h"
#include "library/calls.h"
#include "library/handles.h"
#include "library/options.h"
#include "runtime/card_session.h"

namespace grapnel::library {
namespace {

struct Fed {
  ShapeMap shapes;
  TensorMap values;
};

absl::Status AddInput(const Graph& graph, const grapnel_tensor& tensor, Fed& fed) {
  ASSIGN_OR_RETURN(const std::string given, NameOfTensor(tensor));
  ASSIGN_OR_RETURN(const Node* input, InputNamed(graph, given));
  const std::string& name = input->As<op::Input>()->tensor;
  ASSIGN_OR_RETURN(const Type type, Within(TypeOf(tensor), "input ", Quoted(name)));
  if (!type.shape.is_static()) return Invalid("input ", Quoted(name), " needs all its sizes");
  if (!fed.shapes.emplace(name, type.shape).second) return Invalid(Quoted(name), " is fed twice");
  ASSIGN_OR_RETURN(const std::optional<Tensor> value,
                   Within(ValueOf(tensor, /*copies=*/false), "input ", Quoted(name)));
  if (value) {
    ASSIGN_OR_RETURN(fed.values[name], AsInputType(*input, *value));
  }
  return absl::OkStatus();
}

absl::StatusOr<Fed> FedBy(const Graph& graph, const grapnel_tensor* inputs, size_t count) {
  Fed fed;
  ASSIGN_OR_RETURN(const auto list, ListOf(inputs, count));
  for (const grapnel_tensor& tensor : list) RETURN_IF_ERROR(AddInput(graph, tensor, fed));
  return fed;
}

absl::StatusOr<const Node*> OutputFor(const Session& session, const grapnel_tensor& tensor) {
  ASSIGN_OR_RETURN(const std::string name, NameOfTensor(tensor));
  const Node* output = FindOutput(session.graph(), name);
  if (output == nullptr || output->inputs().empty())
    return Invalid(Quoted(name), " is not among the outputs");
  return output;
}

absl::Status CheckBuffer(const grapnel_tensor& tensor, const std::string& name,
                         const Type& wanted) {
  ASSIGN_OR_RETURN(const Type type, Within(TypeOf(tensor), "output ", Quoted(name)));
  if (type != wanted)
    return Invalid("output ", Quoted(name), " is ", wanted.ToString(), ", but its buffer is ",
                   type.ToString());
  if (wanted.bytes() > 0 && (tensor.data == nullptr ||
                             reinterpret_cast<uintptr_t>(tensor.data) % SizeOf(type.dtype) != 0))
    return Invalid("output ", Quoted(name), " needs memory that is aligned to its elements");
  return absl::OkStatus();
}

absl::Status Allocate(const Type& type, grapnel_tensor& tensor, grapnel_results& results) {
  ASSIGN_OR_RETURN(results.tensors.emplace_back(),
                   Tensor::Allocate(type.dtype, type.shape.sizes()));
  SetType(type, tensor);
  tensor.data = results.tensors.back().mutable_data();
  return absl::OkStatus();
}

// With `place`, outputs that have no memory get it there. Those whose sizes are planned are
// written in place, and the others are copied once all are known to fit.
absl::Status RunInto(Session& session, const TensorMap& feeds, RunControl control,
                     absl::Span<grapnel_tensor> outputs, const OutputPlacer& place,
                     std::optional<CarriedState>& state) {
  const auto provide = [&](grapnel_tensor& tensor, const std::string& name, const Type& type) {
    if (place && tensor.data == nullptr) RETURN_IF_ERROR(place(type, tensor));
    return CheckBuffer(tensor, name, type);
  };
  std::map<std::string, grapnel_tensor*> unplanned;
  for (grapnel_tensor& tensor : outputs) {
    ASSIGN_OR_RETURN(const Node* output, OutputFor(session, tensor));
    const std::string& name = output->As<op::Output>()->tensor;
    if (control.destinations.contains(name) || unplanned.contains(name))
      return Invalid(Quoted(name), " is fetched twice");
    if (!session.is_static()) {
      unplanned[name] = &tensor;
      continue;
    }
    const Type& type = session.TypeOf(*output->input(0));
    RETURN_IF_ERROR(provide(tensor, name, type));
    if (type.bytes() > 0) control.destinations[name] = tensor.data;
  }
  ASSIGN_OR_RETURN(const TensorMap computed,
                   state ? state->Run(session, feeds, control) : session.Run(feeds, control));
  for (const auto& [name, tensor] : unplanned)
    RETURN_IF_ERROR(provide(*tensor, name, computed.at(name).type()));
  for (const auto& [name, tensor] : unplanned)
    std::ranges::copy(computed.at(name).bytes().view, static_cast<char*>(tensor->data));
  return absl::OkStatus();
}

// A session with a state is locked meanwhile.
absl::Status WithSession(grapnel_session& session, Fed fed,
                         absl::Span<const grapnel_tensor> outputs, CarriedState::Use use) {
  const ForkBarrier barrier;
  if (!session.state) {
    return session.sessions->With(fed.shapes, fed.values,
                                  [&](Session& compiled) { return use(compiled, fed.values); });
  }
  const std::scoped_lock turn(session.state_mutex);
  for (const grapnel_tensor& output : outputs) {
    const std::string name = CanonicalName(session.sessions->graph(), TextOr(output.name));
    for (const CarriedState::Carry& carry : session.state->carries()) {
      if (carry.cache && carry.output == name)
        return Invalid(Quoted(name), " is a cache that the session keeps; read it from its state");
    }
  }
  return session.state->With(std::move(fed.shapes), std::move(fed.values), use);
}

std::function<bool()> IsSet(const int32_t* flag) {
  if (flag == nullptr) return nullptr;
  return [flag] { return __atomic_load_n(flag, __ATOMIC_RELAXED) != 0; };
}

// DLPack has no quantized type, so an i8 stands for one.
absl::StatusOr<CardTensor> CardTensorOf(const grapnel_tensor& tensor, const Value& value) {
  ASSIGN_OR_RETURN(Type type, Within(TypeOf(tensor), Quoted(tensor.name)));
  if (type.dtype == DType::kI8 && value.dtype() == DType::kQI8) type.dtype = DType::kQI8;
  return CardTensor{tensor.data, type};
}

absl::Status RunOnCard(ShapedSessions& sessions, Fed fed, absl::Span<const grapnel_tensor> inputs,
                       absl::Span<const grapnel_tensor> outputs, void* stream) {
  CardRun run{.stream = stream};
  for (const grapnel_tensor& tensor : inputs) {
    // The host cannot read it, so the plan is made for its sizes alone.
    grapnel_tensor described = tensor;
    described.data = nullptr;
    RETURN_IF_ERROR(AddInput(sessions.graph(), described, fed));
    const Node& input = **InputNamed(sessions.graph(), tensor.name);
    ASSIGN_OR_RETURN(run.feeds[input.As<op::Input>()->tensor],
                     CardTensorOf(tensor, *input.output()));
  }
  const ForkBarrier barrier;
  return sessions.With(fed.shapes, fed.values, [&](Session& compiled) {
    auto* on_card = dynamic_cast<CardSession*>(&compiled);
    if (on_card == nullptr) return Invalid("tensors on a card need a session of the device cuda");
    // Nothing is left of an input that was read only for its shape.
    std::erase_if(run.feeds, [&](const auto& feed) {
      return FindInput(compiled.graph(), feed.first) == nullptr;
    });
    for (const grapnel_tensor& tensor : outputs) {
      ASSIGN_OR_RETURN(const Node* output, OutputFor(compiled, tensor));
      ASSIGN_OR_RETURN(const CardTensor destination, CardTensorOf(tensor, *output->input(0)));
      if (!run.destinations.emplace(output->As<op::Output>()->tensor, destination).second)
        return Invalid(Quoted(tensor.name), " is fetched twice");
    }
    return on_card->RunOnCard(fed.values, run);
  });
}

}  // namespace

absl::Status RunSession(grapnel_session& session, const grapnel_tensor* inputs, size_t input_count,
                        absl::Span<grapnel_tensor> outputs, std::function<bool()> is_cancelled,
                        const OutputPlacer& place) {
  ASSIGN_OR_RETURN(Fed fed, FedBy(session.sessions->graph(), inputs, input_count));
  const RunControl control{.is_cancelled = std::move(is_cancelled)};
  RETURN_IF_ERROR(control.CheckCancelled());
  return WithSession(session, std::move(fed), outputs,
                     [&](Session& compiled, const TensorMap& feeds) {
                       return RunInto(compiled, feeds, control, outputs, place, session.state);
                     });
}

extern "C" {

grapnel_error* grapnel_session_new(const grapnel_model* model, const grapnel_options* options,
                                   grapnel_session** session) {
  return Guard({model, session}, [&] {
    RETURN_IF_ERROR(model->CheckHasWeights());
    ASSIGN_OR_RETURN(ExecutionOptions execution, ExecutionOf(options));
    ASSIGN_OR_RETURN(auto sessions,
                     ShapedSessions::Create(model->model().Clone(), std::move(execution)));
    *session = new grapnel_session{std::move(sessions)};
    return absl::OkStatus();
  });
}

grapnel_error* grapnel_session_prepare(grapnel_session* session, const grapnel_tensor* inputs,
                                       size_t input_count, grapnel_tensor* outputs,
                                       size_t output_count) {
  return Guard({session}, [&] {
    RETURN_IF_ERROR(ListOf(outputs, output_count).status());
    ASSIGN_OR_RETURN(Fed fed, FedBy(session->sessions->graph(), inputs, input_count));
    const bool has_data = fed.values.size() == fed.shapes.size();
    const auto describe = [&](Session& compiled, const TensorMap& feeds) {
      std::optional<TensorMap> computed;
      for (grapnel_tensor& tensor : absl::MakeSpan(outputs, output_count)) {
        ASSIGN_OR_RETURN(const Node* output, OutputFor(compiled, tensor));
        const Type& planned = compiled.TypeOf(*output->input(0));
        const std::string& name = output->As<op::Output>()->tensor;
        if (!planned.is_static() && !has_data)
          return Unsupported("the sizes of output ", Quoted(name), " depend on the inputs' data");
        if (!planned.is_static() && !computed) {
          ASSIGN_OR_RETURN(computed, compiled.Run(feeds));
        }
        SetType(computed ? computed->at(name).type() : planned, tensor);
      }
      return absl::OkStatus();
    };
    return WithSession(*session, std::move(fed), {outputs, output_count}, describe);
  });
}

grapnel_error* grapnel_session_run(grapnel_session* session, const grapnel_tensor* inputs,
                                   size_t input_count, const grapnel_tensor* outputs,
                                   size_t output_count, const int32_t* cancel) {
  return Guard({session}, [&] {
    ASSIGN_OR_RETURN(const auto listed, ListOf(outputs, output_count));
    std::vector<grapnel_tensor> buffers(listed.begin(), listed.end());
    return RunSession(*session, inputs, input_count, absl::MakeSpan(buffers), IsSet(cancel),
                      nullptr);
  });
}

grapnel_error* grapnel_session_compute(grapnel_session* session, const grapnel_tensor* inputs,
                                       size_t input_count, grapnel_tensor* outputs,
                                       size_t output_count, const int32_t* cancel,
                                       grapnel_results** results) {
  return Guard({session, results}, [&] {
    ASSIGN_OR_RETURN(const auto listed, ListOf(outputs, output_count));
    std::vector<grapnel_tensor> buffers(listed.begin(), listed.end());
    auto owned = std::make_unique<grapnel_results>();
    RETURN_IF_ERROR(RunSession(
        *session, inputs, input_count, absl::MakeSpan(buffers), IsSet(cancel),
        [&](const Type& type, grapnel_tensor& output) { return Allocate(type, output, *owned); }));
    std::ranges::copy(buffers, outputs);
    *results = owned.release();
    return absl::OkStatus();
  });
}

grapnel_error* grapnel_session_with_state(const grapnel_session* session,
                                          const grapnel_carry* carries, size_t carry_count,
                                          grapnel_session** stateful) {
  return Guard({session, stateful}, [&] {
    ASSIGN_OR_RETURN(const auto listed, ListOf(carries, carry_count));
    std::vector<std::pair<std::string, std::string>> pairs;
    for (const grapnel_carry& carry : listed)
      pairs.emplace_back(TextOr(carry.input), TextOr(carry.output));
    ASSIGN_OR_RETURN(CarriedState state, CarriedState::Create(session->sessions, std::move(pairs)));
    std::vector<grapnel_carry> shown(state.carries().size());
    *stateful = new grapnel_session{session->sessions, std::move(state), {}, std::move(shown)};
    return absl::OkStatus();
  });
}

const grapnel_carry* grapnel_session_state(grapnel_session* session, size_t* count) {
  if (count != nullptr) *count = session != nullptr ? session->shown.size() : 0;
  if (session == nullptr || !session->state) return nullptr;
  const std::scoped_lock turn(session->state_mutex);
  session->shown_values.clear();
  for (size_t i = 0; i < session->shown.size(); ++i) {
    const CarriedState::Carry& carry = session->state->carries()[i];
    grapnel_carry& shown = session->shown[i] = {carry.input.c_str(), carry.output.c_str()};
    // Without the memory for a cache's copy, it is shown as having no value.
    const std::optional<Tensor> value = session->state->ValueOf(carry).value_or(std::nullopt);
    if (!value) continue;
    SetType(value->type(), shown.value);
    shown.value.name = shown.input;
    shown.value.data = session->shown_values.emplace_back(*value).mutable_data();
  }
  return session->shown.data();
}

grapnel_error* grapnel_session_run_on_card(grapnel_session* session, const grapnel_tensor* inputs,
                                           size_t input_count, const grapnel_tensor* host_inputs,
                                           size_t host_input_count, const grapnel_tensor* outputs,
                                           size_t output_count, void* stream) {
  return Guard({session}, [&] {
    ASSIGN_OR_RETURN(const auto on_card, ListOf(inputs, input_count));
    ASSIGN_OR_RETURN(const auto destinations, ListOf(outputs, output_count));
    ASSIGN_OR_RETURN(Fed fed, FedBy(session->sessions->graph(), host_inputs, host_input_count));
    return RunOnCard(*session->sessions, std::move(fed), on_card, destinations, stream);
  });
}

void grapnel_results_free(grapnel_results* results) { delete results; }

void grapnel_session_free(grapnel_session* session) { delete session; }

}  // extern "C"
}  // namespace grapnel::library
