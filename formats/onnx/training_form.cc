#include "formats/training_form.h"

#include <algorithm>
#include <array>

#include "absl/strings/numbers.h"
#include "base/status.h"
#include "base/text.h"
#include "formats/onnx/metadata.h"
#include "formats/onnx/onnx.h"
#include "graph/addressing/indexing.h"
#include "graph/editing/backward.h"
#include "graph/editing/nesting.h"

// ONNX defines no gradients, so its ops take those of the PyTorch functions that are exported as
// them. Our own rules are TensorFlow's, whose graphs are left as they are.
//
//   Max, Min                         a tie is halved, as by torch.maximum
//   Clip                             nothing passes at a bound, as with clamp and hardtanh
//   GlobalMaxPool, and max(dim)      a tie goes to the first; any other ReduceMax shares it
//
// The entries named grapnel.* are written by python/grapnel/_torch_export/training.py.

namespace grapnel::onnx {
namespace {

bool IsRealExtreme(const Node& node) {
  const auto* binary = node.As<op::Binary>();
  return binary != nullptr &&
         (binary->kind == BinaryKind::kMax || binary->kind == BinaryKind::kMin) &&
         IsFloat(node.output()->dtype());
}

// PyTorch halves a tie with a bound that is a tensor. Its exporter may write that as a Clip, and it
// turns a bound that is a Python integer into a tensor, whose name then shows what it was.
bool ClampsToNumbers(const ox::NodeProto& notes, bool is_clip) {
  const bool takes_tensors =
      std::ranges::any_of(std::array{"clamp.Tensor", "clamp_min.Tensor", "clamp_max.Tensor"},
                          [&](const char* op) { return IsExportOf(notes, op); });
  return takes_tensors ? absl::StrContains(PyTorchCallOf(notes), "%scalar_tensor_default")
                       : is_clip;
}

void HalveTies(ArrayBuilder& build, const Node& node) {
  const Expr a = build.Of(node.input(0)), b = build.Of(node.input(1)), y = build.Of(node.output());
  RedirectGradient(y, a.Equals(b).Choose((a + b) * 0.5, y));
}

// With that axis kept.
Expr FirstExtremes(Expr x, int64_t axis, bool smallest) {
  const Expr places = x.Then(op::ArgReduce{.smallest = smallest}, {x.build().Index(axis)});
  return x.Then(op::GatherElements{axis}, {places.ExpandDims(axis)});
}

// PyTorch's older exporter leaves no note, but max(dim) shows as an ArgMax of the same axis.
bool HasSearchBeside(const Node& reduction, int64_t axis, std::string_view search) {
  const Value& x = *reduction.input(0);
  const int rank = std::max(x.shape().rank(), 0);
  return std::ranges::any_of(x.uses(), [&](const Use& use) {
    const op::Verbatim* op = use.node->verbatim();
    if (op == nullptr || op->name != search) return false;
    int64_t searched = 0;
    for (const auto& [name, value] : AttributesOf(*op)) {
      if (name == "axis" && !absl::SimpleAtoi(value, &searched)) return false;
    }
    return ResolveAxis(searched, rank).value_or(searched) == ResolveAxis(axis, rank).value_or(axis);
  });
}

void SpellReduction(ArrayBuilder& build, const Node& node, const ox::NodeProto& notes) {
  const op::Reduce& reduce = *node.As<op::Reduce>();
  const bool smallest = reduce.kind == ReduceKind::kMin;
  const Ints axes = node.input(1)->facts.KnownInts().value_or(Ints());
  if ((!smallest && reduce.kind != ReduceKind::kMax) || axes.size() != 1 ||
      !IsFloat(node.output()->dtype()))
    return;
  if (!IsExportOf(notes, smallest ? "min.dim" : "max.dim") &&
      !HasSearchBeside(node, axes[0], smallest ? "ArgMin" : "ArgMax"))
    return;
  const Expr first = FirstExtremes(build.Of(node.input(0)), axes[0], smallest);
  RedirectGradient(build.Of(node.output()), reduce.keep_dims ? first : first.Squeeze(axes[0]));
}

void SpellGlobalPool(ArrayBuilder& build, const Node& node) {
  const Expr y = build.Of(node.output());
  const Expr planes = build.Of(node.input(0)).Then(op::Reshape{true}, {build.Indices({0, 0, -1})});
  RedirectGradient(y, FirstExtremes(planes, 2, /*smallest=*/false).Reshape({y.Sizes()}));
}

void SkipPaddingRow(ArrayBuilder& build, const Node& gather, const std::string& text) {
  int64_t row = 0;
  if (!absl::SimpleAtoi(text, &row)) build.Fail(Invalid("its padding row is ", Quoted(text)));
  const Expr y = build.Of(gather.output());
  RedirectGradient(y, build.Of(gather.input(1)).Equals(row).ExpandDims(-1).Choose(0, y));
}

class TrainingSpeller {
 public:
  explicit TrainingSpeller(TrainingForm& form) : form_(form) {}

  absl::Status Spell(Graph& graph, bool is_clip = false) {
    for (Node* node : graph.nodes()) {
      ox::NodeProto notes;
      if (!notes.ParseFromString(node->notes.annotations)) notes.Clear();
      if (const auto why = MetadataOf(notes, "grapnel.untrainable"))
        return Unsupported("it cannot be trained as in PyTorch, since ", Printable(*why));
      if (const auto trained = MetadataOf(notes, "grapnel.trained"))
        form_.is_trained[node->name()] = *trained == "true";
      if (MetadataOf(notes, "grapnel.unbiased_variance")) form_.tracks_biased_variance = false;
      RETURN_IF_ERROR(Within(SpellNode(graph, node, notes, is_clip), node->Label()));
    }
    return absl::OkStatus();
  }

 private:
  absl::Status SpellNode(Graph& graph, Node* node, const ox::NodeProto& notes, bool is_clip) {
    ArrayBuilder build(graph, node->name() + "/trained");
    if (IsRealExtreme(*node) && ClampsToNumbers(notes, is_clip)) {
      // Our rule gives a tie to the first operand, so the bound goes there.
      Value *x = node->input(0), *bound = node->input(1);
      graph.SetInput(node, 0, bound);
      graph.SetInput(node, 1, x);
    } else if (IsRealExtreme(*node)) {
      HalveTies(build, *node);
    } else if (node->Is<op::Reduce>()) {
      SpellReduction(build, *node, notes);
    } else if (node->Is<op::Gather>()) {
      if (const auto row = MetadataOf(notes, "grapnel.padding_row"))
        SkipPaddingRow(build, *node, *row);
    } else if (node->Is<op::Call>() && node->verbatim()->name == "GlobalMaxPool") {
      SpellGlobalPool(build, *node);
    } else if (!BodiesOf(*node).empty()) {
      return SpellBodies(graph, node, notes);
    }
    return build.status();
  }

  // The maximum in a row's own formula, as in PRelu's, is no Max of the file.
  absl::Status SpellBodies(Graph& graph, Node* node, const ox::NodeProto& notes) {
    const std::string name = node->verbatim()->name;
    if (node->Is<op::Call>() && name != "Clip" && name != "Max" && name != "Min" &&
        std::ranges::binary_search(known_ops_, name))
      return absl::OkStatus();
    Op op = node->op();
    for (std::shared_ptr<const Graph>& body : VerbatimOf(op)->bodies) {
      if (!spelled_.contains(body)) {
        auto copy = std::make_shared<Graph>(body->Clone());
        RETURN_IF_ERROR(Spell(*copy, ClampsToNumbers(notes, name == "Clip")));
        spelled_[body] = std::move(copy);
      }
      body = spelled_[body];
    }
    graph.SetOp(node, std::move(op));
    return absl::OkStatus();
  }

  TrainingForm& form_;
  const std::vector<std::string> known_ops_ = KnownOps();
  // Calls of one function share its body, and go on doing so.
  std::map<std::shared_ptr<const Graph>, std::shared_ptr<const Graph>> spelled_;
};

}  // namespace
}  // namespace grapnel::onnx

namespace grapnel {

absl::StatusOr<TrainingForm> TrainingFormOf(const Graph& graph) {
  TrainingForm form{.graph = graph.Clone()};
  if (graph.source.format != SourceFormat::kOnnx) return form;
  form.tracks_biased_variance = true;
  RETURN_IF_ERROR(onnx::TrainingSpeller(form).Spell(form.graph));
  return form;
}

}  // namespace grapnel
