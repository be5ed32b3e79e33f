#include <fcntl.h>
#include <unistd.h>

#include "base/suggestions.h"
#include "tests/cli/command.h"

// What someone who has not read the manual types, and is told.

namespace grapnel::testing {
namespace {

TEST(Help, HasAnExampleForEachCommandAndNoParserNotes) {
  EXPECT_THAT(Grapnel("").out, HasSubstr("grapnel optimize model.onnx"));
  for (const char* command : {"inspect", "cost", "compare", "place", "calibrate", "optimize",
                              "quantize", "run", "bench", "query"}) {
    const std::string help = Grapnel(command, "--help").out;
    EXPECT_THAT(help.substr(help.find("Examples:")), HasSubstr(absl::StrCat("grapnel ", command)));
    EXPECT_THAT(help.substr(0, help.find("Examples:")),
                Not(::testing::ContainsRegex("\\{|INT|FLOAT|TEXT:|Needs:|Excludes:")))
        << command;
  }
}

TEST(SuggestedFlags, WorkWhenPasted) {
  const std::string model = Saved("x = f32[?,?,3]; y = f32[?,?]; relu(x); relu(y)");
  const Outcome asked = Grapnel("cost", model);
  ASSERT_EQ(asked.status, 1);
  const std::string flags = asked.err.substr(asked.err.find("--feed"));
  EXPECT_EQ(Grapnel("cost", model, flags.substr(0, flags.find('\n'))).status, 0) << flags;
  for (const char* word : {"a b", "it's", "$(x)*", "tab\t'"})
    EXPECT_EQ(Command("bash -c", ShellWord("printf %s " + ShellWord(word))).out, word);
}

TEST(Arguments, TakeTheUsualSpellings) {
  const auto macs = [](std::string_view flags) {
    return Grapnel("cost --json", kExample, flags).json()["macs"];
  };
  for (const char* shape : {"2,56,56,4", "'(2, 56, 56, 4)'", "[2,56,56,4]"})
    EXPECT_EQ(macs(absl::StrCat("--precision FP32 --feed image=", shape)),
              macs("--feed image=2x56x56x4"));
  const auto largest = [](std::string_view limit) {
    return Grapnel("cost --json --device t4", kExample, limit).json()["largest_batch"]["batch"];
  };
  EXPECT_EQ(largest("--max-latency 1.5ms"), largest("--max-latency 1500"));
  EXPECT_GT(largest("--max-latency 0.01s"), largest("--max-latency 1500"));
}

TEST(Misspellings, GetTheNearestNames) {
  for (const auto& [flags, name] : {std::pair("--fetch outptu", "'output'"),
                                    {"--feed Image=1x56x56x4", "'image'"},
                                    {"--device rtx4009", "'rtx4090'"},
                                    {"--disable-pass fold_batchnorm", "'fold_batch_norm'"}})
    EXPECT_THAT(Grapnel("cost", kExample, flags).err,
                HasSubstr(absl::StrCat("did you mean ", name)));
  EXPECT_THAT(Grapnel("cost", kExample, "--fetch zzzzzzzz").err, Not(HasSubstr("did you mean")));
}

TEST(OtherFrameworksFiles, AreToldHowToExport) {
  for (const auto& [name, advice] : {std::pair("m.pt", "torch.onnx.export"),
                                     {"m.keras", ".export("},
                                     {"m.H5", ".export("},
                                     {"m.tflite", "tf2onnx"},
                                     {"m.safetensors", "optimum-cli"}}) {
    std::ofstream(Scratch(name)) << "PK\3\4 and so on";
    EXPECT_THAT(Grapnel("inspect", Scratch(name)).err, HasSubstr(advice));
  }
}

TEST(Inspect, SpeaksTheFormatsLanguageAndCountsAsOptimizeDoes) {
  for (const char* model :
       {kExample, "tests/formats/encoder.onnx", "tests/formats/dense_saved_model"}) {
    const nlohmann::json seen = Grapnel("inspect --json", model).json();
    int listed = 0;
    for (const nlohmann::json& op : seen["file_ops"]) listed += op["count"].get<int>();
    EXPECT_EQ(listed, seen["node_count"]) << model;
    const std::string output = Scratch(seen["format"] == "ONNX" ? "o.onnx" : "o.pb");
    const nlohmann::json optimized = Grapnel("optimize --json", model, "-o", output).json();
    EXPECT_EQ(optimized["nodes_before"], listed) << model;
    EXPECT_EQ(optimized["nodes_after"], Grapnel("inspect --json", output).json()["node_count"])
        << model;
    EXPECT_EQ(optimized["verification"]["outcome"], "passed") << model;
    EXPECT_GT(optimized["removed"].value("identities", 0) +
                  optimized["removed"].value("fold_batch_norm", 0),
              0)
        << model;
  }
  EXPECT_THAT(Grapnel("inspect", kExample).out, HasSubstr("Conv2D"));
  EXPECT_THAT(
      Grapnel("inspect tests/formats/encoder.onnx").out,
      ::testing::AllOf(HasSubstr("ONNX, opset 17, from a test 1"), HasSubstr("48 parameters"),
                       HasSubstr("f32[batch,4]"), HasSubstr("Gemm")));
}

TEST(Cost, RollsUpToTheSameTotal) {
  for (const auto& [flags, first] : {std::pair("--by op", "matmul+bias+relu"),
                                     {"--by scope --depth 1", "encoder"},
                                     {"--depth 2", "encoder/first"}}) {
    const nlohmann::json cost =
        Grapnel("cost --json tests/formats/encoder.onnx --dim batch=4096", flags).json();
    double time_us = 0;
    std::vector<std::string> names;
    for (const nlohmann::json& group : cost["groups"]) {
      time_us += group["time_us"].get<double>();
      names.push_back(group["name"]);
    }
    EXPECT_NEAR(time_us, cost["time_us"], 1e-6);
    EXPECT_THAT(names, ::testing::Contains(first));
  }
}

TEST(Progress, IsShownOnlyOnATerminal) {
  const std::string command = absl::StrCat("optimize ", kExample, " -o ", Scratch("o.pb"));
  EXPECT_THAT(Grapnel(command).err, Not(HasSubstr("verifying")));
  const int terminal = posix_openpt(O_RDWR | O_NOCTTY | O_NONBLOCK);
  ASSERT_TRUE(terminal >= 0 && grantpt(terminal) == 0 && unlockpt(terminal) == 0);
  Command(absl::StrCat("(cli/grapnel ", command, " 2>", ptsname(terminal), ")"));
  std::string shown(4096, '\0');
  EXPECT_GT(read(terminal, shown.data(), shown.size()), 0);
  EXPECT_THAT(shown, HasSubstr("verifying"));
  close(terminal);
}

}  // namespace
}  // namespace grapnel::testing
