#include <filesystem>

#include "absl/strings/str_replace.h"
#include "tests/cli/command.h"

// Calibration, and the questions that a scheduler asks.

namespace grapnel::testing {
namespace {

std::string Written(std::string_view name, const std::string& text) {
  std::ofstream(Scratch(name)) << text;
  return Scratch(name);
}

TEST(Calibrate, LeavesAProfileWhereTheCpuFindsItAndFlagsOneThatDoesNotFit) {
  const std::string program = absl::StrCat("XDG_CACHE_HOME=", Scratch("home"), " cli/grapnel");
  const auto cost = [&](std::string_view flags) {
    return Command(program, "cost", kExample, "--json", flags);
  };
  EXPECT_EQ(cost("").json()["calibrated"], false);
  const Outcome calibrated = Command(program, "calibrate --seconds 1 --threads 1 --json");
  ASSERT_EQ(calibrated.status, 0) << calibrated.err;
  EXPECT_THAT(calibrated.err, Not(HasSubstr("#]"))) << "a pipe gets no progress bar";
  const nlohmann::json priced = cost("--threads 1").json();
  EXPECT_EQ(priced["calibrated"], true);
  EXPECT_LT(priced["low_us"], priced["time_us"]);
  EXPECT_GT(priced["high_us"], priced["time_us"]);
  EXPECT_EQ(Command(program, "bench", kExample, "--threads 1 --profile --seconds 0 --json")
                .json()["predicted_us"],
            priced["time_us"]);
  const std::string path = calibrated.json()["path"], whole = Contents(path);
  EXPECT_EQ(cost("--device " + path).json()["time_us"], priced["time_us"]);

  EXPECT_THAT(cost("--threads 2").err, HasSubstr("on 1 threads and not 2"));
  for (const auto& [from, to, note] :
       {std::tuple(R"("model":")", R"("model":"Other )", "another CPU"),
        {R"("kernel_version":)", R"("kernel_version":-)", "kernel version"}}) {
    std::ofstream(path) << absl::StrReplaceAll(whole, {{from, to}});
    EXPECT_THAT(cost("--threads 1").err, HasSubstr(note));
    EXPECT_EQ(cost("--threads 1").json()["nodes"][0]["basis"], "extrapolated");
  }
  std::ofstream(path) << whole.substr(0, 99);
  EXPECT_THAT(cost("--threads 1").err, HasSubstr(path + ": not a profile"));
}

TEST(Calibrate, TheFirstPriceMeasuresTheHostOnceAndARunNever) {
  const std::string cache = Scratch("fresh"),
                    program = absl::StrCat("XDG_CACHE_HOME=", cache, " cli/grapnel"),
                    kept = cache + "/grapnel/host.json";
  const auto time_us = [&] {
    return Command(program, "cost", kExample, "--json").json()["time_us"].get<double>();
  };
  ASSERT_EQ(Command(program, "bench", kExample, "--seconds 0 --runs 1").status, 0);
  EXPECT_FALSE(std::filesystem::exists(kept));
  const double first = time_us();
  EXPECT_EQ(time_us(), first);
  nlohmann::json host = nlohmann::json::parse(Contents(kept));
  for (auto& rate : host["cpu"]["rates"]) rate = rate.get<double>() / 10;
  std::ofstream(kept) << host;
  EXPECT_GT(time_us(), 5 * first);
  // What is damaged, or was measured on another processor, is measured again.
  host["cpu"]["model"] = "another";
  for (const std::string& text : {host.dump(), std::string("{")}) {
    std::ofstream(kept) << text;
    time_us();
    EXPECT_NE(nlohmann::json::parse(Contents(kept))["cpu"]["model"], "another");
  }
}

TEST(Calibrate, LearnsAModelsTimeAndAddsToNoProfileThatDoesNotFit) {
  const std::string program = absl::StrCat("XDG_CACHE_HOME=", Scratch("learning"), " cli/grapnel");
  const auto learn = [&] {
    return Command(program, "calibrate", kExample, "--seconds 1 --threads 1 --json");
  };
  for (int time = 0; time < 2; ++time) {
    const nlohmann::json learned = learn().json(),
                         priced = Command(program, "cost", kExample, "--threads 1 --json").json();
    EXPECT_NEAR(priced["time_us"].get<double>() / learned["measured_us"].get<double>(), 1, 0.02);
    EXPECT_EQ(priced["nodes"][0]["basis"], "calibrated");
    EXPECT_EQ(nlohmann::json::parse(Contents(learned["path"]))["measurements"].size(),
              learned["layers"]);
  }
  const std::string path = Scratch("learning") + "/grapnel/cpu-1.json",
                    stale = absl::StrReplaceAll(Contents(path),
                                                {{R"("model":")", R"("model":"Other )"}});
  std::ofstream(path) << stale;
  EXPECT_THAT(learn().err, HasSubstr("nothing can be added to it"));
  EXPECT_EQ(Contents(path), stale);
  EXPECT_THAT(Command(program, "calibrate --dim batch=2").err, HasSubstr("MODEL"));
}

TEST(Calibrate, FitsOneCardsRowsAndPricesOthersInOrder) {
  const std::string timings =
                        Written("two.csv",
                                "device,op,m,n,k,time_us\nCard A,matmul,2048,2048,2048,4000\nCard "
                                "A,matmul,1024,2048,2048,2000\nCard B,matmul,8,8,8,1\n"),
                    profile = Scratch("card.json");
  EXPECT_THAT(Grapnel("calibrate --timings", timings, "-o", profile).err,
              HasSubstr("--card among 'Card A', 'Card B'"));
  EXPECT_FALSE(std::filesystem::exists(profile));
  ASSERT_EQ(Grapnel("calibrate --timings", timings, "--card 'card a' -o", profile).status, 0);
  const nlohmann::json nodes =
      Grapnel("cost",
              Written("ask.csv", "op,m,n,k,time_us\nmatmul,8,8,8,junk\nmatmul,2048,2048,2048,\n"),
              "--json --device", profile)
          .json()["nodes"];
  EXPECT_EQ(nodes[0]["macs"], 512);
  EXPECT_NEAR(nodes[1]["time_us"], 4000, 400);
  EXPECT_EQ(Grapnel("calibrate -o", Scratch("no/such/folder")).status, 1);
}

TEST(Cost, NamesThePrecisionOfATablesRows) {
  const std::string header = "op,precision,m,n,k\nmatmul,bf16,64,64,64\n";
  EXPECT_EQ(
      Grapnel("cost", Written("bf16.csv", header), "--device h100 --json").json()["precision"],
      "bf16");
  EXPECT_THAT(
      Grapnel("cost", Written("mixed.csv", header + "matmul,fp8,64,64,64\n"), "--device h100").err,
      HasSubstr("differ in precision"));
}

TEST(Cost, SweepsBatchesAndWritesATrace) {
  const nlohmann::json cost =
      Grapnel("cost", kExample, "--device t4 --json --batches 1,64 --max-memory 64MiB --trace",
              Scratch("trace.json"))
          .json();
  EXPECT_NEAR(cost["batches"][0]["time_us"], cost["time_us"], 1e-6);
  EXPECT_GT(cost["batches"][1]["time_us"], cost["time_us"]);
  EXPECT_THAT(cost["largest_batch"]["peak_bytes"].get<int>(),
              ::testing::AllOf(::testing::Le(64 << 20), ::testing::Gt(60 << 20)));
  double traced_us = 0;
  const nlohmann::json trace = nlohmann::json::parse(Contents(Scratch("trace.json")));
  for (const auto& event : trace["traceEvents"]) traced_us += event.value("dur", 0.0);
  EXPECT_NEAR(traced_us, cost["time_us"], 1e-6);
  EXPECT_THAT(Grapnel("cost", kExample, "--device t4 --precision bf16").err,
              HasSubstr("no tensor cores for bf16"));
  EXPECT_EQ(Grapnel("cost", kExample, "--device tpu").status, 2);
  EXPECT_THAT(Grapnel("cost", kExample, "--device t4").out,
              HasSubstr("Baidu Research's DeepBench"));
}

TEST(Cost, ListsWhatIsUnknownWithItsShare) {
  const std::string model = Written("unknown.pbtxt", R"(
      node { name: "x" op: "Placeholder" attr { key: "dtype" value { type: DT_FLOAT } } attr { key: "shape" value { shape { dim { size: 9 } } } } }
      node { name: "u" op: "Mystery" input: "x" })");
  EXPECT_EQ(Grapnel("cost", model, "--json").json()["unknown"],
            nlohmann::json::parse(R"([{"what":"op","op":"Mystery","count":1,"share":1.0}])"));
}

TEST(Place, UsesTheGpuOnlyWhenTheLinkAllows) {
  const auto place = [](std::string_view link) {
    return Grapnel("place", kExample,
                   "--feed image=64x56x56x4 --device cpu --device h100 --threads 1 --json", link)
        .json();
  };
  const nlohmann::json fast = place(""), slow = place("--link-gbps 0.00001");
  EXPECT_EQ(fast["nodes"][0]["device"], 1);
  EXPECT_EQ(fast["transfers"][0]["tensor"], "image");
  EXPECT_LT(fast["time_us"], fast["devices"][0]["alone_us"]);
  EXPECT_TRUE(slow["transfers"].empty());
}

TEST(Threads, FollowOpenMpsVariablesButNotItsPinning) {
  const auto threads_with = [](std::string_view variables) {
    return Command(absl::StrCat(variables, " cli/grapnel"), "bench", kExample, "--seconds 0 --json")
        .json()["threads"];
  };
  EXPECT_EQ(threads_with("OMP_NUM_THREADS=3,1"), 3);
  EXPECT_EQ(threads_with("OMP_NUM_THREADS=3 OMP_THREAD_LIMIT=1"), 1);
  for (const char* variables : {"OMP_PROC_BIND=true", "OMP_PLACES=cores", "OMP_NUM_THREADS=many"})
    EXPECT_EQ(threads_with(variables), threads_with("")) << variables;
}

}  // namespace
}  // namespace grapnel::testing
