// The power of verification: mistakes that are put into rewrites and kernels must all be caught,
// beside masks, sentinels and values of another scale.
#include <span>

#include "absl/strings/str_replace.h"
#include "graph/op_traits.h"
#include "kernels/reference/reference.h"
#include "runtime/verification/compare.h"
#include "tests/support/harness.h"
#include "workflows/rewriting/verification.h"

namespace grapnel::testing {
namespace {

// The product p, with a mask that hides a quarter of it and `few`, which leaves one column of 16.
constexpr std::string_view kLogits = R"(
  x = f32[8,16]; w = #f32[16,16]; b = #f32[16]; mask = f32[8,16]; few = f32[16]{0,-1e9};
  p = matmul(x, w); h = mul(sub(1, mask), -1e9); )";

// As in a real rewrite, the values with names are those that both graphs have.
Graph WithNamedValues(const std::string& text) {
  Graph graph = Parse(absl::StrCat(kLogits, text));
  for (const Node* node : graph.nodes()) {
    if (node->name().size() > 1 && node->output_count() > 0) node->output()->aliases.clear();
  }
  return graph;
}

Verdict VerdictOn(Graph original, Graph rewritten, std::shared_ptr<Backend> backend = nullptr) {
  const ShapeMap shapes = ShapesOf(RandomFeeds(original));
  EXPECT_EQ(RunPipeline(rewritten, {Target::kCpu, TestDevice()}).status(), absl::OkStatus());
  return Verify({std::move(original)}, rewritten, shapes, {.host_backend = std::move(backend)});
}

struct RewriteMistake {
  const char *what, *graph, *right, *wrong;  // The last two take the place of $.
};

TEST(Mistakes, InRewritesAreCaught) {
  for (const auto& [what, text, right, wrong] : std::vector<RewriteMistake>{
           {"spreads a mask's factor", "y = $; y", "add(p, h)",
            "add(add(p, -1e9), mul(mask, 1e9))"},
           {"the same before a softmax", "s = $; y = softmax(s); y", "add(p, h)",
            "add(add(p, -1e9), mul(mask, 1e9))"},
           {"the same before an argmax", "s = $; y = arg_reduce(s, i32[]{1}); y", "add(p, h)",
            "add(add(p, -1e9), mul(mask, 1e9))"},
           {"drops a bias under a mask", "y = add($, h); y", "add(p, b)", "p"},
           {"misses by a thousandth where nearly all is masked", "y = add(mul(p, $), few); y",
            "1.3", "1.3013"},
           {"takes another slope under the lowest float",
            "y = select(greater(mask, 0), leaky_relu{alpha=$}(p), -3.4e38); y", "0.1", "0.11"},
           {"shifts the zeros of a mask", "y = $; y", "identity(h)", "add(h, 0.01)"},
           {"transposes weights beside no-data values",
            "y = select(greater(mask, 0), matmul{$}(x, w), -9999); y", "", "transpose_b"},
           {"turns a mild mask's logits", "y = add($, f32[16]{0,0,-100}); y", "p", "mul(p, 1.002)"},
           {"cancels a constant that rounds", "y = add($, h); y", "sub(add(p, 12582912), 12582912)",
            "p"},
           {"changes an epsilon that a logarithm shows", "q = add(sub(1, mask), $); y = log(q); y",
            "0.00000001", "0.00000002"},
           {"scales the scores beside boxes",
            "y = concat(mul(p, 30), mul(sigmoid(slice(p, <0,0>, <8,1>)), $), i32[]{1}); y", "0.9",
            "0.901"},
           {"scales one small row", "y = mul(p, f32[8,1]{$,100}); y", "0.9", "0.901"},
           {"takes the last of equal logits", "s = mul(mask, b); y = $; y",
            "arg_reduce(abs(sign(s)), i32[]{1})",
            "arg_reduce(add(abs(sign(s)), mul(b, 0.001)), i32[]{1})"},
           {"moves a threshold", "s = add(p, h); y = greater(s, $); y", "0.5", "0.75"},
           {"leaves the epsilon out of a nearly flat row's norm",
            "d = mul(x, f32[8,1]{0.001,1}); y = add(mul(d, "
            "rsqrt(add(reduce_mean{keep_dims}(square(d), "
            "<1>), $))), h); y",
            "0.00001", "0.000001"}}) {
    const auto graph = [&](const char* part) {
      return WithNamedValues(absl::StrReplaceAll(text, {{"$", part}}));
    };
    const Verdict control = VerdictOn(graph(right), graph(right));
    EXPECT_EQ(control.outcome, Verdict::kPassed) << what << ": " << control.message;
    const Verdict verdict = VerdictOn(graph(right), graph(wrong));
    EXPECT_EQ(verdict.outcome, Verdict::kFailed) << what << ": " << verdict.message;
    EXPECT_THAT(verdict.message, HasSubstr("differs")) << what;
    EXPECT_FALSE(verdict.blames_kernels) << what;
  }
}

// Runs each fused matmul of 8 by 16 results on the reference kernel, and then spoils those.
class SpoiledProducts : public Backend {
 public:
  using Spoil = std::function<void(std::span<float> y, const float* bias)>;
  explicit SpoiledProducts(Spoil spoil) : spoil_(std::move(spoil)) {}

  absl::StatusOr<Kernel> Prepare(const Problem& problem) override {
    if (!Holds<op::MatMul>(problem.op) || !IsFused(problem.op)) return Unsupported("not mine");
    ASSIGN_OR_RETURN(Kernel kernel, reference::ReferenceBackend().Prepare(problem));
    kernel.run = [this, right = kernel.run](const Buffers& buffers) {
      absl::Status status = right(buffers);
      spoil_({buffers.Out(), size_t{8} * 16}, buffers.In(2));
      return status;
    };
    return kernel;
  }

 private:
  Spoil spoil_;
};

TEST(Mistakes, InKernelsAreCaught) {
  using Results = std::span<float>;
  const auto each = [](auto change) {
    return [=](Results y, const float* bias) {
      for (size_t i = 0; i < y.size(); ++i) y[i] = change(y[i], bias[i % 16], i);
    };
  };
  const std::string masked = "s = add(add(p, b), h); ";
  for (const auto& [what, text, spoil] :
       std::vector<std::tuple<const char*, std::string, SpoiledProducts::Spoil>>{
           {"adds the bias twice", masked + "s",
            each([](float y, float b, size_t) { return y + b; })},
           {"sums from a mask's value", masked + "softmax(s)",
            each([](float y, float, size_t) { return (y - 1e9F) + 1e9F; })},
           {"keeps 8 bits of what is not masked", masked + "s",
            each([](float y, float, size_t) { return y < -1e8F ? y : float{Bf16(y)}; })},
           {"misses the last row's bias", masked + "s",
            each([](float y, float b, size_t i) { return i / 16 == 7 ? y - b : y; })},
           {"spreads a sentinel's rounding over its row", masked + "s",
            each([](float y, float, size_t i) { return i < 16 ? y + 0.003F : y; })},
           {"swaps two rows' first results", masked + "s",
            [](Results y, const float*) { std::swap(y[0], y[16]); }},
           {"gives one NaN", masked + "s", [](Results y, const float*) { y[0] = NAN; }},
           {"favours one action", masked + "arg_reduce(s, i32[]{1})",
            each([](float y, float, size_t i) { return i % 16 == 0 ? y + 9 : y; })},
           {"flushes a small column to zero", "add(mul(p, f32[16]{0.001,1000}), mul(b, 0.001))",
            each([](float y, float, size_t) { return std::abs(y) < 0.01F ? 0 : y; })}}) {
    const auto verdict_with = [&](const SpoiledProducts::Spoil& fault) {
      const std::string whole = absl::StrCat(kLogits, text);
      return VerdictOn(Parse(whole), Parse(whole), std::make_shared<SpoiledProducts>(fault));
    };
    const Verdict control = verdict_with([](Results, const float*) {});
    EXPECT_EQ(control.outcome, Verdict::kPassed) << what << ": " << control.message;
    const Verdict verdict = verdict_with(spoil);
    EXPECT_EQ(verdict.outcome, Verdict::kFailed) << what << ": " << verdict.message;
    EXPECT_TRUE(verdict.blames_kernels) << what << ": " << verdict.message;
  }
}

TEST(Mistakes, AreNotSeenInIntegersThatDifferOnlyAtTies) {
  // The two columns are equal but for rounding, and the rewrite swaps how they round.
  const auto graph = [](const char* columns) {
    return WithNamedValues(absl::StrCat("a = mul(mul(p, 0.1), 0.7); c = mul(mul(p, 0.7), 0.1);",
                                        "s = pack(", columns, "); y = arg_reduce(s, i32[]{0}); y"));
  };
  const Verdict verdict = VerdictOn(graph("a, c"), graph("c, a"));
  EXPECT_EQ(verdict.outcome, Verdict::kPassed) << verdict.message;
  EXPECT_THAT(verdict.message, HasSubstr("amplifies rounding"));
}

TEST(Mistakes, AreNotSeenInALoneSumThatCancels) {
  std::vector<double> right(100);
  for (size_t i = 1; i < right.size(); ++i) right[i] = 100.0 * static_cast<double>(i);
  std::vector<double> rounded = right;
  right[0] = 0.1, rounded[0] = 0.101;
  EXPECT_LT(Compare(Tensor::FromReals(DType::kF32, {100}, rounded),
                    Tensor::FromReals(DType::kF32, {100}, right))
                .error,
            1e-6);
}

TEST(Mistakes, CannotHideFromTheTestsBehindASentinel) {
  for (const double sentinel : {-9999.0, -1e9, 1e20, -3.4e38}) {
    for (const int count : {1, 50, 99}) {
      std::vector<double> right(100, 0.5);
      std::fill_n(right.begin(), count, sentinel);
      std::vector<double> wrong = right;
      wrong.back() = 0.501;
      EXPECT_GT(Compare(Tensor::FromReals(DType::kF32, {100}, wrong),
                        Tensor::FromReals(DType::kF32, {100}, right))
                    .error,
                5e-4)
          << count << " of " << sentinel;
    }
  }
}

}  // namespace
}  // namespace grapnel::testing
