#include <random>
#include <string>
#include <vector>

#include "absl/strings/str_replace.h"
#include "tests/sharding/decoders.h"
#include "tests/sharding/gradients.h"
#include "tests/support/text_graph.h"

// Graphs as exporters write them, with no op that is special to a transformer.

namespace grapnel::testing {
namespace {

using ::testing::HasSubstr;

// Layer @ takes x@ to y@. It has a norm in parts, one matrix for queries, keys and values, products
// on rows of all the tokens, sizes that are read at run time, and keys that are copied for each
// head.
constexpr std::string_view kExportedLayer = R"(
  n@ = mul(mul(x@, rsqrt(add(reduce_mean{keep_dims}(square(x@), <-1>), 0.01))), +f32[8]);
  tokens@ = slice(shape(x@), <0>, <2>);
  w@ = #f32[8,16];
  qkv@ = reshape(bias_add(matmul(reshape(n@, <-1,8>), w@), #f32[16]), concat(tokens@, <16>, <0>));
  cut@ = split{count=3 sized}(qkv@, <8,4,4>, <2>);
  q@ = transpose(reshape(cut@:0, concat(tokens@, <4,2>, <0>)), <0,2,1,3>);
  k@ = broadcast_to(reshape(cut@:1, concat(tokens@, <2,1,2>, <0>)), concat(tokens@, <2,2,2>, <0>));
  v@ = broadcast_to(reshape(cut@:2, concat(tokens@, <2,1,2>, <0>)), concat(tokens@, <2,2,2>, <0>));
  s@ = matmul(q@, transpose(reshape(k@, concat(tokens@, <4,2>, <0>)), <0,2,3,1>));
  a@ = matmul(softmax(add(s@, mask)), transpose(reshape(v@, concat(tokens@, <4,2>, <0>)), <0,2,1,3>));
  o@ = matmul(reshape(transpose(a@, <0,2,1,3>), <-1,8>), #f32[8,8]);
  r@ = add(x@, reshape(o@, shape(x@)));
  both@ = matmul(div(r@, sqrt(reduce_sum{keep_dims}(square(r@), <-1>))), #f32[8,24]);
  gate@ = strided_slice{ellipsis_mask=1}(both@, <0,0>, <0,12>, <1,1>);
  y@ = add(r@, matmul(mul(tanh(gate@), slice(both@, <0,0,12>, <-1,-1,12>)), #f32[12,8]));
)";

Graph ExportedDecoder() {
  std::string text = R"(
    ids = i64[?,?];
    x0 = gather{wraps}(#f32[19,8], ids, <0>);
    places = range(i32[]{0}, gather(shape(ids), i32[]{1}, <0>), i32[]{1});
    mask = select(less_equal(places, expand_dims(places, <1>)), 0, -1e30);)";
  absl::StrAppend(&text, absl::StrReplaceAll(kExportedLayer, {{"@", "0"}}), "x1 = identity(y0);",
                  absl::StrReplaceAll(kExportedLayer, {{"@", "1"}}),
                  "out = softmax{log}(matmul(y1, #f32[8,19])); out");
  return Parse(text);
}

TensorMap FeedsFor(const Graph& model) {
  std::mt19937 random = SeededRandom();
  TensorMap feeds;
  for (const Node* input : model.NodesOf<op::Input>()) {
    const Type& type = input->output()->facts.type;
    const Ints dims = type.shape.is_static() ? type.shape.sizes() : Ints{2, 8};
    feeds[input->name()] = Drawn(random, type.dtype, dims, IsFloat(type.dtype) ? 1 : kWords);
  }
  return feeds;
}

// The first rank's collectives. It also checks the results of all ranks.
std::string Sharded(const Graph& model, std::string_view layout) {
  const TensorMap feeds = FeedsFor(model);
  const Sharder sharder = Sharder::Of(model).value();
  EXPECT_TRUE(AreClose(RunSharded(sharder, LayoutFrom(layout), feeds), RunWhole(model, feeds)))
      << layout;
  const absl::StatusOr<std::vector<ShardedStage>> stages = sharder.Shard(LayoutFrom(layout));
  return stages.ok() ? ExchangesOf(stages->front().graph) : stages.status().ToString();
}

TEST(PlainOps, AnExportedDecoderIsSplitLikeAnyOther) {
  const Graph model = ExportedDecoder();
  EXPECT_EQ(Sharded(model, "tp=4"),
            "all_reduce/4 all_reduce/4 all_reduce/4 all_reduce/4 all_reduce/4 all_gather/4");
  EXPECT_EQ(Sharded(model, "cp=2"),
            "all_gather/2 all_gather/2 all_gather/2 all_gather/2 all_gather/2");
  EXPECT_EQ(Sharded(model, "tp=2,sp,pp=2"),
            "reduce_scatter/2 all_gather/2 reduce_scatter/2 all_gather/2 reduce_scatter/2 send/2");
  const TensorMap feeds = FeedsFor(model);
  EXPECT_TRUE(
      AreClose(RunSharded(model, LayoutFrom("tp=4,sp,cp=2,pp=2"), feeds), RunWhole(model, feeds)));
}

TEST(PlainOps, AFusedMatrixIsSplitPartByPart) {
  const std::vector<ShardedStage> stages =
      Sharder::Of(ExportedDecoder())->Shard(LayoutFrom("tp=4"), /*place=*/3).value();
  const TensorPlacement::Split& split = stages[0].weights.at("w0").splits.at(0);
  EXPECT_EQ(split.held, (std::vector<Stretch>{{6, 8}, {10, 12}, {14, 16}}));
  EXPECT_TRUE(split.overlaps);
}

TEST(PlainOps, AnExportedDecoderKeepsItsGradients) {
  const Graph model = ExportedDecoder();
  std::mt19937 random = SeededRandom();
  const SeededLoss loss{FeedsFor(model), "out", Drawn(random, DType::kF32, {2, 8, kWords}, 1)};
  const TensorMap expected = WholeGradients(model, loss);
  for (const char* layout : {"tp=4", "tp=2,sp,cp=2,pp=2"})
    EXPECT_TRUE(AreClose(ShardedStep(LayoutFrom(layout), loss).Gradients(model), expected))
        << layout;
}

TEST(PlainOps, AChainOfProductsIsSplitInPairs) {
  const Graph model = Parse(
      "x = f32[2,4]; a = relu(matmul(x, #f32[4,6])); b = relu(matmul(a, #f32[6,5]));"
      "matmul(relu(matmul{transpose_b}(b, #f32[8,5])), #f32[8,3])");
  EXPECT_EQ(Sharded(model, "tp=2"), "all_reduce/2 all_reduce/2");
  EXPECT_EQ(Sharded(model, "pp=4"), "send/4");
}

TEST(PlainOps, ConvolutionsAreSplitByChannels) {
  const Graph model = Parse(
      "y = batch_norm(conv(f32[2,6,6,3], #f32[3,3,3,4]), +f32[4], #f32[4], #f32[4], +f32[4]);"
      "conv(pool{size=2,2}(relu(y)), #f32[1,1,4,5])");
  EXPECT_EQ(Sharded(model, "tp=2"), "all_reduce/2");
}

TEST(PlainOps, BlocksOfQuantizedWeightsStayTogether) {
  const Graph model = Parse(
      "up = dequantize{axis=1}(#i8[4,8], +f32[8], #i8[8]);"
      "down = dequantize{axis=0 block=4}(#i8[8,3], +f32[2,3], #i8[2,3]);"
      "matmul(tanh(matmul(f32[2,4], up)), down)");
  EXPECT_EQ(Sharded(model, "tp=2"), "all_reduce/2");
  EXPECT_THAT(RefusalOf(model, "tp=4"), HasSubstr("does not divide the 2 groups of columns"));
}

TEST(PlainOps, AWholeValueIsSlicedWhereItMeetsASplitOne) {
  const Graph model = Parse(
      "x = f32[2,4]; scales = gather_elements{axis=1}(x, i32[2,6]{3,1,0,2,2,1,0,3});"
      "matmul(mul(matmul(x, #f32[4,6]), scales), #f32[6,3])");
  EXPECT_EQ(Sharded(model, "tp=2"), "all_reduce/2");
}

TEST(PlainOps, AVectorThatIsStoredOnceTiesNoAxesTogether) {
  const Graph model = Parse(
      "bias = #f32[4]; inner = bias_add(matmul(f32[2,4], #f32[4,4]), bias);"
      "stream = softmax(bias_add(matmul(inner, #f32[4,4]), bias)); matmul(stream, #f32[4,1])");
  EXPECT_EQ(Sharded(model, "tp=2"), "all_reduce/2");
}

TEST(PlainOps, AnIndexPicksOneOfSeveralStackedProjections) {
  const Graph model = Parse(
      "all = reshape(matmul(f32[2,4], #f32[4,12]), <2,2,6>);"
      "a = strided_slice{begin_mask=1 end_mask=1 shrink_mask=2 new_axis_mask=4}"
      "(all, <0,1,0>, <0,2,0>, <1,1,1>);"
      "b = expand_dims(gather(all, i32[]{0}, <1>), <1>); matmul(mul(a, b), #f32[6,3])");
  EXPECT_EQ(Sharded(model, "tp=3"), "all_reduce/3");
}

TEST(PlainOps, AValueSkipsAStage) {
  const Graph model = Parse(
      "a = matmul(f32[2,4], #f32[4,4]); b = matmul(tanh(a), #f32[4,4]);"
      "add(a, matmul(tanh(b), #f32[4,4])); b");
  EXPECT_EQ(Sharded(model, "pp=3"), "send/3");
}

TEST(PlainOps, AnOpThatBlocksALayoutIsNamed) {
  const Graph lrn = Parse("odd = lrn(conv(f32[1,4,4,3], #f32[1,1,3,4])); conv(odd, #f32[1,1,4,4])");
  EXPECT_THAT(RefusalOf(lrn, "tp=2"), HasSubstr("node 'odd' (lrn) blocks it: no rule"));
  EXPECT_EQ(RefusalOf(lrn, "pp=2,dp=2"), "");

  const Graph whole_norm = Parse(
      "x = f32[1,4,8]; p = matmul(x, #f32[8,8]); norm = softmax(p);"
      "q = transpose(reshape(add(p, norm), <1,4,2,4>), <0,2,1,3>);"
      "matmul(reshape(matmul{transpose_b}(q, q), <8,4>), #f32[4,3])");
  EXPECT_THAT(RefusalOf(whole_norm, "tp=2"),
              HasSubstr("node 'norm' (softmax) blocks it: it needs all of the heads"));

  const Graph scan = Parse("sums = cumulative_sum(f32[2,4,3], <1>); matmul(sums, #f32[3,4])");
  EXPECT_THAT(RefusalOf(scan, "cp=2"), HasSubstr("node 'sums' (cumulative_sum) blocks it"));
  EXPECT_THAT(RefusalOf(Parse("relu(f32[2,2])"), "tp=2"), HasSubstr("no weights"));
}

TEST(Ranks, SayWhichOneDoesNotCome) {
  const Graph waits = Parse("x = f32[2]; collective{ranks=2}(x)"),
              leaves = Parse("x = f32[2]; relu(x)");
  const TensorMap feeds = FeedsFor(waits);
  EXPECT_THAT(RunRanks({&waits, &leaves}, {feeds, feeds}).status().message(),
              HasSubstr("rank 0 waits there for rank 1"));
}

}  // namespace
}  // namespace grapnel::testing
