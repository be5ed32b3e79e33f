#include "workflows/sessions/carried_state.h"

#include <algorithm>

#include "absl/strings/str_replace.h"
#include "base/status.h"
#include "base/text.h"
#include "workflows/sessions/first_sizes.h"

namespace grapnel {
namespace {

std::vector<std::pair<std::string, std::string>> PairsByName(const Graph& graph) {
  std::vector<std::pair<std::string, std::string>> pairs;
  for (const Node* node : graph.NodesOf<op::Input>()) {
    const std::string& input = node->As<op::Input>()->tensor;
    for (const std::string& output :
         {input + ".next", absl::StrReplaceAll(input, {{"past_key_values", "present"}}),
          absl::StrReplaceAll(input, {{"past", "present"}})}) {
      if (output == input || FindOutput(graph, output) == nullptr) continue;
      pairs.emplace_back(input, output);
      break;
    }
  }
  return pairs;
}

}  // namespace

absl::StatusOr<CarriedState> CarriedState::Create(
    std::shared_ptr<ShapedSessions> sessions,
    std::vector<std::pair<std::string, std::string>> pairs) {
  CarriedState state;
  state.as_given_ = state.sessions_ = std::move(sessions);
  const Graph& graph = state.sessions_->graph();
  if (pairs.empty()) pairs = PairsByName(graph);
  if (pairs.empty())
    return Invalid(
        "no input has an output named like NAME.next, or with present for past; list the pairs");
  for (const auto& [from, to] : pairs) {
    ASSIGN_OR_RETURN(const Node* input, InputNamed(graph, from));
    const Node* output = FindOutput(graph, to);
    if (output == nullptr || output->inputs().empty())
      return Invalid(Quoted(to), " is not among the outputs");
    const Type &type = input->output()->facts.type, &next = output->input(0)->facts.type;
    if (type.dtype != next.dtype || type.shape.Contradicts(next.shape))
      return Invalid("output ", Quoted(to), " is ", next.ToString(), ", and cannot be fed to ",
                     Quoted(from), ", which is ", type.ToString());
    const Carry carry{input->As<op::Input>()->tensor, output->As<op::Output>()->tensor, type,
                      input->inputs().empty() ? std::nullopt : input->input(0)->facts.constant};
    if (std::ranges::any_of(state.carries_, [&](const Carry& other) {
          return other.input == carry.input || other.output == carry.output;
        }))
      return Invalid(Quoted(from), " or ", Quoted(to), " is in two pairs");
    state.carries_.push_back(carry);
  }
  if (state.sessions_->MayLeaveSizesOpen()) RETURN_IF_ERROR(state.InstallCaches());
  return state;
}

absl::Status CarriedState::InstallCaches() {
  Graph graph = sessions_->graph().Clone();
  std::string variant;
  for (Carry& carry : carries_) {
    ASSIGN_OR_RETURN(carry.cache, GrowingCache::Install(graph, carry.input, carry.output,
                                                        sessions_->stores_caches_in_f16()));
    if (carry.cache) absl::StrAppend(&variant, Quoted(carry.input), Quoted(carry.output));
  }
  if (variant.empty()) return absl::OkStatus();
  RETURN_IF_ERROR(graph.Reinfer());
  sessions_ = sessions_->WithGrowingCaches(variant, std::move(graph));
  return absl::OkStatus();
}

absl::Status CarriedState::Feed(ShapeMap& shapes, TensorMap& feeds) {
  const ShapeMap given = shapes;
  for (Carry& carry : carries_) {
    const bool is_fed = shapes.contains(carry.input);
    if (!is_fed && carry.value) {
      shapes[carry.input] = (feeds[carry.input] = *carry.value).dims();
      continue;
    }
    if (!is_fed) {
      ASSIGN_OR_RETURN(const Ints sizes,
                       FirstSizes(as_given_->graph(), carry.input, carry.output, given));
      ASSIGN_OR_RETURN(feeds[carry.input], Tensor::Zeros(carry.type.dtype, sizes));
      shapes[carry.input] = sizes;
    }
    if (!carry.cache) continue;
    Shape& shape = shapes[carry.input];
    if (shape.Contradicts(carry.type.shape))
      return Invalid("input ", Quoted(carry.input), " is ", carry.type.shape.ToString(),
                     ", but is fed ", shape.ToString());
    shape = carry.cache->Stored(shape);
    if (const auto fed = feeds.find(carry.input); fed != feeds.end()) {
      ASSIGN_OR_RETURN(fed->second, carry.cache->Stored(fed->second));
    }
  }
  return absl::OkStatus();
}

absl::Status CarriedState::With(ShapeMap shapes, TensorMap feeds, Use use) {
  if (steady_) {
    if (std::optional<absl::Status> status = WithSteadyCaches(shapes, feeds, use))
      return *std::move(status);
    for (Carry& carry : carries_) carry.value = Latest(carry);
    steady_.reset();
  }
  RETURN_IF_ERROR(Feed(shapes, feeds));
  return sessions_->With(shapes, feeds, [&](Session& session) { return use(session, feeds); });
}

// Empty, without calling `use`, if this run is not like the last or the caches are full.
std::optional<absl::Status> CarriedState::WithSteadyCaches(const ShapeMap& shapes,
                                                           const TensorMap& feeds, Use use) {
  const auto is_carried = [&](const auto& fed) {
    return std::ranges::count(carries_, fed.first, &Carry::input) > 0;
  };
  if (shapes.size() != steady_->fed_count || std::ranges::any_of(shapes, is_carried))
    return std::nullopt;
  ShapeMap with_caches = shapes;
  for (const Carry* example : steady_->examples)
    (with_caches[example->input] = example->value->type().shape).at(0) = steady_->length;
  bool has_room = false;
  const std::optional<absl::Status> status =
      sessions_->WithResized(steady_->shapes, with_caches, [&](Session& session) {
        has_room = session.TypeOf(*steady_->grown).shape[0].value() <= steady_->capacity;
        return has_room ? use(session, feeds) : absl::OkStatus();
      });
  return has_room ? status : std::nullopt;
}

std::optional<CarriedState::Steady> CarriedState::SteadyAfterRun(const Session& session,
                                                                 size_t feed_count) const {
  const auto* resizable = dynamic_cast<const ResizableSession*>(&session);
  if (resizable == nullptr) return std::nullopt;
  const ShapeMap& open = resizable->open_shapes()->with_symbols();
  const auto grown = [&](const Carry& carry) {
    return FindOutput(session.graph(), carry.output)->input(0);
  };
  Steady steady{.shapes = resizable->open_shapes(),
                .fed_count = feed_count - carries_.size(),
                .grown = grown(carries_[0]),
                .capacity = kSaturated};
  for (const Carry& carry : carries_) {
    const std::optional<CacheInPlace> cache =
        carry.cache && carry.value
            ? resizable->CacheAt(carry.input, carry.output, Tensor(*carry.value).mutable_data())
            : std::nullopt;
    if (!cache || open.at(carry.input)[0] != open.at(carries_[0].input)[0] ||
        grown(carry)->shape()[0] != steady.grown->shape()[0])
      return std::nullopt;
    steady.caches.push_back(*cache);
    steady.length = carry.value->dims()[0];
    steady.capacity = std::min(steady.capacity, carry.cache->Capacity(carry.value->type()));
    if (std::ranges::none_of(steady.examples, [&](const Carry* example) {
          return example->type.dtype == carry.type.dtype &&
                 open.at(example->input) == open.at(carry.input);
        }))
      steady.examples.push_back(&carry);
  }
  return steady;
}

std::optional<Tensor> CarriedState::Latest(const Carry& carry) const {
  if (!steady_) return carry.value;
  Type type = carry.value->type();
  type.shape.at(0) = steady_->length;
  return carry.cache->StartOfBuffer(type);
}

absl::StatusOr<TensorMap> CarriedState::Run(Session& session, const TensorMap& feeds,
                                            RunControl control) {
  if (steady_) {
    control.caches = steady_->caches;
    ASSIGN_OR_RETURN(TensorMap results, session.Run(feeds, control));
    steady_->length = session.TypeOf(*steady_->grown).shape[0].value();
    return results;
  }
  const auto* resizable = dynamic_cast<const ResizableSession*>(&session);
  std::vector<Carry> next = carries_;
  for (Carry& carry : next) {
    const std::optional<Tensor> last = std::exchange(carry.value, std::nullopt);
    if (carry.cache) control.roomy_buffers.push_back(carry.cache->buffer());
    if (!session.is_static() || control.destinations.contains(carry.output)) continue;
    const Value& made = *FindOutput(session.graph(), carry.output)->input(0);
    const Type& type = session.TypeOf(made);
    if (type.bytes() == 0) continue;
    if (carry.is_writable && made.node()->Is<op::Update>()) carry.value = last;
    if (carry.cache && resizable != nullptr && carry.cache->Holds(feeds.at(carry.input)) &&
        resizable->CacheAt(carry.input, carry.output, nullptr))
      carry.value = carry.cache->StartOfBuffer(type);
    if (!carry.value) {
      ASSIGN_OR_RETURN(carry.value, carry.cache ? carry.cache->Reserve(type)
                                                : Tensor::Allocate(type.dtype, type.shape.sizes()));
    }
    control.destinations[carry.output] = carry.value->mutable_data();
  }
  ASSIGN_OR_RETURN(TensorMap results, session.Run(feeds, control));
  for (Carry& carry : next) {
    const Tensor& result = results.at(carry.output);
    if (carry.cache && carry.cache->Holds(result)) carry.value = result;
    if (carry.value) continue;
    ASSIGN_OR_RETURN(carry.value, carry.cache ? carry.cache->Reserve(result.type())
                                              : Tensor::Allocate(result.dtype(), result.dims()));
    std::ranges::copy(result.bytes().view, carry.value->mutable_data<char>());
  }
  // The names stay where they are, since callers hold them.
  for (size_t i = 0; i < next.size(); ++i) {
    carries_[i].value = std::move(next[i].value), carries_[i].cache = std::move(next[i].cache);
    carries_[i].is_writable = true;
  }
  steady_ = SteadyAfterRun(session, feeds.size());
  return results;
}

absl::StatusOr<std::optional<Tensor>> CarriedState::ValueOf(const Carry& carry) const {
  std::optional<Tensor> value = Latest(carry);
  if (!value || !carry.cache) return value;
  return carry.cache->AsInModel(*value);
}

}  // namespace grapnel
