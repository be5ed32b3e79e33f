#include <filesystem>

#include "runtime/verification/compare.h"
#include "tests/cli/command.h"

namespace grapnel::testing {
namespace {

TEST(Cost, ReportsTotalsThatAddUp) {
  const Outcome outcome = Grapnel("cost", kExample, "--json");
  EXPECT_THAT(outcome.err, HasSubstr("--feed image=1x"));
  const nlohmann::json cost = outcome.json();
  double time_us = 0;
  for (const auto& node : cost["nodes"]) time_us += node["time_us"].get<double>();
  EXPECT_NEAR(time_us, cost["time_us"], 1e-6);
  EXPECT_EQ(cost["peak_bytes"], cost["weight_bytes"].get<int>() +
                                    cost["activation_bytes"].get<int>() +
                                    cost["workspace_bytes"].get<int>());
  const nlohmann::json plain =
      Grapnel("cost", kExample, "--json --no-optimize --feed image=3x56x56x4").json();
  EXPECT_EQ(plain["macs"], 3 * cost["macs"].get<int>());
  EXPECT_GT(plain["nodes"].size(), cost["nodes"].size());
}

TEST(Cuda, SaysWhatIsMissingAndLeavesTheCpuWorking) {
  const Outcome outcome =
      Command("CUDA_VISIBLE_DEVICES= cli/grapnel", "run", kExample, "--device cuda");
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.err, ::testing::ContainsRegex(
                               "--device cuda: .*(without CUDA|driver|no CUDA-capable device)"));
  EXPECT_EQ(Grapnel("run", kExample, "--precision tf32").status, 2);
}

TEST(Cuda, RunsAndTimesAModelWrittenForIt) {
  const std::string model = Scratch("for_cuda"), cache = Scratch("cache");
  ASSERT_EQ(Grapnel("optimize", kExample, "--target cuda -o", model).status, 0);
  const std::string program = absl::StrCat("XDG_CACHE_HOME=", cache, " tests/emulated_grapnel");
  const auto output = [&](std::string_view flags) {
    EXPECT_EQ(Command(program, "run", model, flags, "--fetch output=" + Scratch("y.npy")).status,
              0);
    return ReadTensorFile(Scratch("y.npy")).value();
  };
  const Tensor expected = output("--device reference");
  EXPECT_LT(Compare(output("--device cuda --no-optimize"), expected).error, 2e-5);
  EXPECT_THAT(Compare(output("--device cuda --precision fp16"), expected).error,
              ::testing::AllOf(::testing::Gt(2e-5), ::testing::Lt(5e-3)));
  EXPECT_TRUE(std::filesystem::exists(cache + "/grapnel/autotune.pb"));
  const nlohmann::json timing =
      Command(program, "bench", model, "--device cuda --profile --json --seconds 0 --runs 1")
          .json();
  EXPECT_GT(timing["device_median_us"], 0);
  EXPECT_THAT(timing["nodes"].dump(), HasSubstr("cudnn fused"));
  EXPECT_THAT(Command(program, "bench", model, "--device cuda:1 --json --seconds 0 --runs 1")
                  .json()["card"]
                  .dump(),
              HasSubstr("emulated card 1"));
}

TEST(Cost, AsksForUnknownSizesWhereOptimizeAssumesThem) {
  const std::string model = Saved("x = f32[?,?,3]; relu(x)");
  const Outcome asked = Grapnel("cost", model);
  EXPECT_EQ(asked.status, 1);
  EXPECT_THAT(asked.err, HasSubstr("--feed x=1x64x3"));
  const Outcome assumed = Grapnel("optimize", model, "-o", Scratch("o.pb"));
  EXPECT_EQ(assumed.status, 0);
  EXPECT_THAT(assumed.err, HasSubstr("[1,64,3]"));
}

TEST(Optimize, WritesModelsThatGiveTheSameResults) {
  const auto run = [](const std::string& model, std::string_view flags) {
    EXPECT_EQ(
        Grapnel("run", model, flags, "--feed image=2x56x56x4 --fetch output:0=" + Scratch("y.npy"))
            .status,
        0);
    return ReadTensorFile(Scratch("y.npy")).value();
  };
  const Tensor expected = run(kExample, "--device reference --no-optimize");
  for (const auto& [target, file] :
       {std::pair("standard", "a.pb"), {"standard", "a.pbtxt"}, {"cpu", "a.grapnel"}}) {
    const nlohmann::json report =
        Grapnel("optimize", kExample, "--json --feed image=1x56x56x4 --target", target, "-o",
                Scratch(file))
            .json();
    EXPECT_EQ(report["verification"]["outcome"], "passed");
    EXPECT_EQ(report["nodes_after"], Grapnel("inspect --json", Scratch(file)).json()["node_count"]);
    EXPECT_LT(Compare(run(Scratch(file), "--no-optimize"), expected).error, 1e-5);
  }
}

TEST(Optimize, SpecializesOnlyOnRequest) {
  const std::string model = Saved("x = f32[?,3]; gain = f32[]; mul(x, gain)");
  const auto inputs = [&](std::string_view flags) {
    EXPECT_EQ(Grapnel("optimize", model, "--feed x=5x3", flags, "-o", Scratch("o.pb")).status, 0);
    return Grapnel("inspect --json", Scratch("o.pb")).json()["inputs"].dump();
  };
  EXPECT_THAT(inputs(""), ::testing::AllOf(HasSubstr("[null,3]"), HasSubstr("gain")));
  EXPECT_THAT(inputs("--fix-shapes --bind gain=2"),
              ::testing::AllOf(HasSubstr("[5,3]"), Not(HasSubstr("gain"))));
}

TEST(Optimize, DisablesOnePassAndNoOther) {
  const std::string model = Saved(
      "q = f32[2,3,50,16]; k = f32[2,3,70,16]; v = f32[2,3,70,16];"
      "y = matmul(softmax(matmul{transpose_b}(q, k)), v);"
      "div(y, sqrt(add(reduce_mean{keep_dims}(square(y), <3>), 1e-5)))");
  const auto ops_without = [&](const char* pass) {
    return Grapnel("cost", model, "--device h100 --by op --disable-pass", pass).out;
  };
  EXPECT_THAT(ops_without("fuse_attention"), HasSubstr("rms_norm"));
  EXPECT_THAT(ops_without("fuse_attention"), Not(HasSubstr("attention")));
  EXPECT_THAT(ops_without("fuse_regions"), HasSubstr("attention"));
}

TEST(Optimize, ExplainsAndListsPasses) {
  EXPECT_THAT(Grapnel("optimize", kExample, "--explain -o", Scratch("o.pb")).out,
              HasSubstr("conv+bias+side+relu"));
  EXPECT_THAT(
      Grapnel("optimize", kExample, "--explain --disable-pass fuse_epilogues -o", Scratch("o.pb"))
          .out,
      Not(HasSubstr("conv+bias")));
  EXPECT_THAT(Grapnel("optimize --list-passes").out, HasSubstr("fold_batch_norm"));
}

TEST(Optimize, MayReplaceItsInput) {
  const std::string model = Saved("mul(matmul(f32[2,64], #f32[64,64]), #f32[64,1,1])");
  ASSERT_EQ(Grapnel("optimize", model, "-o", model).status, 0);
  EXPECT_EQ(Grapnel("run", model).status, 0);
}

TEST(Bench, ReportsOrderedQuantilesAndKernels) {
  const nlohmann::json timing =
      Grapnel("bench", kExample, "--json --profile --seconds 0 --runs 7").json();
  EXPECT_EQ(timing["runs"], 7);
  EXPECT_LE(timing["p10_us"], timing["median_us"]);
  EXPECT_NE(timing["nodes"][0]["kernel"], "reference");
}

TEST(Bench, RunsTheKernelsThatCostNames) {
  const auto kernels = [](const Outcome& outcome) {
    std::map<std::string, std::string> by_node;
    const nlohmann::json report = outcome.json();
    for (const nlohmann::json& node : report["nodes"]) {
      if (node["kernel"] != "none") by_node[node["name"]] = node["kernel"];
    }
    return by_node;
  };
  const std::string emulated = "XDG_CACHE_HOME=" + Scratch("cache") + " tests/emulated_grapnel";
  for (const char* flags : {"--json", "--json --no-optimize"}) {
    const std::string bench = absl::StrCat("bench ", kExample, " --profile --seconds 0 ", flags);
    const auto on_cpu = kernels(Grapnel(bench));
    EXPECT_THAT(on_cpu, Not(::testing::IsEmpty()));
    EXPECT_EQ(kernels(Grapnel("cost", kExample, flags)), on_cpu);
    EXPECT_EQ(kernels(Grapnel("cost", kExample, flags, "--device h100")),
              kernels(Command(emulated, bench, "--device cuda --runs 1")));
  }
}

TEST(Errors, BadInputNamesTheFileAndLeavesNoOutput) {
  const std::string whole = Contents(Saved("matmul(f32[2,64], #f32[64,64])"));
  std::ofstream(Scratch("cut.pb")) << whole.substr(0, whole.size() / 2);
  std::ofstream(Scratch("empty.pb")).flush();
  for (const std::string& path :
       {Scratch("missing.pb"), Scratch("cut.pb"), Scratch("empty.pb"), Scratch("")}) {
    const Outcome outcome = Grapnel("optimize", path, "-o", Scratch("never.pb"));
    EXPECT_EQ(outcome.status, 1);
    EXPECT_THAT(outcome.err, ::testing::StartsWith("error: " + path));
    EXPECT_FALSE(std::filesystem::exists(Scratch("never.pb")));
  }
  EXPECT_THAT(Grapnel("run", kExample, "--feed image=1x2").err, HasSubstr("but is fed [1,2]"));
}

TEST(Errors, BadUsageExitsWith2) {
  for (const char* flags : {"--threads 0", "--feed image=1xAx3", "--device tpu",
                            "--disable-pass magic", "--frobnicate"}) {
    EXPECT_EQ(Grapnel("run", kExample, flags).status, 2) << flags;
  }
  EXPECT_EQ(Grapnel("optimize", kExample).status, 2);
  EXPECT_EQ(Grapnel("").status, 2);
}

}  // namespace
}  // namespace grapnel::testing
