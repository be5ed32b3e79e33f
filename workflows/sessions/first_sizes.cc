#include "workflows/sessions/first_sizes.h"

#include <algorithm>
#include <set>

#include "absl/strings/str_join.h"
#include "base/status.h"
#include "base/text.h"
#include "graph/editing/interface.h"
#include "graph/op_traits.h"

namespace grapnel {
namespace {

// One axis of a fed input.
struct FedAxis {
  std::string name;
  Dim in_model;
  int axis, rank;
  int64_t size;
};

std::vector<FedAxis> FedAxesOf(const Graph& graph, const ShapeMap& fed) {
  std::vector<FedAxis> axes;
  for (const auto& [tensor, shape] : fed) {
    const Node* input = FindInput(graph, tensor);
    if (input == nullptr) continue;
    const Shape& in_model = input->output()->shape();
    std::vector<std::string> names = SizeNames(*input->As<op::Input>());
    names.resize(shape.rank());
    for (int axis = 0; axis < shape.rank(); ++axis) {
      axes.push_back({names[axis], axis < in_model.rank() ? in_model[axis] : Dim(), axis,
                      shape.rank(), shape[axis].value()});
    }
  }
  return axes;
}

bool IsJoinedAlong(const Value& state, int axis) {
  return std::ranges::any_of(state.uses(), [&](const Use& use) {
    if (!use.node->Is<op::Concat>()) return false;
    const std::optional<Ints> along = use.node->inputs().back()->facts.KnownInts();
    return along == Ints{axis} || along == Ints{axis - state.shape().rank()};
  });
}

// All the answers of the first rule that gives any.
std::set<int64_t> SizesForAxis(const Node& input, const Shape& next, int axis,
                               const std::vector<FedAxis>& fed) {
  std::set<int64_t> sizes;
  const auto any_gives = [&](auto applies) {
    for (const FedAxis& other : fed) {
      if (applies(other)) sizes.insert(other.size);
    }
    return !sizes.empty();
  };
  const std::string name = SizeNames(*input.As<op::Input>())[axis];
  const auto shares_name = [&](const FedAxis& other) {
    return !name.empty() && other.name == name;
  };
  if (any_gives([&](const FedAxis& other) { return shares_name(other) && other.axis == axis; }))
    return sizes;
  // Exporters reuse a name on other axes, as "sequence" for both the new tokens and the past ones.
  if (IsJoinedAlong(*input.output(), axis)) return {0};
  if (any_gives(shares_name) || any_gives([&](const FedAxis& other) {
        return axis < next.rank() && !other.in_model.known() && other.in_model == next[axis];
      }))
    return sizes;
  if (axis > 0) return {0};
  // A vector beside larger feeds may well be a list of positions, and a fixed size is no batch.
  const auto is_open = [](const FedAxis& other) {
    return other.axis == 0 && !other.in_model.known();
  };
  if (any_gives([&](const FedAxis& other) { return is_open(other) && other.rank > 1; }) ||
      any_gives(is_open) || any_gives([](const FedAxis& other) { return other.axis == 0; }))
    return sizes;
  return {1};
}

}  // namespace

absl::StatusOr<Ints> FirstSizes(const Graph& graph, const std::string& input,
                                const std::string& output, const ShapeMap& fed) {
  const Node& state = *FindInput(graph, input);
  const Shape &shape = state.output()->shape(),
              &next = FindOutput(graph, output)->input(0)->shape();
  if (!shape.ranked())
    return Invalid("input ", Quoted(input), " has an unknown rank, so feed it the first time");
  const std::vector<FedAxis> axes = FedAxesOf(graph, fed);
  Ints sizes;
  for (int axis = 0; axis < shape.rank(); ++axis) {
    const std::set<int64_t> answers =
        shape[axis].known() ? std::set{shape[axis].value()} : SizesForAxis(state, next, axis, axes);
    if (answers.size() > 1)
      return Invalid("by the feeds, axis ", axis, " of input ", Quoted(input), " could have size ",
                     absl::StrJoin(answers, " or "), ", so feed it the first time");
    sizes.push_back(*answers.begin());
  }
  return sizes;
}

}  // namespace grapnel
