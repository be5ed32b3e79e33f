#include "workflows/carried_state.h"

#include <algorithm>

#include "absl/strings/str_replace.h"
#include "base/status.h"
#include "base/text.h"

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
    const Graph& graph, std::vector<std::pair<std::string, std::string>> pairs) {
  if (pairs.empty()) pairs = PairsByName(graph);
  if (pairs.empty())
    return Invalid(
        "no input has an output named like NAME.next, or with present for past; list the pairs");
  CarriedState state;
  for (const auto& [from, to] : pairs) {
    ASSIGN_OR_RETURN(const Node* input, InputNamed(graph, from));
    const Node* output = FindOutput(graph, to);
    if (output == nullptr || output->inputs().empty())
      return Invalid(Quoted(to), " is not among the outputs");
    const Type &type = input->output()->facts.type, &next = output->input(0)->facts.type;
    if (type.dtype != next.dtype || type.shape.Contradicts(next.shape))
      return Invalid("output ", Quoted(to), " is ", next.ToString(), ", and cannot be fed to ",
                     Quoted(from), ", which is ", type.ToString());
    const Carry carry{input->As<op::Input>()->tensor, output->As<op::Output>()->tensor,
                      input->inputs().empty() ? std::nullopt : input->input(0)->facts.constant};
    if (std::ranges::any_of(state.carries_, [&](const Carry& other) {
          return other.input == carry.input || other.output == carry.output;
        }))
      return Invalid(Quoted(from), " or ", Quoted(to), " is in two pairs");
    state.carries_.push_back(carry);
    state.types_.push_back(type);
  }
  return state;
}

absl::Status CarriedState::Feed(ShapeMap& shapes, TensorMap& feeds) {
  const auto batched =
      std::ranges::find_if(shapes, [](const auto& fed) { return fed.second.rank() > 0; });
  const int64_t batch = batched != shapes.end() ? batched->second[0].value() : 1;
  for (size_t i = 0; i < carries_.size(); ++i) {
    Carry& carry = carries_[i];
    if (shapes.contains(carry.input)) continue;
    std::optional<Tensor> value = carry.value;
    if (!value) {
      const Shape& shape = types_[i].shape;
      if (!shape.ranked())
        return Invalid("input ", Quoted(carry.input),
                       " has an unknown rank, so feed it the first time");
      Ints sizes;
      for (const Dim size : shape.dims())
        sizes.push_back(size.known() ? size.value() : sizes.empty() ? batch : 0);
      ASSIGN_OR_RETURN(value, Tensor::Zeros(types_[i].dtype, sizes));
    }
    shapes[carry.input] = value->dims();
    feeds[carry.input] = *value;
  }
  return absl::OkStatus();
}

absl::StatusOr<TensorMap> CarriedState::Run(Session& session, const TensorMap& feeds,
                                            RunControl control) {
  std::vector<std::optional<Tensor>> next(carries_.size());
  for (size_t i = 0; i < carries_.size() && session.is_static(); ++i) {
    const Carry& carry = carries_[i];
    const Value& made = *FindOutput(session.graph(), carry.output)->input(0);
    if (control.destinations.contains(carry.output) || made.facts.type.bytes() == 0) continue;
    if (carry.is_writable && made.node()->Is<op::Update>()) {
      next[i] = carry.value;
    } else {
      ASSIGN_OR_RETURN(next[i], Tensor::Allocate(made.dtype(), made.shape().sizes()));
    }
    control.destinations[carry.output] = next[i]->mutable_data();
  }
  ASSIGN_OR_RETURN(TensorMap results, session.Run(feeds, control));
  for (size_t i = 0; i < carries_.size(); ++i) {
    if (next[i]) continue;
    const Tensor& result = results.at(carries_[i].output);
    ASSIGN_OR_RETURN(next[i], Tensor::Allocate(result.dtype(), result.dims()));
    std::ranges::copy(result.bytes().view, next[i]->mutable_data<char>());
  }
  for (size_t i = 0; i < carries_.size(); ++i)
    carries_[i].value = std::move(next[i]), carries_[i].is_writable = true;
  return results;
}

}  // namespace grapnel
