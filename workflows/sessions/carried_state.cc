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
    ASSIGN_OR_RETURN(carry.cache, GrowingCache::Install(graph, carry.input, carry.output));
    if (carry.cache) absl::StrAppend(&variant, Quoted(carry.input), Quoted(carry.output));
  }
  if (variant.empty()) return absl::OkStatus();
  RETURN_IF_ERROR(graph.Reinfer());
  sessions_ = sessions_->Variant(variant, std::move(graph));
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
  if (feeds.size() == shapes.size()) OpenGrowingSizes(shapes);
  return absl::OkStatus();
}

// Since the last run, each size must have stayed, or have grown just as the caches have. A mask
// over the past and the new token is then the caches' length plus one.
void CarriedState::OpenGrowingSizes(ShapeMap& shapes) const {
  const auto first =
      std::ranges::find_if(carries_, [](const Carry& carry) { return carry.cache.has_value(); });
  if (first == carries_.end() || last_shapes_.size() != shapes.size()) return;
  const int64_t length = shapes.at(first->input)[0].value(),
                growth = length - last_shapes_.at(first->input)[0].value();
  const Dim symbol = Dim::Derived("cache length", {});
  ShapeMap opened = shapes;
  for (auto& [name, shape] : opened) {
    const auto last = last_shapes_.find(name);
    if (last == last_shapes_.end() || last->second.rank() != shape.rank()) return;
    for (int axis = 0; axis < shape.rank(); ++axis) {
      const int64_t size = shape[axis].value(), change = size - last->second[axis].value();
      if (change != 0 && (change != growth || growth < 0)) return;
      if (change != 0) shape.at(axis) = size == length ? symbol : symbol + Dim(size - length);
    }
  }
  shapes = std::move(opened);
}

absl::StatusOr<TensorMap> CarriedState::Run(Session& session, const TensorMap& feeds,
                                            RunControl control) {
  std::vector<Carry> next = carries_;
  for (Carry& carry : next) {
    const std::optional<Tensor> last = std::exchange(carry.value, std::nullopt);
    if (carry.cache) control.roomy_buffers.push_back(carry.cache->buffer());
    if (!session.is_static() || control.destinations.contains(carry.output)) continue;
    const Value& made = *FindOutput(session.graph(), carry.output)->input(0);
    if (made.facts.type.bytes() == 0) continue;
    if (carry.is_writable && made.node()->Is<op::Update>()) {
      carry.value = last;
    } else {
      ASSIGN_OR_RETURN(carry.value, carry.cache
                                        ? carry.cache->Reserve(made.facts.type)
                                        : Tensor::Allocate(made.dtype(), made.shape().sizes()));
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
  last_shapes_ = ShapesOf(feeds);
  return results;
}

absl::StatusOr<Tensor> CarriedState::ValueOf(const Carry& carry) {
  return carry.cache ? carry.cache->AsInModel(carry.value.value()) : carry.value.value();
}

}  // namespace grapnel
