#include "runtime/random_feeds.h"
#include "runtime/resizing/resizable_session.h"
#include "runtime/verification/compare.h"
#include "tests/support/harness.h"
#include "workflows/sessions/shaped_sessions.h"

namespace grapnel::testing {
namespace {

TEST(OpenShapes, ShareASymbolAmongSizesThatChangeAlike) {
  const auto step = [](int64_t batch, int64_t past, int64_t mask) {
    return ShapeMap{{"mask", Ints{batch, mask}}, {"past", Ints{batch, past, 64}}};
  };
  const OpenShapes first(step(2, 7, 8)), open = first.Widened(step(2, 9, 10));
  EXPECT_FALSE(first.Takes(step(2, 9, 10)));
  EXPECT_EQ(open.with_symbols().at("mask")[1], open.with_symbols().at("past")[1] + 1);
  EXPECT_TRUE(open.Takes(step(2, 100, 101)));
  EXPECT_TRUE(open.Takes({{"past", Ints{2, 3, 64}}}));
  for (const ShapeMap& other : {step(2, 100, 100), step(3, 7, 8), step(2, 1, 2)})
    EXPECT_FALSE(open.Takes(other));
  EXPECT_TRUE(open.Widened(step(3, 7, 8)).Takes(step(5, 20, 21)));
  EXPECT_FALSE(open.Widened(step(3, 7, 8)).Takes(step(5, 20, 22)));
  EXPECT_TRUE(open.IsRelated(step(3, 2, 50)));
  EXPECT_FALSE(open.IsRelated(step(1, 7, 8)));
}

// Runs a model's sessions beside the reference kernels, and counts their plans.
class Served {
 public:
  explicit Served(std::string_view text) : graph_(Parse(text)) {
    sessions_ = ShapedSessions::Create({graph_.Clone()}, {{.threads = 2}},
                                       {.log = [this](const std::string&) { ++plans; }})
                    .value();
  }

  // Whether a ResizableSession ran it.
  absl::StatusOr<bool> Run(const ShapeMap& shapes) {
    bool is_resized = false;
    TensorMap feeds;
    FillRandomFeeds(graph_, shapes, feeds, {seed_++}).IgnoreError();
    absl::Status status = sessions_->With(shapes, feeds, [&](Session& session) {
      is_resized = dynamic_cast<ResizableSession*>(&session) != nullptr;
      const TensorMap expected = TryRun(graph_, feeds, {BackendKind::kReference}).value();
      // Every other run has its results written to the caller's memory.
      TensorMap placed;
      RunControl control;
      for (const auto& [name, tensor] : expected) {
        EXPECT_EQ(session.TypeOf(*FindOutput(session.graph(), name)->input(0)), tensor.type());
        if (seed_ % 2 == 0) continue;
        placed[name] = Tensor::Allocate(tensor.dtype(), tensor.dims()).value();
        control.destinations[name] = placed[name].mutable_data();
      }
      placed.merge(session.Run(feeds, control).value());
      for (const auto& [name, tensor] : expected)
        EXPECT_LT(Compare(placed.at(name), tensor).error, 1e-4) << name << " in run " << seed_;
      return absl::OkStatus();
    });
    if (!status.ok()) return status;
    return is_resized;
  }

  int plans = 0;

 private:
  Graph graph_;
  std::unique_ptr<ShapedSessions> sessions_;
  int seed_ = 0;
};

TEST(Resizing, ServesEveryLengthWithOnePlan) {
  // The two layers are of one class, and have different weights. Some results are also operands,
  // feeds, or each other.
  Served served(R"(
      x = f32[?,128]; a = tanh(add(matmul(x, #f32[128,128]), #f32[128]));
      b = tanh(add(matmul(a, #f32[128,128]), #f32[128]));
      y = matmul(softmax(matmul{transpose_b}(b, a)), x); flat = reshape(y, <-1>);
      sizes = shape(b); same = reshape(x, <-1,64>); y; flat; a; sizes; same)");
  EXPECT_FALSE(served.Run({{"x", Ints{30, 128}}}).value());
  for (const int64_t rows : {31, 2, 300, 31, 7, 900, 8})
    EXPECT_TRUE(served.Run({{"x", Ints{rows, 128}}}).value()) << rows;
  EXPECT_FALSE(served.Run({{"x", Ints{30, 128}}}).value());
  EXPECT_EQ(served.plans, 2);
  EXPECT_FALSE(served.Run({{"x", Ints{1, 128}}}).value());
}

TEST(Resizing, FollowsSizesThatNoFormulaGives) {
  Served served(R"(
      x = f32[?,?,?,16]; h = relu(conv{padding=same strides=2,2}(x, #f32[3,3,16,32]));
      y = pool{size=2,2 strides=2,2}(conv{padding=same}(h, #f32[3,3,32,32])); y)");
  Draw draw(0);
  int resized = 0;
  for (int run = 0; run < 12; ++run) {
    resized +=
        served.Run({{"x", Ints{draw.Between(2, 3), draw.Between(8, 30), draw.Between(8, 30), 16}}})
            .value();
  }
  EXPECT_GE(resized, 10);
}

TEST(Resizing, RefusesWhatAPlanOfItsOwnWould) {
  Served served("x = f32[?,?,8]; y = add(reshape(x, <-1,3,8>), #f32[8]); y");
  for (const int64_t rows : {3, 6, 9}) ASSERT_TRUE(served.Run({{"x", Ints{2, rows, 8}}}).ok());
  EXPECT_THAT(served.Run({{"x", Ints{2, 4, 8}}}).status().message(), HasSubstr("reshape"));
  EXPECT_THAT(served.Run({{"x", Ints{2, 6, 16}}}).status().message(), HasSubstr("but is fed"));
  EXPECT_TRUE(served.Run({{"x", Ints{2, 12, 8}}}).value());
}

TEST(Resizing, LeavesSizesToTheirOwnPlansWhereThoseAreFaster) {
  // A plan of its own folds the table, which follows from the length alone.
  Served served(R"(
      x = f32[?]; places = cast{to=f32}(range(i32[]{0}, size(x), i32[]{1}));
      y = add(x, sin(cos(exp(mul(places, 0.001))))); y)");
  for (const int64_t length : {40, 50, 60}) EXPECT_FALSE(served.Run({{"x", Ints{length}}}).value());
}

class SessionOfBytes : public Session {
 public:
  explicit SessionOfBytes(int64_t bytes) : bytes_(bytes) {}
  int64_t own_bytes() const override { return bytes_; }

 private:
  absl::Status Prepare(const SessionOptions&) override { return absl::OkStatus(); }
  absl::StatusOr<TensorMap> Compute(const TensorMap&, const RunControl&) override {
    return TensorMap();
  }
  int64_t bytes_;
};

TEST(IdleSessions, AreKeptByTheirBytes) {
  const auto kept_of_forty = [](int64_t bytes, size_t least_count) {
    IdleSessions idle;
    for (int i = 0; i < 40; ++i)
      idle.Keep({.session = std::make_unique<SessionOfBytes>(bytes), .values = std::to_string(i)},
                least_count);
    int count = 0;
    while (idle.Take(
        [&](const KeptSession& kept) { return kept.values == std::to_string(39 - count); }))
      ++count;
    return count;
  };
  EXPECT_EQ(kept_of_forty(1 << 20, 1), 40);
  EXPECT_EQ(kept_of_forty(IdleSessions::kMostBytes / 8, 1), 8);
  EXPECT_EQ(kept_of_forty(IdleSessions::kMostBytes, 1), 3);
  EXPECT_EQ(kept_of_forty(IdleSessions::kMostBytes, 5), 5);
}

}  // namespace
}  // namespace grapnel::testing
