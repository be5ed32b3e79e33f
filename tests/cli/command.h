#ifndef GRAPNEL_TESTS_CLI_COMMAND_H_
#define GRAPNEL_TESTS_CLI_COMMAND_H_

#include <sys/wait.h>

#include <fstream>
#include <sstream>
#include <string>
#include <vector>

#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "formats/files.h"
#include "nlohmann/json.hpp"
#include "tests/support/harness.h"

namespace grapnel::testing {

inline const char* const kExample = "examples/residual_block.pbtxt";

inline std::string Scratch(std::string_view name) {
  return absl::StrCat(::testing::TempDir(), "/", name);
}

inline std::string Contents(const std::string& path) {
  return (std::ostringstream() << std::ifstream(path).rdbuf()).str();
}

struct Outcome {
  int status;
  std::string out, err;
  nlohmann::json json() const { return nlohmann::json::parse(out); }
};

template <typename... Words>
Outcome Command(std::string_view program, const Words&... words) {
  const std::string command = absl::StrCat(program, absl::StrCat(" ", words)..., " >",
                                           Scratch("out"), " 2>", Scratch("err"));
  // NOLINTNEXTLINE(bugprone-command-processor): tests write commands as users do.
  const int status = std::system(command.c_str());
  return {WEXITSTATUS(status), Contents(Scratch("out")), Contents(Scratch("err"))};
}

Outcome Grapnel(const auto&... words) { return Command("cli/grapnel", words...); }

// The replies of `grapnel query`.
inline std::vector<nlohmann::json> Ask(const std::vector<std::string>& lines) {
  std::ofstream(Scratch("queries")) << absl::StrJoin(lines, "\n");
  const Outcome outcome = Grapnel("query <", Scratch("queries"));
  EXPECT_EQ(outcome.status, 0);
  std::vector<nlohmann::json> replies;
  for (std::string_view line : absl::StrSplit(outcome.out, '\n', absl::SkipEmpty()))
    replies.push_back(nlohmann::json::parse(line));
  return replies;
}

inline std::string Saved(std::string_view text) {
  EXPECT_EQ(WriteModel(Parse(text), ModelFormat::kStandard, Scratch("model.pb")).status(),
            absl::OkStatus());
  return Scratch("model.pb");
}

}  // namespace grapnel::testing

#endif  // GRAPNEL_TESTS_CLI_COMMAND_H_
