#include "workflows/rewriting/verification.h"

#include "absl/strings/str_cat.h"
#include "formats/model_file.h"
#include "kernels/reference/reference.h"
#include "tests/support/harness.h"
#include "workflows/rewriting/optimize.h"
#include "workflows/sizes/input_shapes.h"

namespace grapnel::testing {
namespace {

absl::StatusOr<OptimizedModel> Verified(std::string_view text,
                                        std::vector<Pass> extra_passes = {}) {
  Notes notes;
  return OptimizeModel(
      {Parse(text)},
      {{.target = Target::kCpu,
        .device = TestDevice(),
        .disabled = {"fuse_norms", "fuse_attention", "fuse_rotary", "fuse_regions"},
        .extra_passes = std::move(extra_passes)}},
      notes);
}

// Right on positive inputs only.
absl::Status DropAbs(Rewriter& rewriter) {
  return rewriter.ForEachNode([&](Node* node) {
    if (node->Is<op::Unary>() && node->As<op::Unary>()->kind == UnaryKind::kAbs)
      rewriter.Replace(node, node->input(0));
    return absl::OkStatus();
  });
}

TEST(Verification, PassesACorrectRewrite) {
  const OptimizedModel result =
      Verified("y = relu(mul(matmul(f32[?,8], #f32[8,8]), #f32[8])); out = identity(y); neg(out)")
          .value();
  EXPECT_EQ(result.verdict.outcome, Verdict::kPassed);
  EXPECT_EQ(Describe(result.graph).names.at("out"), "y");
  EXPECT_LT(result.priced.cost.time_us, result.before_us);
}

TEST(Verification, NamesThePassAtFault) {
  for (const char* text : {"tanh(abs(f32[64]))", "tanh(abs(matmul(f32[4,8], #f32[8,8])))",
                           "abs(neg(f32[64]))", "cast{to=i32}(mul(abs(f32[64]), 9))"}) {
    const absl::Status status = Verified(text, {{"drop_abs", "", DropAbs}}).status();
    EXPECT_THAT(status.message(), HasSubstr("nothing was written: pass drop_abs: ")) << text;
  }
}

TEST(Verification, TellsAmplifiedRoundingFromAFault) {
  // The fraction of a large number keeps none of the digits that folding preserves.
  const OptimizedModel result =
      Verified("y = mul(matmul(f32[16,32], #f32[32,32]), +f32[32]); floor_mod(relu(y), 0.00001)")
          .value();
  EXPECT_EQ(result.verdict.outcome, Verdict::kPassed);
  EXPECT_THAT(result.verdict.message, HasSubstr("amplifies rounding"));
}

TEST(Verification, SaysWhyItCannotJudge) {
  const auto excuse = [](std::string_view text) {
    const Verdict verdict = Verified(text).value().verdict;
    return verdict.outcome == Verdict::kSkipped ? verdict.message : "";
  };
  EXPECT_THAT(excuse("opaque{name=Foo gives=f32[2]}(opaque{name=Bar gives=f32[2]}())"),
              ::testing::ContainsRegex("no kernel for Bar.*Foo"));
  EXPECT_THAT(excuse("matmul(f32[20000,20000], f32[20000,20000])"), HasSubstr("too large"));
  EXPECT_THAT(excuse("relu(f32[*])"), HasSubstr("unknown shape"));
  EXPECT_THAT(excuse("sqrt(sub(neg(abs(f32[64])), 1))"), HasSubstr("NaN"));
}

// Judges two graphs whose inputs, outputs and opaque nodes have the same names.
Verdict Compared(std::string_view original, std::string_view rewritten,
                 std::shared_ptr<Backend> backend = nullptr) {
  const Model model{Parse(original)};
  Notes notes;
  return Verify(model, Parse(rewritten), ChooseShapes(model, UnknownSizes::kAssume, notes).value(),
                {.host_backend = std::move(backend)});
}

TEST(Verification, FailsAFiniteOutputThatBecameInfinite) {
  // Each region is within the tolerance, and the logarithm turns that into all the difference.
  const std::string start = "x = f32[64]; p = min(abs(x), 1); ";
  const Verdict verdict = Compared(start + "q = add(sub(1, p), 0.00000001); y = log(q); y",
                                   start + "q = sub(1, p); y = log(q); y");
  EXPECT_EQ(verdict.outcome, Verdict::kFailed);
  EXPECT_THAT(verdict.message, HasSubstr("'y' was finite"));
}

// Halves the first result of a fused matmul, on all runs or only on the first.
class WrongMatMul : public Backend {
 public:
  explicit WrongMatMul(int wrong_runs) : wrong_runs_(wrong_runs) {}
  absl::StatusOr<Kernel> Prepare(const Problem& problem) override {
    if (!Holds<op::MatMul>(problem.op) || problem.in.size() < 3) return Unsupported("not mine");
    ASSIGN_OR_RETURN(Kernel kernel, reference::ReferenceBackend().Prepare(problem));
    kernel.run = [this, right = kernel.run](const Buffers& buffers) {
      absl::Status status = right(buffers);
      if (wrong_runs_-- > 0) buffers.Out()[0] /= 2;
      return status;
    };
    return kernel;
  }

 private:
  int wrong_runs_;
};

TEST(Verification, TellsAWrongKernelFromRoundingAndFromAWrongRewrite) {
  for (const int wrong_runs : {1, 100}) {
    Notes notes;
    Model model{Parse("tanh(bias_add(matmul(f32[2,8], #f32[8,4]), #f32[4]))")};
    model.extensions.backend = std::make_shared<WrongMatMul>(wrong_runs);
    const OptimizeOptions options{{.target = Target::kCpu, .device = TestDevice()}};
    EXPECT_THAT(
        OptimizeModel(std::move(model), options, notes).status().message(),
        ::testing::ContainsRegex("written: (the CPU kernels|two runs).* a kernel is at fault"))
        << wrong_runs;
  }
}

TEST(Verification, FailsWhatHoldsOnlyAtSomeSizes) {
  for (const auto& [inputs, right, wrong] : std::vector<std::array<std::string, 3>>{
           {"x = f32[?,4]", "reduce_mean(x, <0>)", "reduce_sum(x, <0>)"},
           {"x = f32[1,?,?]", "neg(shape(x))", "neg(shape(transpose(x, <0,2,1>)))"},
           {"x = f32[1,?]", "floor_mod(size(x), i32[]{2})", "floor_mod(size(x), i32[]{1})"},
           {"x = f32[?]; z = f32[?]", "neg(shape(add(x, z)))", "neg(shape(x))"},
           {"x = f32[?]; z = f32[?]", "neg(shape(add(x, z)))", "neg(shape(z))"}}) {
    const auto graph = [&](const std::string& y) {
      return absl::StrCat(inputs, "; y = ", y, "; y");
    };
    EXPECT_THAT(Compared(graph(right), graph(right)).message, HasSubstr(" sizes")) << right;
    const Verdict verdict = Compared(graph(right), graph(wrong));
    EXPECT_EQ(verdict.outcome, Verdict::kFailed) << wrong;
    EXPECT_THAT(verdict.message, HasSubstr("with 'x' as [")) << wrong;
  }
}

TEST(Verification, FindsSizesAndValuesThatSuitTheGraph) {
  for (const char* text :
       {"matmul(reshape(pool{size=32,32 strides=32,32}(f32[1,?,?,1]), <1,-1>), #f32[49,2])",
        "m = i64[?,?]; softmax(mul(sub(1, cast{to=f32}(m)), -3e38))",
        "attention_mask = f32[4,8]; softmax(mul(sub(1, attention_mask), -3e38))",
        "log(add(mul(f32[64], 1), 0)); sqrt(sub(neg(square(f32[999])), -1))",
        "log(log(reciprocal(mul(f32[64], 0.5))))"})
    EXPECT_EQ(Verified(text).value().verdict.outcome, Verdict::kPassed) << text;
}

TEST(Verification, ChecksTheStretchesAroundAnOpWithoutAKernel) {
  for (const std::string gives : {"f32[4,8]", "f32[?,?]", "f32[*]"}) {
    const auto around = [&](const std::string& before, const std::string& after) {
      return absl::StrCat("u = opaque{name=Lstm gives=", gives, "}(tanh(", before,
                          "(f32[4,5,6]))); tanh(", after, "(matmul(neg(u), #f32[8,3])))");
    };
    const Verdict verdict = Verified(around("exp", "exp")).value().verdict;
    EXPECT_EQ(verdict.outcome, Verdict::kPartial) << gives;
    EXPECT_EQ(verdict.share, 6.0 / 7) << gives;
    EXPECT_THAT(verdict.message, ::testing::ContainsRegex("85% of the ops.*Lstm"));
    for (const std::string& text : {around("abs", "exp"), around("exp", "abs")}) {
      EXPECT_THAT(Verified(text, {{"drop_abs", "", DropAbs}}).status().message(),
                  HasSubstr("pass drop_abs"))
          << text;
    }
  }
}

TEST(Verification, GivesAStandInTheSizesThatAReshapeNeeds) {
  const char* text = "tanh(reshape(opaque{name=Mfcc gives=f32[*]}(), <-1,49,10,1>))";
  EXPECT_EQ(Verified(text).value().verdict.outcome, Verdict::kPartial);
}

TEST(Verification, DoesNotCallAFewOpsAPart) {
  std::string text = "tanh(f32[4])";
  for (int i = 0; i < 120; ++i) text = absl::StrCat("opaque{name=Foo gives=f32[4]}(", text, ")");
  const Verdict verdict = Verified(text).value().verdict;
  EXPECT_EQ(verdict.outcome, Verdict::kSkipped);
  EXPECT_THAT(verdict.message, HasSubstr("under 1%"));
}

TEST(Verification, GivesMergedDuplicatesOneStandIn) {
  const std::string twin = "opaque{name=Sinh pure=true gives=f32[4]}(x)";
  const OptimizedModel result =
      Verified("x = f32[4]; add(exp(" + twin + "), tanh(" + twin + "))").value();
  EXPECT_EQ(result.graph.NodesOf<op::Opaque>().size(), 1);
  EXPECT_EQ(result.verdict.outcome, Verdict::kPartial);
}

TEST(Verification, TakesBothSidesOfAFlag) {
  const auto branches = [](const std::string& flag, const std::string& when_true) {
    return "x = f32[8]; s = opaque{name=Switch role=switch gives=f32[8]}(x, " + flag +
           "); opaque{name=Merge role=merge gives=f32[8]}(tanh(exp(s)), tanh(" + when_true +
           "(s:1)))";
  };
  EXPECT_EQ(Verified(branches("bool[]", "neg")).value().verdict.share, 1);
  EXPECT_THAT(Verified(branches("bool[]", "abs"), {{"drop_abs", "", DropAbs}}).status().message(),
              HasSubstr("pass drop_abs"));
  const Verdict one_side = Verified(branches("greater(f32[], 99)", "neg")).value().verdict;
  EXPECT_EQ(one_side.outcome, Verdict::kPassed);
  EXPECT_THAT(one_side.share, ::testing::AllOf(::testing::Gt(0), ::testing::Lt(1)));
}

TEST(Verification, MayBeRequiredOfEveryOp) {
  const auto required = [](std::string_view text) {
    Notes notes;
    return OptimizeModel({Parse(text)},
                         {.pipeline = {.device = TestDevice()}, .require_verify = true}, notes)
        .status();
  };
  EXPECT_EQ(required("relu(f32[?,4])"), absl::OkStatus());
  for (const char* text : {"relu(opaque{name=Foo gives=f32[2]}())", "relu(f32[*])"})
    EXPECT_THAT(required(text).message(), HasSubstr("not all could be verified")) << text;
}

TEST(Verification, DrawsIndicesInRange) {
  EXPECT_EQ(
      Verified("gather(#f32[1,4], reshape(i32[50], <5,10>), i32[]{0})").value().verdict.outcome,
      Verdict::kPassed);
}

TEST(Session, TakesNewFeedsOnEachRunAndChecksThem) {
  const auto session = Session::Create(Parse("x = f32[2]; y = neg(identity(x)); y"), {}).value();
  for (const double value : {1.0, 2.0}) {
    EXPECT_THAT(session->Run({{"x", Tensor::FromReals(DType::kF32, {2}, {value, 0})}})
                    .value()
                    .at("y")
                    .ToReals(),
                ElementsAre(-value, 0));
  }
  EXPECT_THAT(session->Run({}).status().message(), HasSubstr("'x' is not fed"));
  EXPECT_THAT(session->Run({{"x", Tensor::Scalar(DType::kF32, 1)}}).status().message(),
              HasSubstr("is fed f32[]"));
}

TEST(Session, RefusesMoreMemoryThanTheMachineHas) {
  EXPECT_TRUE(absl::IsResourceExhausted(
      Session::Create(Parse("fill(<1000000,1000000,100>, 1)"), {}).status()));
}

}  // namespace
}  // namespace grapnel::testing
