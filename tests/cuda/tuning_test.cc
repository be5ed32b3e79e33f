#include <filesystem>
#include <fstream>
#include <thread>

#include "absl/strings/str_replace.h"
#include "kernels/cuda/tuning/autotune_cache.h"
#include "runtime/verification/compare.h"
#include "tests/cuda/emulated_gpu.h"
#include "tests/support/harness.h"

// Choosing engines, remembering them, and running a session, all on the emulated card.

namespace grapnel::testing {
namespace {

using cuda::AutotuneCache;
using ::testing::IsEmpty;

constexpr std::string_view kLayer =
    "layer = conv{padding=same bias activation=relu}(f32[1,6,6,8], #f32[3,3,8,8], #f32[8]); layer";

class GpuSession : public ::testing::Test {
 protected:
  GpuSession() { std::filesystem::remove_all(folder_); }

  absl::StatusOr<std::unique_ptr<Session>> Open(std::string_view text = kLayer,
                                                Precision precision = Precision::kFp32) {
    return Session::Create(Parse(text), {.backend = BackendKind::kCuda,
                                         .precision = precision,
                                         .gpu = gpu_,
                                         .autotune_cache = path_});
  }
  std::string Chosen(Precision precision = Precision::kFp32) {
    return Open(kLayer, precision).value()->steps()[0].engine;
  }
  static std::string Contents(const std::string& path) {
    std::ifstream file(path);
    return {std::istreambuf_iterator(file), {}};
  }

  std::shared_ptr<EmulatedGpu> gpu_ = std::make_shared<EmulatedGpu>();
  std::string folder_ = ::testing::TempDir() + "tuning", path_ = folder_ + "/new/autotune.pb";
};

TEST_F(GpuSession, FallsFromTheFusedEngineToAnEpilogueToItsOwnKernel) {
  path_.clear();
  EXPECT_EQ(Chosen(), "cudnn fused sound");
  gpu_->fuses = false;
  EXPECT_EQ(Chosen(), "cudnn sound");
  gpu_->has_engines = false;
  EXPECT_EQ(Chosen(), "own kernel");
}

TEST_F(GpuSession, RejectsAFasterEngineThatIsFlawed) {
  using enum EmulatedGpu::Flaw;
  path_.clear();
  for (const auto flaw : {kWrongSums, kRoundsToTf32, kOverrunsResult, kOverrunsWorkspace,
                          kWritesOperand, kFailsToStart}) {
    gpu_->flaw = flaw;
    EXPECT_EQ(Chosen(), "cudnn fused sound") << flaw;
  }
  gpu_->flaw = kDropsNan;
  EXPECT_EQ(Chosen(), "cudnn flawed");  // Without the epilogue, it has no activation to drop one.
  EXPECT_EQ(Chosen(Precision::kTf32), "cudnn fused flawed");
  gpu_->flaw = kRoundsToTf32;
  EXPECT_EQ(Chosen(Precision::kTf32), "cudnn fused flawed");
}

TEST_F(GpuSession, ACardThatOthersUseGetsTheSameChoice) {
  path_.clear();
  gpu_->flaw = EmulatedGpu::kRoundsToTf32, gpu_->others_turn_us = 1e4;
  for (int phase = 0; phase < 3; ++phase) {
    gpu_->timings = phase;
    EXPECT_EQ(Chosen(Precision::kTf32), "cudnn fused flawed");
  }
}

TEST_F(GpuSession, AnInfinityMayBeClippedButNotLost) {
  path_.clear();
  gpu_->flaw = EmulatedGpu::kClipsInfinity;
  EXPECT_EQ(Chosen(), "cudnn fused flawed");
  gpu_->flaw = EmulatedGpu::kZeroesInfinity;
  EXPECT_EQ(Chosen(), "cudnn flawed");
}

TEST_F(GpuSession, WhenNoEngineWorksANoteSaysWhyAndNothingIsRemembered) {
  gpu_->has_sound_engine = gpu_->fuses = false;
  gpu_->flaw = EmulatedGpu::kWrongSums;
  EXPECT_THAT(Open().value()->notes(),
              ElementsAre(AllOf(HasSubstr("'layer'"), HasSubstr("cudnn fused: it is not supported"),
                                HasSubstr("cudnn flawed: its result is off by"))));
  gpu_->has_sound_engine = true;
  EXPECT_EQ(Chosen(), "cudnn sound");
  EXPECT_THAT(Open().value()->notes(), IsEmpty());
  EXPECT_THAT(Contents(path_), HasSubstr("cudnn flawed: its result is off by"));
}

TEST_F(GpuSession, AFastKernelThatDisagreesGivesWayToThePlainOnes) {
  gpu_->drops_fast_threads = true;
  const auto session = Open("y = softmax(f32[4,16]); y").value();
  EXPECT_THAT(session->notes(),
              ElementsAre(AllOf(HasSubstr("'y'"), HasSubstr("our fast kernel fails"))));
  const TensorMap feeds = RandomFeeds(session->graph());
  const TensorMap expected = TryRun(session->graph(), feeds, {BackendKind::kReference}).value();
  EXPECT_LT(Compare(session->Run(feeds)->begin()->second, expected.begin()->second).error, 1e-6);
}

TEST_F(GpuSession, AnEngineIsCompiledOnlyOnce) {
  gpu_->compiles = true;
  Chosen();
  EXPECT_GT(std::exchange(gpu_->compilations, 0), 0);
  EXPECT_EQ(Chosen(), "cudnn fused sound");
  EXPECT_EQ(gpu_->compilations, 0);
}

TEST_F(GpuSession, TimesLeaveOutTheStartOfAGraph) {
  gpu_->own_kernel_us = 2, gpu_->graph_start_us = 5;
  const auto session = Open("exp(neg(#f32[9]))").value();
  ASSERT_TRUE(session->Run({}).ok());
  EXPECT_NEAR(session->TimeOnDevice(/*by_step=*/true).value().value(), 4, 0.1);
  EXPECT_NEAR(session->steps()[0].last_run_us, 2, 0.1);
}

TEST_F(GpuSession, ACardThatChecksBoundsGetsEachTensorAtItsExactSize) {
  gpu_->separates_tensors = true;
  const auto session = Open("neg(exp(neg(#f32[9])))").value();
  constexpr int kTensors = 4, kFaultWords = 3;
  EXPECT_EQ(gpu_->live_bytes, 4 * (9 * kTensors + kFaultWords));
}

TEST_F(GpuSession, FailuresNameTheNode) {
  gpu_->flaw = EmulatedGpu::kCrashes;
  EXPECT_THAT(Open().status().message(),
              AllOf(HasSubstr("'layer'"), HasSubstr("flawed"), HasSubstr("illegal")));
  gpu_ = std::make_shared<EmulatedGpu>();
  const auto session = Open("first = neg(#f32[9]); last = exp(first); last").value();
  gpu_->is_broken = true;
  EXPECT_THAT(session->Run({}).status().message(), HasSubstr("node 'first' (neg): an illegal"));
  gpu_->is_broken = false;
  ASSERT_TRUE(session->Run({}).ok());
  gpu_->is_broken = true;
  EXPECT_THAT(session->Run({}).status().message(),
              HasSubstr("from node 'first' (neg) to node 'last'"));
}

TEST_F(GpuSession, RunningOutOfMemoryAnywhereNamesTheNodeAndLeaksNothing) {
  int failures = 0;
  for (const bool tuned : {false, true}) {
    for (gpu_->capacity = 0; true; gpu_->capacity += tuned ? 300 : 9000, ++failures) {
      const absl::Status status = Open().status();
      EXPECT_EQ(gpu_->live_bytes, 0);
      if (status.ok()) break;
      EXPECT_TRUE(absl::IsResourceExhausted(status));
      EXPECT_THAT(status.message(), HasSubstr("'layer'"));
    }
  }
  EXPECT_GT(failures, 20);
}

TEST_F(GpuSession, AChoiceMadeWhileShortOfMemoryIsNotRemembered) {
  gpu_->capacity = 0;
  while (!Open().ok()) gpu_->capacity += 1000;
  gpu_->capacity = 1 << 30;
  EXPECT_EQ(Chosen(), "cudnn fused sound");
}

TEST_F(GpuSession, ALaterRunUploadsOnlyFeedsAndReplaysOneGraph) {
  const auto session =
      Open("x = f32[1,6,6,8]; softmax(pool{size=2,2}(conv(x, #f32[3,3,8,64])))").value();
  const TensorMap feeds = RandomFeeds(session->graph());
  ASSERT_TRUE(session->Run(feeds).ok());
  gpu_->uploaded_bytes = gpu_->allocations = gpu_->recordings = gpu_->replays = 0;
  for (int run = 0; run < 3; ++run) ASSERT_TRUE(session->Run(feeds).ok());
  EXPECT_EQ(gpu_->uploaded_bytes, 3 * feeds.at("x").type().bytes());
  EXPECT_EQ(gpu_->allocations, 0);
  EXPECT_EQ(gpu_->recordings, 1);
  EXPECT_EQ(gpu_->replays, 3);

  const double total_us = session->TimeOnDevice(/*by_step=*/true).value().value();
  double sum_us = 0;
  for (const Session::Step& step : session->steps()) sum_us += step.last_run_us;
  EXPECT_EQ(sum_us, total_us);
}

TEST_F(GpuSession, HalfPrecisionKeepsOnlyPackedWeightsAndNarrowImages) {
  constexpr std::string_view kText =
      "reduce_sum(conv(tile(f32[1,1,1,64], <1,16,16,1>), #f32[1,1,64,64]), <1,2>)";
  const auto held = [&](Precision precision) {
    const auto session = Open(kText, precision).value();
    return gpu_->live_bytes;
  };
  constexpr int64_t kFloats = (2 * 16 * 16 + 64) * int64_t{64}, kSmallParts = 4096;
  EXPECT_NEAR(held(Precision::kFp32), 4 * kFloats, kSmallParts);
  EXPECT_NEAR(held(Precision::kFp16), 2 * kFloats, kSmallParts);
}

TEST_F(GpuSession, WhatTheCardLacksRunsOnTheHostAndSaysSo) {
  constexpr std::string_view kText =
      "x = tanh(f32[2,4,4,3]); y = lrn(reshape(x, <2,4,4,3>)); z = exp(y); arg_reduce(z, "
      "i32[]{1}); reduce_sum(z, <1>); shape(z)";
  const auto session = Open(kText, Precision::kFp16).value();
  EXPECT_THAT(session->notes(),
              ElementsAre(HasSubstr("3 of 6 nodes run on the CPU, such as node 'y'")));
  const TensorMap feeds = RandomFeeds(session->graph());
  const TensorMap expected = TryRun(session->graph(), feeds, {BackendKind::kReference}).value();
  for (int run = 0; run < 2; ++run) {
    const TensorMap actual = session->Run(feeds).value();
    for (const auto& [name, tensor] : expected)
      EXPECT_LT(Compare(actual.at(name), tensor).error, 1e-6) << name;
  }
}

TEST_F(GpuSession, TypesAndFunctionsThatAreNotListedRunOnTheHost) {
  std::vector<std::string> texts = {"bit_and(i32[8], i32[8])", "shift_left(i64[8], i64[8])",
                                    "cumulative_sum{multiplies}(i32[3]{2,3,4}, i32[]{0})",
                                    "tanh(bf16[8])", "matmul(bf16[4,8], bf16[8,4])"};
  for (const char* type : {"u32", "u64", "bf16"}) {
    for (const char* form :
         {"add($[8], $[8])", "less($[8], $[8])", "cast($[8])", "cast{to=i64}($[8])",
          "cast{to=$}(+f32[8])", "transpose($[2,8], <1,0>)", "select(bool[8], $[8], $[8])"})
      texts.push_back(absl::StrReplaceAll(form, {{"$", type}}));
  }
  for (const std::string& text : texts) {
    const auto session = Open(text, Precision::kFp16).value();
    EXPECT_THAT(session->notes(), ElementsAre(HasSubstr("1 of 1 nodes run on the CPU"))) << text;
    const TensorMap feeds = RandomFeeds(session->graph()), actual = session->Run(feeds).value(),
                    expected = TryRun(session->graph(), feeds, {BackendKind::kReference}).value();
    for (const auto& [name, tensor] : expected)
      EXPECT_LT(Compare(actual.at(name), tensor).error, 1e-2) << text;
  }
}

TEST_F(GpuSession, ChoicesAreRememberedByProblemAndCard) {
  const auto tunes = [&](Precision precision) {
    gpu_->timings = 0;
    EXPECT_EQ(Chosen(precision), "cudnn fused sound");
    return gpu_->timings > 0;
  };
  EXPECT_TRUE(tunes(Precision::kFp32));
  EXPECT_FALSE(tunes(Precision::kFp32));
  EXPECT_TRUE(tunes(Precision::kBf16));
  gpu_->name = "another";
  EXPECT_TRUE(tunes(Precision::kFp32));
  gpu_->name = "emulated";
  EXPECT_FALSE(tunes(Precision::kFp32));
  gpu_->fuses = false;  // The remembered engine is gone.
  EXPECT_EQ(Chosen(), "cudnn sound");
}

TEST_F(GpuSession, ADamagedCacheIsReportedKeptAndRebuilt) {
  Chosen();
  const std::string whole = Contents(path_);
  std::string flipped = whole;
  flipped[flipped.size() / 2] ^= 1;
  std::string aside = path_ + ".damaged";
  for (const std::string& damaged :
       {flipped, whole.substr(0, whole.size() - 1), std::string(), std::string("a user's file")}) {
    std::ofstream(path_) << damaged;
    EXPECT_THAT(Open().value()->notes(), ElementsAre(HasSubstr("was damaged")));
    EXPECT_EQ(Contents(std::exchange(aside, aside + "~")), damaged);
    EXPECT_EQ(Contents(path_), whole);
  }
}

TEST_F(GpuSession, ACacheThatCannotBeUsedCostsOnlyANote) {
  path_ = ::testing::TempDir();
  EXPECT_THAT(Open().value()->notes(), ElementsAre(HasSubstr("not a regular file")));
  path_ = "/dev/null/autotune.pb";
  EXPECT_THAT(Open().value()->notes(), ElementsAre(HasSubstr("not saved")));
}

TEST_F(GpuSession, WritersThatShareACacheLoseNothing) {
  constexpr int kWriters = 4, kRecords = 8;
  const auto key = [](int writer, int record) {
    return AutotuneCache::Key("card", absl::StrCat(writer), absl::StrCat(record));
  };
  {
    std::vector<std::jthread> writers(kWriters);
    for (int writer = 0; writer < kWriters; ++writer) {
      writers[writer] = std::jthread([&, writer] {
        std::vector<std::string> notes;
        for (int record = 0; record < kRecords; ++record) {
          AutotuneCache cache(path_, notes);
          cache.Add(key(writer, record), {"route", "engine", 1});
          cache.Save();
        }
        EXPECT_THAT(notes, IsEmpty());
      });
    }
  }
  std::vector<std::string> notes;
  const AutotuneCache cache(path_, notes);
  for (int i = 0; i < kWriters * kRecords; ++i)
    EXPECT_NE(cache.Find(key(i % kWriters, i / kWriters)), nullptr) << i;
}

// The file was written by the release that introduced version 1, and is never written again.
TEST_F(GpuSession, AVersionOneCacheStillSparesTheTuning) {
  std::filesystem::create_directories(folder_ + "/new");
  std::filesystem::copy_file("tests/cuda/autotune.v1.pb", path_);
  EXPECT_EQ(Chosen(), "cudnn fused sound");
  EXPECT_EQ(gpu_->timings, 0);
}

}  // namespace
}  // namespace grapnel::testing
