#include <cmath>
#include <set>

#include "tests/huggingface/tiny_decoders.h"
#include "workflows/rewriting/quantize.h"
#include "workflows/sessions/carried_state.h"
#include "workflows/sizes/input_shapes.h"

// tests/installed/test_huggingface.py compares each family with transformers.

namespace grapnel::testing {
namespace {

auto AreNear(const std::vector<double>& expected, double tolerance = 1e-4) {
  return ::testing::Pointwise(::testing::DoubleNear(tolerance), expected);
}

TEST(Decoder, StepsWithOneSessionThatNeverCopiesItsCache) {
  const Ints ids = {5, 9, 2, 30, 7, 7, 11};
  for (const std::string_view family : {std::string_view("{}"), kTinyGptOss, kTinyDeepSeek}) {
    const Graph graph = RandomDecoder(family, DType::kBf16);
    CarriedState state =
        CarriedState::Create(ShapedSessions::Create({graph.Clone()}, {}).value(), {}).value();
    std::vector<double> logits;
    std::set<const Session*> stepping;
    for (size_t step = 0; step < ids.size(); ++step) {
      const TensorMap token = Tokens({ids[step]});
      const absl::Status ran =
          state.With(ShapesOf(token), token, [&](Session& session, const TensorMap& feeds) {
            std::ranges::copy(state.Run(session, feeds, {}).value().at("logits").ToReals(),
                              std::back_inserter(logits));
            // Caches of no token, of one and of the first longer length each have a plan of their
            // own.
            if (step > 2) stepping.insert(&session);
            for (const Node* transpose : session.graph().NodesOf<op::Transpose>())
              EXPECT_TRUE(transpose->output()->shape().is_static()) << transpose->name();
            return absl::OkStatus();
          });
      ASSERT_EQ(ran, absl::OkStatus());
    }
    EXPECT_THAT(logits, AreNear(ReferenceLogits(graph, ids))) << family;
    EXPECT_EQ(stepping.size(), 1) << family;
  }
}

TEST(Decoder, GivesOnlyTheLogitsThatAreAskedFor) {
  const Graph graph = RandomDecoder("{}");
  const Ints ids = {4, 1, 33};
  const std::vector<double> all = ReferenceLogits(graph, ids);
  TensorMap feeds = Tokens(ids);
  feeds["logits_to_keep"] = Tensor::FromInts(DType::kI64, {1}, {-1});
  EXPECT_THAT(TryRun(graph, feeds, {}).value().at("logits").ToReals(),
              AreNear({all.end() - std::ssize(all) / 3, all.end()}));
}

TEST(Decoder, HasTheSameLogitsInEachForm) {
  const Graph graph = RandomDecoder(kTinyDeepSeek);
  const Ints ids = {4, 1, 33};
  const std::vector<double> expected = ReferenceLogits(graph, ids);
  const auto logits = [&](const huggingface::DecoderOptions& options) {
    return ReferenceLogits(huggingface::RebuildDecoder(graph, options).value(), ids);
  };
  EXPECT_THAT(logits({.expands_latents = true}), AreNear(expected));
  EXPECT_THAT(logits({.has_cache = false, .has_optional_inputs = false}), AreNear(expected));
  EXPECT_THAT(logits({.gives_last_logits = true}), AreNear({expected.end() - 40, expected.end()}));
}

TEST(Decoder, HasACacheOnlyIfItsLengthIsGiven) {
  Model model{.graph = RandomDecoder("{}"), .dims = {{"batch", 2}, {"sequence", 3}}};
  Notes notes;
  EXPECT_EQ(ChooseShapes(model, UnknownSizes::kAsk, notes).value().size(), 1);
  model.dims["past"] = 7;
  const ShapeMap shapes = ChooseShapes(model, UnknownSizes::kAsk, notes).value();
  EXPECT_EQ(shapes.size(), 5);
  EXPECT_EQ(shapes.at("past_key_values.1.value").sizes(), (Ints{2, 2, 7, 8}));
}

TEST(Decoder, IsQuantizedWithItsExperts) {
  // Every token takes every expert, so that rounding changes no choice.
  const Graph graph = RandomDecoder(
      R"({"model_type": "mixtral", "num_local_experts": 3, "num_experts_per_tok": 3,
          "hidden_size": 64, "intermediate_size": 80, "num_hidden_layers": 1})",
      DType::kBf16);
  const TensorMap feeds = Tokens({4, 1, 33});
  const std::vector<double> expected = TryRun(graph, feeds, {}).value().at("logits").ToReals();
  // Rounding changes a matrix by about 0.7% in 8 bits, and 10% in 4. The squares of eight add up.
  for (const auto& [dtype, most_error] : {std::pair{DType::kI8, 0.02}, {DType::kI4, 0.3}}) {
    Notes notes;
    const QuantizedModel result =
        QuantizeModel({.graph = graph.Clone(), .dims = {{"batch", 1}, {"sequence", 1}}},
                      {.weights = {dtype}, .device = VectorDevice()}, notes)
            .value();
    const auto experts = std::ranges::find(result.layers, "experts", &LayerChoice::op);
    ASSERT_NE(experts, result.layers.end());
    EXPECT_TRUE(experts->is_quantized) << experts->reason;
    EXPECT_LT(result.quantized_weight_bytes, 0.7 * result.float_weight_bytes);
    const Graph stored =
        ParseModel(
            SharedBytes::FromCord(SerializeModel(result.graph, ModelFormat::kNative).value()),
            "int.grapnel", {})
            .value()
            .graph;
    const std::vector<double> logits = TryRun(stored, feeds, {}).value().at("logits").ToReals();
    double error = 0, size = 0;
    for (size_t i = 0; i < logits.size(); ++i)
      error = std::hypot(error, logits[i] - expected[i]), size = std::hypot(size, expected[i]);
    EXPECT_LT(error / size, most_error);
  }
}

}  // namespace
}  // namespace grapnel::testing
