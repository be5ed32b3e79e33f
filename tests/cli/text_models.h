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

// With one cache for all calls, so that they price the host alike.
Outcome OnThisHost(const auto&... words) {
  return Command(absl::StrCat("XDG_CACHE_HOME=", Scratch("host"), " cli/grapnel"), words...);
}

}  // namespace grapnel::testing

#endif  // GRAPNEL_TESTS_CLI_TEXT_MODELS_H_
