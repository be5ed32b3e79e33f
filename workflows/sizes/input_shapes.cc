#include "workflows/sizes/input_shapes.h"

#include <algorithm>
#include <set>

#include "absl/strings/str_join.h"
#include "base/status.h"
#include "base/suggestions.h"
#include "base/text.h"
#include "costs/estimator.h"
#include "graph/op_traits.h"

namespace grapnel {
namespace {

// Flags that can be pasted, and give these inputs some sizes for those that their shapes lack.
std::string FlagsFor(const std::vector<std::pair<const op::Input*, Shape>>& lacking) {
  std::vector<std::string> feeds;
  std::set<std::string> missing;
  for (const auto& [input, shape] : lacking) {
    feeds.push_back(FeedFlag(input->tensor, shape));
    const std::vector<std::string> names = SizeNames(*input);
    if (!shape.ranked()) missing.insert("");
    for (int axis = 0; axis < shape.rank(); ++axis) {
      if (!shape[axis].known()) missing.insert(names[axis]);
    }
  }
  if (missing.contains("")) return absl::StrJoin(feeds, " ");
  std::vector<std::string> dims;
  dims.reserve(missing.size());
  for (const std::string& name : missing)
    dims.push_back("--dim " + ShellWord(absl::StrCat(name, "=", kAssumedSize)));
  // A decoder has dozens of inputs, and a few names.
  constexpr size_t kMostFeeds = 3;
  return absl::StrCat(absl::StrJoin(dims, " "),
                      feeds.size() > kMostFeeds ? "" : ", or " + absl::StrJoin(feeds, " "));
}

absl::Status CheckNamesExist(const Model& model) {
  std::set<std::string> names;
  for (const Node* node : model.graph.NodesOf<op::Input>()) {
    for (const std::string& name : SizeNames(*node->As<op::Input>())) names.insert(name);
  }
  names.erase("");
  for (const auto& [name, size] : model.dims) {
    if (size < 0) return Invalid("the size ", Quoted(name), " cannot be ", size);
    if (names.contains(name)) continue;
    return Invalid("no input has a size named ", Quoted(name),
                   names.empty() ? "; this model names none, so feed whole shapes"
                                 : "; the names are " + Printable(absl::StrJoin(names, ", ")));
  }
  return absl::OkStatus();
}

}  // namespace

std::string FeedFlag(const std::string& tensor, const Shape& shape) {
  const std::string sizes = !shape.ranked()     ? "SHAPE"
                            : shape.rank() == 0 ? "scalar"
                                                : absl::StrJoin(AssumeSizes(shape).sizes(), "x");
  return "--feed " + ShellWord(absl::StrCat(tensor, "=", sizes));
}

absl::StatusOr<ShapeMap> GivenShapes(const Model& model) {
  ShapeMap shapes = model.shapes;
  if (model.dims.empty()) return shapes;
  RETURN_IF_ERROR(CheckNamesExist(model));
  NamedSizeMap only_optional = model.dims;
  for (const Node* node : model.graph.NodesOf<op::Input>()) {
    for (const std::string& name : SizeNames(*node->As<op::Input>())) {
      if (node->inputs().empty()) only_optional.erase(name);
    }
  }
  for (const Node* node : model.graph.NodesOf<op::Input>()) {
    const op::Input& input = *node->As<op::Input>();
    const std::vector<std::string> names = SizeNames(input);
    // An input that is not fed keeps its default, unless a size was given that only such inputs
    // have, like the length of a decoder's cache.
    const bool is_meant =
        input.part == Part::kData && std::ranges::any_of(names, [&](const std::string& name) {
          return only_optional.contains(name);
        });
    if (!node->inputs().empty() && !shapes.contains(input.tensor) && !is_meant) continue;
    for (int axis = 0; axis < std::ssize(names); ++axis) {
      const auto bound = model.dims.find(names[axis]);
      if (bound == model.dims.end()) continue;
      Shape& shape = shapes.try_emplace(input.tensor, node->output()->shape()).first->second;
      if (axis >= shape.rank()) break;  // PinShapes() reports a feed of the wrong rank.
      if (shape[axis].Contradicts(bound->second)) {
        return Invalid("the size ", Quoted(bound->first), " is given as ", bound->second,
                       ", but input ", Quoted(input.tensor), " has ", shape[axis].value(),
                       " there");
      }
      shape.at(axis) = bound->second;
    }
  }
  return shapes;
}

absl::StatusOr<ShapeMap> ChooseShapes(const Model& model, UnknownSizes policy, Notes& notes) {
  const std::vector<Node*> inputs = model.graph.NodesOf<op::Input>();
  const auto lacks_batch = [](const Shape& shape) { return shape.rank() > 0 && !shape[0].known(); };
  ASSIGN_OR_RETURN(const ShapeMap partial, GivenShapes(model));
  Dim batch = 1;
  std::vector<std::pair<Dim, Dim>> named;  // Inputs may share a size by its name.
  for (const Node* node : inputs) {
    const auto given = partial.find(node->As<op::Input>()->tensor);
    if (given == partial.end()) continue;
    const Shape& declared = node->output()->shape();
    if (lacks_batch(declared) && !lacks_batch(given->second)) batch = given->second[0];
    for (int axis = 0; axis < declared.rank(); ++axis) {
      if (!declared[axis].known() && given->second[axis].known())
        named.emplace_back(declared[axis], given->second[axis]);
    }
  }
  ShapeMap shapes = model.shapes;
  std::vector<std::string> assumed;
  std::string example;
  std::vector<std::pair<const op::Input*, Shape>> lacking;
  for (const Node* node : inputs) {
    const op::Input& input = *node->As<op::Input>();
    const std::string& tensor = input.tensor;
    const bool keeps_default = !node->inputs().empty() && !partial.contains(tensor);
    if (shapes.contains(tensor) || keeps_default || !node->used()) continue;
    const Shape& declared = node->output()->shape();
    Shape shape = declared;
    for (const auto& [name, size] : named) {
      for (int axis = 0; axis < shape.rank(); ++axis)
        shape.at(axis) = shape[axis] == name ? size : shape[axis];
    }
    const bool is_settled = shape.is_static();
    if (lacks_batch(shape)) shape.at(0) = batch;
    if (!shape.is_static() && policy == UnknownSizes::kAsk) {
      lacking.emplace_back(&input, shape);
      continue;
    }
    if (shape.ranked()) shapes[tensor] = shape = AssumeSizes(shape);
    if (is_settled) continue;
    assumed.push_back(
        absl::StrCat(Quoted(tensor), " as ", shape.ranked() ? shape.ToString() : "unknown"));
    if (example.empty()) example = FeedFlag(tensor, shape);
  }
  if (!lacking.empty()) {
    const op::Input& first = *lacking[0].first;
    return Invalid("input ", Quoted(first.tensor), " has the shape ", first.type.shape.ToString(),
                   "; give the sizes that you expect, as in ", FlagsFor(lacking));
  }
  constexpr size_t kMaxListed = 4;
  if (assumed.size() > kMaxListed) {
    assumed[kMaxListed - 1] =
        absl::StrCat("and likewise ", assumed.size() - kMaxListed + 1, " more");
    assumed.resize(kMaxListed);
  }
  if (!assumed.empty()) {
    notes.push_back(absl::StrCat("unknown batch or sizes: taking ", absl::StrJoin(assumed, ", "),
                                 "; choose with ", example));
  }
  return shapes;
}

}  // namespace grapnel
