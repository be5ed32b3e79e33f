#include <algorithm>

#include "absl/strings/str_join.h"
#include "base/enum_names.h"
#include "base/status.h"
#include "cli/commands.h"
#include "graph/op_traits.h"
#include "graph/text.h"
#include "graph/traversal.h"
#include "plan/schedule.h"
#include "reports/format.h"
#include "workflows/input_shapes.h"

namespace grapnel::cli {

namespace {

// As in "i64[batch,sequence]".
std::string WithSizeNames(const op::Input& input) {
  std::vector<std::string> sizes = SizeNames(input);
  if (sizes.empty()) return input.type.ToString();
  for (int axis = 0; axis < std::ssize(sizes); ++axis) {
    const Dim size = input.type.shape[axis];
    if (size.known() || sizes[axis].empty())
      sizes[axis] = size.known() ? absl::StrCat(size.value()) : "?";
  }
  return absl::StrCat(NameOf(input.type.dtype), "[", absl::StrJoin(sizes, ","), "]");
}

Json DescribeInput(const op::Input& input) {
  Json json = Describe(input.tensor, input.type);
  if (input.size_names.empty()) return json;
  for (const std::string& name : SizeNames(input))
    json["dims"].push_back(name.empty() ? Json() : Json(name));
  return json;
}

}  // namespace

absl::StatusOr<std::string> Inspect(const Arguments& arguments, Model model, Notes&) {
  ASSIGN_OR_RETURN(const ShapeMap given, GivenShapes(model));
  RETURN_IF_ERROR(PinShapes(model.graph, given));
  // Sizes are shown as the file declares them, where those suit it.
  Graph declared = model.graph.Clone();
  for (const Node* node : declared.VerbatimNodes()) {
    for (int i = 0; i < node->output_count(); ++i) node->output(i)->TrustDeclaredSizes();
  }
  if (declared.Reinfer().ok()) model.graph = std::move(declared);
  ASSIGN_OR_RETURN(const std::vector<Node*> order, TopologicalOrder(model.graph));
  Json json = {{"node_count", model.graph.size()},
               {"weight_bytes", 0},
               {"inputs", Json::array()},
               {"outputs", Json::array()}};
  std::vector<std::vector<std::string>> inputs, outputs;
  std::map<std::string, int> ops, unknown_ops;
  int64_t weight_bytes = 0;
  std::string listing;
  for (const Node* node : order) {
    if (const auto* output = node->As<op::Output>()) {
      const Type type = node->inputs().empty() ? Type() : node->input(0)->facts.type;
      json["outputs"].push_back(Describe(output->tensor, type));
      outputs.push_back({"output", output->tensor, type.ToString()});
      continue;
    }
    if (const auto* input = node->As<op::Input>()) {
      json["inputs"].push_back(DescribeInput(*input));
      inputs.push_back({"input", input->tensor, WithSizeNames(*input)});
    }
    if (node->Is<op::Constant>()) weight_bytes += KnownBytes(*node->output());
    const auto* opaque = node->As<op::Opaque>();
    const bool is_unknown = opaque != nullptr && !Routes(opaque->role) &&
                            opaque->reason != op::Opaque::kSpelledOutLater;
    ++(is_unknown ? unknown_ops : ops)[OpName(node->op())];
    if (arguments.list_nodes) absl::StrAppend(&listing, ToString(*node), "\n");
  }
  json["weight_bytes"] = weight_bytes;
  json["ops"] = ops;
  json["unknown_ops"] = unknown_ops;
  if (arguments.json) return Dump(json);

  std::vector<std::vector<std::string>> counts;
  counts.reserve(ops.size() + unknown_ops.size());
  for (const auto& [name, count] : ops) counts.push_back({absl::StrCat(count), name});
  for (const auto& [name, count] : unknown_ops)
    counts.push_back({absl::StrCat(count), name, "unknown, kept as it is"});
  inputs.insert(inputs.end(), outputs.begin(), outputs.end());
  return absl::StrCat(model.graph.size(), " nodes, ", Bytes(weight_bytes), " of weights\n\n",
                      Table("lll", inputs), "\n",
                      arguments.list_nodes ? listing : Table("rll", counts));
}

}  // namespace grapnel::cli
