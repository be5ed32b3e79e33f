#include "reports/inspection.h"

#include <algorithm>

#include "absl/strings/str_join.h"
#include "base/enum_names.h"
#include "base/status.h"
#include "base/text.h"
#include "graph/op_traits.h"
#include "graph/text.h"
#include "graph/traversal.h"
#include "plan/memory/schedule.h"
#include "workflows/sizes/input_shapes.h"

namespace grapnel {
namespace {

using TextRows = std::vector<std::vector<std::string>>;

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

bool IsUnknown(const Node& node) {
  const auto* opaque = node.As<op::Opaque>();
  // A frozen variable's handle is still passed to the loops that read it. One that is not frozen
  // shows by the ops in their bodies.
  if (RoleOf(node.op()) == Role::kVariable && node.output_count() > 0 &&
      !node.output()->uses().empty() &&
      std::ranges::all_of(node.output()->uses(), &Node::Is<op::If, op::While>, &Use::node))
    return false;
  return opaque != nullptr && !Routes(opaque->role) && opaque->custom == nullptr &&
         opaque->reason != op::Opaque::kSpelledOutLater;
}

std::string WhyUnknown(const op::Opaque& op) {
  if (op.reason.empty()) return "Grapnel does not know this op";
  if (op.reason == op::Opaque::kUnknownOperand) return "it reads the result of an unknown op";
  return "Grapnel does not take this form: " + op.reason;
}

struct Contents {
  int64_t parameters = 0;
  std::map<std::pair<std::string, std::string>, int> unknown;  // By op and reason.

  void Add(const Graph& graph) {
    for (const Node* node : graph.nodes()) {
      // Single numbers and lists of sizes or axes are settings, which nobody counts as parameters.
      if (const Value* value = node->Is<op::Constant>() ? node->output() : nullptr;
          value != nullptr && value->shape().rank() > 0 && value->dtype() != DType::kI64 &&
          value->dtype() != DType::kI32 && value->dtype() != DType::kBool)
        parameters += value->shape().elements().value();
      if (IsUnknown(*node)) ++unknown[{OpName(node->op()), WhyUnknown(*node->As<op::Opaque>())}];
      if (node->verbatim() == nullptr) continue;
      for (const auto& body : node->verbatim()->bodies) {
        if (seen_.insert(body.get()).second) Add(*body);
      }
    }
  }

 private:
  std::set<const Graph*> seen_;  // Calls share their bodies.
};

std::string Heading(const FileSummary& file) {
  std::string text = file.format;
  for (const auto& [domain, version] : file.opsets) {
    absl::StrAppend(&text, ", ",
                    domain == "ai.onnx"    ? "opset"
                    : domain == "GraphDef" ? "graph version"
                                           : Printable(domain),
                    " ", version);
  }
  return absl::StrCat(text, file.producer.empty() ? "" : ", from ", Printable(file.producer), "\n");
}

std::string AddFileOps(const FileSummary& file, Json& json) {
  std::vector<std::pair<std::string, FileSummary::Count>> ops(file.ops.begin(), file.ops.end());
  std::ranges::stable_sort(ops, std::greater(),
                           [](const auto& op) { return op.second.in_graph + op.second.in_bodies; });
  TextRows rows;
  json["file_ops"] = Json::array();
  for (const auto& [name, count] : ops) {
    json["file_ops"].push_back(
        {{"op", name}, {"count", count.in_graph}, {"in_bodies", count.in_bodies}});
    rows.push_back(
        {absl::StrCat(count.in_graph), name,
         count.in_bodies > 0 ? absl::StrCat("and ", count.in_bodies, " in bodies") : ""});
  }
  return Table("rll", rows);
}

std::string AddUnknownOps(const Contents& contents, Json& json) {
  TextRows rows;
  json["unknown"] = Json::array();
  for (const auto& [key, count] : contents.unknown) {
    json["unknown"].push_back({{"op", key.first}, {"count", count}, {"reason", key.second}});
    rows.push_back({absl::StrCat(count), key.first, key.second});
  }
  if (rows.empty()) return "";
  return "\nThese are unknown. They are kept as they are, and cannot be priced or run:\n" +
         Table("rll", rows);
}

// Sizes are shown as the file declares them, where those suit it.
void TrustDeclaredSizes(Graph& graph) {
  Graph declared = graph.Clone();
  for (const Node* node : declared.VerbatimNodes()) {
    for (int i = 0; i < node->output_count(); ++i) node->output(i)->TrustDeclaredSizes();
  }
  if (declared.Reinfer().ok()) graph = std::move(declared);
}

}  // namespace

absl::StatusOr<Report> Inspection(Model model, bool lists_nodes) {
  ASSIGN_OR_RETURN(const ShapeMap given, GivenShapes(model));
  RETURN_IF_ERROR(PinShapes(model.graph, given));
  TrustDeclaredSizes(model.graph);
  ASSIGN_OR_RETURN(const std::vector<Node*> order, TopologicalOrder(model.graph));
  Contents contents;
  contents.Add(model.graph);
  Json json = {{"format", model.file.format},       {"producer", model.file.producer},
               {"opsets", model.file.opsets},       {"node_count", model.nodes},
               {"parameters", contents.parameters}, {"weight_bytes", 0},
               {"inputs", Json::array()},           {"outputs", Json::array()}};
  TextRows inputs, outputs;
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
    ++(IsUnknown(*node) ? unknown_ops : ops)[OpName(node->op())];
    if (lists_nodes) absl::StrAppend(&listing, ToString(*node), "\n");
  }
  json["weight_bytes"] = weight_bytes;
  json["ops"] = ops;
  json["unknown_ops"] = unknown_ops;
  inputs.insert(inputs.end(), outputs.begin(), outputs.end());
  const std::string counts = AddFileOps(model.file, json);
  const std::string unknown = AddUnknownOps(contents, json);
  return Report{
      std::move(json),
      absl::StrCat(Heading(model.file), model.nodes, " nodes, ", Count(contents.parameters),
                   " parameters, ", Bytes(weight_bytes), " of weights\n\n", Table("lll", inputs),
                   "\n", lists_nodes ? listing : counts, unknown)};
}

}  // namespace grapnel
