// Generates docs/ops.md by asking each format and backend. To rewrite that file:
//
//   ./dev bazel run //tests:runtime_test

#include <fstream>
#include <regex>
#include <set>
#include <sstream>

#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "base/enum_names.h"
#include "costs/work.h"
#include "formats/onnx/onnx.h"
#include "formats/tensorflow/graph_def.h"
#include "graph/op_traits.h"
#include "plan/execution_plan.h"
#include "plan/tables/kernel_tables.h"
#include "tests/runtime/op_meanings.h"
#include "tests/support/harness.h"

namespace grapnel::testing {
namespace {

// One use of each op that has no kinds. X is an image.
constexpr std::string_view kUses =
    "identity(X); add_n(X, X); bias_add(X, f32[4]); bias_grad(X); affine{bias}(X, f32[4]);"
    "select(bool[1], X, X); cast{to=i32}(X); fill_like(X); arg_reduce(X, i32[]{1}); softmax(X);"
    "cross_entropy(f32[2,3], f32[2,3]); top_k(X, i64[1]{2}); cumulative_sum(X, i32[]{1});"
    "shape(X); size(X); rank(X); range(i32[]{0}, i32[]{4}, i32[]{1}); broadcast_axes(<2>, <1>);"
    "concat_offsets(i32[]{0}, <2>, <3>); invert_permutation(<1,0>); reshape(X, <-1>); squeeze(X);"
    "expand_dims(X, i32[]{0}); transpose(X, <0,3,1,2>); concat(X, X, i32[]{1}); pack(X, X);"
    "unpack{axis=1 count=4}(X); split{count=2}(i32[]{1}, X); slice(X, <0,0,0,0>, <1,2,2,2>);"
    "strided_slice(X, <0,0>, <1,4>, <1,2>); gather(X, i32[2], i32[]{1});"
    "gather_elements(X, i64[1,4,4,4]); stitch(<1,0>, f32[2]); tile(X, <2,1,1,1>);"
    "broadcast_to(X, <2,4,4,4>); fill(<3>, f32[]); pad(X, i32[4,2]{1});"
    "space_to_batch(X, <2,2>, i32[2,2]{0}); batch_to_space(f32[4,2,2,1], <2,2>, i32[2,2]{0});"
    "depth_to_space(X); resize(X, <8,8>); interpolate(X, i64[4]{1,8,8,4}); matmul(X, X);"
    "conv(X, f32[1,1,4,4]); conv_backprop_input(<1,4,4,4>, f32[1,1,4,4], X);"
    "conv_backprop_filter(X, <1,1,4,4>, X); pool{size=2,2}(X); pool_grad{size=1,1}(X, X, X);"
    "dilation(X, f32[2,2,4]); dilation_grad(X, f32[1,1,4], X); patches{size=2,2}(X); lrn(X);"
    "bit_cast{to=i32}(X); random(<4>); non_zero(X); unique_rows(f32[4,2]);"
    "non_max_suppression(f32[1,3,4], f32[1,1,3], i64[]{2}, 0.5); gather_nd(X, i64[3,2]);"
    "scatter_elements(X, i64[1,4,4,4], X); scatter_nd(X, i64[1,1], X); grid_sample(X, "
    "f32[1,2,2,2]);"
    "roi_align(X, f32[3,4], i64[3]); fourier(f32[8,2]); determinant(X);"
    "norm_grad(X, X, f32[4]); update(X, X, 0.1); quantize(X, 0.5, u8[]{0}); dequantize(u8[4], 0.5, "
    "u8[]{0});"
    "route(X); collective(X);"
    "experts(f32[2,4], i32[2,1], f32[2,1], f32[3,8,4], f32[3,8,4], f32[3,4,8]);"
    "experts_grad(f32[2,4], i32[2,1], f32[2,1], f32[3,8,4], f32[3,8,4], f32[3,4,8], f32[2,4]);"
    "recurrent(f32[5,1,8], f32[2,8], f32[1,2], f32[1,2]);"
    "batch_norm(X, f32[4], f32[4], f32[4], f32[4]); batch_norm_grad(X, X, f32[4], f32[4], f32[4])";

std::string FileText(const std::string& path) {
  return (std::ostringstream() << std::ifstream(path).rdbuf()).str();
}

std::vector<std::string> AllUses() {
  std::vector<std::string> uses;
  for (const std::string_view kind : AllNames<UnaryKind>()) {
    if (kind != "none") uses.push_back(absl::StrCat(kind, kind == "not" ? "(bool[4])" : "(X)"));
  }
  for (const std::string_view kind : AllNames<BinaryKind>())
    uses.push_back(absl::StrCat(kind, kind == "and" || kind == "or" ? "(bool[4], bool[4])"
                                      : kind.starts_with("bit") || kind.starts_with("shift")
                                          ? "(i32[4], i32[4])"
                                          : "(X, X)"));
  for (const std::string_view kind : AllNames<ReduceKind>())
    uses.push_back(
        absl::StrCat(kind, kind.starts_with("reduce_a") ? "(bool[4], <0>)" : "(X, <1>)"));
  for (const std::string_view use : absl::StrSplit(kUses, ';')) uses.emplace_back(use);
  return uses;
}

// The comment on the op's struct, or else the one above it.
std::string OperandsOf(const Op& op) {
  static const std::string header = FileText("graph/ops.h");
  const size_t start =
      header.rfind("\nstruct ", header.find("GRAPNEL_OP(\"" + ToText(op).name + "\""));
  std::string comment = header.substr(start + 1, header.find('\n', start + 1) - start - 1);
  if (comment.find("//") == std::string::npos) {
    const size_t above = std::max(header.rfind("};", start) + 2, header.rfind("\n\n", start - 1));
    comment = header.substr(above, start - above);
  }
  return std::regex_replace(comment.substr(comment.find("//") + 3), std::regex("\\s*//\\s*"), " ");
}

std::string Row(const Node& node) {
  const std::string name = ToPublicText(node.op()).name;
  std::vector<std::string> attributes;
  for (const auto& [key, value] : ToPublicText(DefaultOps()[node.op().index()]).attributes) {
    if (key != "alpha" || !node.Is<op::Unary, op::Binary>() || name.starts_with("leaky"))
      attributes.push_back(absl::StrCat("`", key, "=", value, "`"));
  }
  std::set<std::string_view> spellings;
  for (const auto& [spelling, op] : tensorflow::KnownOps()) {
    if (ToPublicText(op).name == name) spellings.insert(spelling);
  }
  const bool is_free = IsFree(node.op());
  const std::vector<Facts> in = OperandFacts(node);
  const bool is_fast = !IsSearch(node.op()) &&
                       GeneralCpuKernel(node.op(), in, node.output_types()) != KernelId::kReference;
  const bool is_on_card = !IsSearch(node.op()) && !GpuRefusal(node.op(), in, node.output_types());
  return absl::StrCat("| `", name, "` | ", OpMeanings().at(name), " | ", OperandsOf(node.op()),
                      " | ", absl::StrJoin(attributes, " "), " | ",
                      absl::StrReplaceAll(absl::StrJoin(spellings, ", "), {{"_", "\\_"}}), " | ",
                      is_free ? "free | free"
                              : absl::StrCat(is_fast ? "fast" : "reference",
                                             is_on_card ? " | yes" : " | on the CPU"),
                      " |\n");
}

TEST(Manual, ListsEveryOpAsTheCodeHasIt) {
  std::string manual = R"(# Ops

`tests/runtime/op_table_test.cc` generates this page from the code.

## Grapnel's ops

These are the names that [the library](library.md), [Python](python.md) and [`grapnel query`](query.md) take. Operands in
brackets are optional, and attributes show their defaults. The last two columns are for an ordinary use in f32; other types
and forms may take the [reference kernels](runtime.md#kernels). [cuda.md](cuda.md) says what has run on a GPU.

An op with `bias`, `side`, `scale` and `activation` has an epilogue: `activation(scale * op + side_scale * side + bias)`.
Each flag that is set adds an operand, in the order bias, side, scale, side_scale.

| Op | Computes | Operands | Attributes | TensorFlow | CPU | CUDA |
|---|---|---|---|---|---|---|
)";
  std::set<size_t> covered;
  for (const std::string& use : AllUses()) {
    const Graph graph = Parse(absl::StrReplaceAll(use, {{"X", "f32[1,4,4,4]"}}));
    const Node& node = *graph.NodesOf<op::Output>()[0]->input(0)->node();
    covered.insert(node.op().index());
    manual += Row(node);
  }
  for (const Op& op : DefaultOps())
    EXPECT_NE(covered.contains(op.index()),
              (Holds<op::Input, op::Output, op::Constant, op::Opaque, op::Call, op::If, op::While,
                     op::NoOp, op::Composite, op::List, op::AttentionGrad>(op)))
        << OpName(op);
  absl::StrAppend(
      &manual,
      "\nThe values of the attributes that are choices:\n\n| Attribute | Values |\n|---|---|\n");
  for (const auto& [attribute, values] : {std::pair{"padding", EnumNames(Padding{})},
                                          {"layout", EnumNames(Layout{})},
                                          {"filter", EnumNames(FilterLayout{})},
                                          {"mode", EnumNames(PadMode{})},
                                          {"sampling", EnumNames(Sampling{})},
                                          {"alignment", EnumNames(Alignment{})},
                                          {"rounding", EnumNames(Rounding{})},
                                          {"border", EnumNames(Border{})},
                                          {"combiner", EnumNames(Combiner{})},
                                          {"cell", EnumNames(Cell{})},
                                          {"rule", EnumNames(UpdateRule{})},
                                          {"kind", EnumNames(CollectiveKind{})},
                                          {"over", EnumNames(MeshAxis{})}})
    absl::StrAppend(&manual, "| `", attribute, "` | ", absl::StrReplaceAll(values, {{" ", ", "}}),
                    " |\n");
  absl::StrAppend(&manual,
                  "\n## TensorFlow\n\nBeside those in the table, these are spelled in the ops "
                  "above to be run or priced:\n\n",
                  absl::StrJoin(tensorflow::DefinedOps(), ", "), ".\n",
                  "\n## ONNX\n\nEach of these is read as one or more of the ops above:\n\n",
                  absl::StrJoin(onnx::KnownOps(), ", "), R"(.

Constant, If, Loop, Scan and SequenceMap run too. These parts of the standard are left:

- Strings, TfIdfVectorizer, ImageDecoder, MaxRoiPool, and the `ai.onnx.ml` domain.
- Floats of 8 and 4 bits, 2-bit integers, a Cast to 4-bit integers, and complex numbers.
- A sequence or an optional as one of the model's own inputs or outputs, and an optional that is empty.
- Resize with `antialias`, `keep_aspect_ratio_policy` or `tf_crop_and_resize`; LRN of an even size; Scan at opset 8.
- Recurrent layers with other gates than Sigmoid and HardSigmoid, or other activations than Tanh, Relu, Sigmoid and Softplus.
)");

  if (const char* root = std::getenv("BUILD_WORKSPACE_DIRECTORY"))
    std::ofstream(absl::StrCat(root, "/docs/ops.md")) << manual;
  EXPECT_TRUE(FileText("docs/ops.md") == manual) << "docs/ops.md is outdated; see " << __FILE__;
}

}  // namespace
}  // namespace grapnel::testing
