#ifndef GRAPNEL_TESTS_CLI_TEXT_MODELS_H_
#define GRAPNEL_TESTS_CLI_TEXT_MODELS_H_

#include <string>

#include "tests/cli/command.h"

namespace grapnel::testing {

// In Grapnel's own format, which keeps any op and any outputs.
inline std::string SavedAs(std::string_view name, std::string_view text) {
  EXPECT_EQ(WriteModel(Parse(text), ModelFormat::kNative, Scratch(name)).status(),
            absl::OkStatus());
  return Scratch(name);
}

// Without a cache nothing is measured, so all calls price the host alike, in any build.
Outcome OnThisHost(const auto&... words) {
  return Command("env -u HOME -u XDG_CACHE_HOME cli/grapnel", words...);
}

}  // namespace grapnel::testing

#endif  // GRAPNEL_TESTS_CLI_TEXT_MODELS_H_
