#include "tests/library/support.h"

namespace grapnel::testing {
namespace {

using ::testing::FloatNear;
using ::testing::Pointwise;

constexpr int64_t kImageElements = int64_t{56} * 56 * 4;

std::vector<float> OnImages(const Model& model, int64_t batch, const Options& options = {}) {
  return Outputs(Must(Session::Create(model, options)), "image", {batch, 56, 56, 4},
                 Ramp(batch * kImageElements));
}

TEST(Models, AreOptimizedSerializedAndParsedForEachTarget) {
  const std::vector<float> expected =
      OnImages(Example(), 1, {.device = "reference", .optimize = false});
  for (const char* target : {"standard", "cpu"}) {
    std::string report;
    const Model optimized = Must(Example().Optimize({.target = target}, {}, &report));
    EXPECT_THAT(report, HasSubstr(R"("outcome":"passed")"));
    const Model back = Must(Model::Parse(Must(optimized.Serialize()), "pb"));
    EXPECT_THAT(back.inputs()[0].shape, ElementsAre(-1, 56, 56, 4));
    EXPECT_THAT(OnImages(back, 1), Pointwise(FloatNear(1e-4), expected));
  }
}

TEST(Models, SayWhatIsWrong) {
  EXPECT_EQ(Model::Load("missing.pb").status().code(), GRAPNEL_NOT_FOUND);
  EXPECT_THAT(Model::Parse("junk", "onnx").status().message(), HasSubstr("ONNX"));
  EXPECT_THAT(Model::Parse("", "zip").status().message(), HasSubstr("'zip'"));
  EXPECT_THAT(Example().Optimize({.target = "tpu"}).status().message(), HasSubstr("'tpu'"));
  EXPECT_THAT(Session::Create(Example({.price_only = true})).status().message(),
              HasSubstr("only to be priced"));
  EXPECT_THAT(internal::Take(grapnel_model_load(nullptr, nullptr, nullptr)).message(),
              HasSubstr("null"));
  EXPECT_THAT(Estimator::Create({"h1000"}).status().message(), HasSubstr("h100,"));
  const grapnel_options unsized{};
  grapnel_estimator* estimator = nullptr;
  EXPECT_THAT(internal::Take(grapnel_estimator_new(&unsized, &estimator)).message(),
              HasSubstr("size"));
}

TEST(Graphs, RefuseWhatDoesNotFit) {
  Graph graph = Must(Graph::Create());
  Check(graph.AddTensor({"x", GRAPNEL_F32, {2, 3}}));
  Check(graph.AddTensor({"i", GRAPNEL_I32, {2, 3}}));
  EXPECT_THAT(graph.AddTensor({"x"}).message(), HasSubstr("taken"));
  EXPECT_THAT(graph.AddTensor({"deep", GRAPNEL_F32, std::vector<int64_t>(33, 1)}).message(),
              HasSubstr("33"));
  EXPECT_THAT(graph.AddNode("y", "matmul", {"x", "x"}).message(), HasSubstr("'y'"));
  EXPECT_THAT(graph.AddNode("y", "relu", {"nothing"}).message(), HasSubstr("'nothing'"));
  EXPECT_THAT(graph.AddNode("y", "relu", {"x"}, {{"slope", "1"}}).message(), HasSubstr("'slope'"));
  EXPECT_THAT(graph.AddNode("y", "constant", {}).message(), HasSubstr("'constant'"));
  EXPECT_THAT(graph.Replace("x", "i").message(), HasSubstr("i32[2,3]"));
}

TEST(Estimators, PriceOpsModelsAndBatchesAlike) {
  const Estimator estimator = Must(Estimator::Create({.device = "a100"}));
  const Cost conv = Must(
      estimator.PriceOp("conv", {{"", GRAPNEL_F32, {2, 8, 8, 3}}, {"", GRAPNEL_F32, {3, 3, 3, 5}}},
                        {{"padding", "same"}, {"strides", "2,2"}}));
  EXPECT_EQ(conv.macs, 2 * 4 * 4 * 5 * 27);
  EXPECT_GT(conv.time_us, 0);
  EXPECT_THAT(estimator.PriceOp("relu", {{"", GRAPNEL_F32, {-1}}}).status().message(),
              HasSubstr("sizes"));

  const Cost whole = Must(estimator.Price(Example(), {{"image", GRAPNEL_F32, {8, 56, 56, 4}}}));
  const Batches batches = Must(estimator.BatchesOf(Example()));
  EXPECT_EQ(Must(batches.Price(8)).macs, whole.macs);
  EXPECT_EQ(Must(batches.Largest(1e12, whole.peak_bytes)), 8);
  EXPECT_FALSE(batches.Price(0).ok());
}

TEST(Estimators, PriceInTheRuntimeThatIsNamed) {
  const auto time_in = [](const char* runtime) {
    return Must(Must(Estimator::Create({.device = "a10", .runtime = runtime})).Price(Example()))
        .time_us;
  };
  EXPECT_GT(time_in("eager"), 2 * time_in("fused"));
  EXPECT_THAT(Estimator::Create({.runtime = "lazy"}).status().message(), HasSubstr("'lazy'"));
  EXPECT_THAT(Session::Create(Example(), {.runtime = "eager"}).status().message(),
              HasSubstr("only be priced"));
}

TEST(Models, RefuseTheOptionsOfOtherHeaders) {
  const grapnel_options shorter{.size = offsetof(grapnel_options, runtime), .device = "a10"};
  grapnel_estimator* estimator = nullptr;
  EXPECT_THAT(internal::Take(grapnel_estimator_new(&shorter, &estimator)).message(),
              HasSubstr("rebuild"));
}

TEST(Models, AreComparedOverCards) {
  const std::string report = Must(Example().Compare(
      {.devices = {"t4"}, .precisions = {"int8"}, .batches = {3}}, {.runtime = "compiled"}));
  for (const char* part : {R"("runtime":"compiled")", R"("precision":"int8")", R"("batch":3)"})
    EXPECT_THAT(report, HasSubstr(part));
  EXPECT_THAT(Example().Compare({.batches = {0}}).status().message(), HasSubstr("a batch"));
}

TEST(Estimators, PriceTheSameAfterBeingStored) {
  for (const Options& options : {Options{.threads = 3, .optimize = false}, Options{"h100", "fp16"},
                                 Options{.device = "a10", .runtime = "eager"}}) {
    const Estimator estimator = Must(Estimator::Create(options));
    const std::string text = Must(estimator.Serialize());
    EXPECT_EQ(Must(Must(Estimator::Parse(text)).Price(Example())).time_us,
              Must(estimator.Price(Example())).time_us);
    EXPECT_FALSE(Estimator::Parse(text.substr(0, text.size() / 2)).ok());
  }
}

// This file was written by the first release that stored estimators. It must never be regenerated.
TEST(Estimators, OpenVersion1) {
  std::ostringstream text;
  text << std::ifstream("tests/library/estimator.v1.json").rdbuf();
  const Estimator estimator = Must(Estimator::Parse(text.str()));
  EXPECT_EQ(estimator.memory_bytes(), int64_t{8} << 30);
  // 8 MB at 40 GB/s, and a launch.
  EXPECT_NEAR(Must(estimator.PriceOp("relu", {{"", GRAPNEL_F32, {1'000'000}}})).time_us, 201, 1e-6);
}

// The same holds for this one, of the second version.
TEST(Estimators, OpenVersion2) {
  std::ostringstream text;
  text << std::ifstream("tests/library/estimator.v2.json").rdbuf();
  const Estimator estimator = Must(Estimator::Parse(text.str()));
  EXPECT_EQ(estimator.memory_bytes(), 25273532416);
  EXPECT_NEAR(Must(estimator.PriceOp("relu", {{"", GRAPNEL_F32, {1'000'000}}})).time_us, 201, 1e-6);
}

TEST(Sessions, FollowTheBatchWithoutReloading) {
  const Session session = Must(Session::Create(Example(), {.threads = 1}));
  for (const int64_t batch : {1, 3, 1, 2, 4, 5, 6, 1}) {
    EXPECT_THAT(Outputs(session, "image", {batch, 56, 56, 4}, Ramp(batch * kImageElements)),
                Pointwise(FloatNear(1e-4), OnImages(Example(), batch)));
  }
}

TEST(Sessions, FillBuffersThatAreViewsInputsOrReadAgain) {
  const Model model = Build({2},
                            {{"a", "neg", {"x"}},
                             {"same", "identity", {"a"}},
                             {"b", "square", {"same"}},
                             {"c", "exp", {"b"}},
                             {"d", "log", {"c"}},
                             {"joined", "concat", {"a", "b", "last"}}},
                            {"a", "same", "x", "d", "joined"});
  for (const bool optimize : {false, true}) {
    const Session session = Must(Session::Create(model, {.optimize = optimize}));
    for (const float x : {2.F, 3.F}) {
      EXPECT_THAT(Outputs(session, "x", {2}, {1, x}),
                  Pointwise(FloatNear(1e-5),
                            std::vector<float>{-1, -x, -1, -x, 1, x, 1, x * x, -1, -x, 1, x * x}));
    }
    // The memory of the last run's outputs is gone.
    std::vector<float> x = {1, 2}, d(2);
    Check(session.Run({{"x", GRAPNEL_F32, {2}, x.data()}}, {{"d", GRAPNEL_F32, {2}, d.data()}}));
    EXPECT_NEAR(d[1], 4, 1e-5);
  }
}

TEST(Sessions, FollowValuesThatDecideAShape) {
  const Model model = Build({}, {{"size", "cast", {"x"}, {{"to", "i32"}}},
                                 {"sizes", "pack", {"size"}},
                                 {"y", "fill", {"sizes", "x"}}});
  const Session session = Must(Session::Create(model));
  EXPECT_THAT(Outputs(session, "x", {}, {2}), ElementsAre(2, 2));
  EXPECT_THAT(Outputs(session, "x", {}, {3}), ElementsAre(3, 3, 3));
  EXPECT_THAT(Outputs(session, "x", {}, {2.5}), ElementsAre(2.5, 2.5));
}

TEST(Sessions, RefuseWrongInputsAndBuffers) {
  const Session session = Must(Session::Create(Build({2}, {{"y", "neg", {"x"}}})));
  std::vector<float> x(3), y(3);
  const Tensor input{"x", GRAPNEL_F32, {2}, x.data()};
  EXPECT_THAT(session.Run({}, {}).message(), HasSubstr("'x' is not fed"));
  EXPECT_THAT(session.Run({{"x", GRAPNEL_F32, {2}}}, {}).message(), HasSubstr("'x' is not fed"));
  EXPECT_THAT(session.Run({{"z", GRAPNEL_F32, {2}, x.data()}}, {}).message(), HasSubstr("'z'"));
  EXPECT_THAT(session.Run({{"x", GRAPNEL_I32, {2}, x.data()}}, {}).message(), HasSubstr("i32"));
  EXPECT_THAT(session.Run({{"x", GRAPNEL_F32, {3}, x.data()}}, {}).message(), HasSubstr("[3]"));
  EXPECT_THAT(session.Run({input}, {{"y", GRAPNEL_F32, {1}, y.data()}}).message(),
              HasSubstr("f32[2]"));
  EXPECT_THAT(session.Run({input}, {{"y", GRAPNEL_F32, {2}}}).message(), HasSubstr("memory"));
}

}  // namespace
}  // namespace grapnel::testing
