#include <sys/resource.h>

#include <csignal>
#include <filesystem>

#include "base/file.h"
#include "tests/cli/command.h"

namespace grapnel::testing {
namespace {

// Passing the limit on a file's size raises a signal, always in the middle of a write.
void WritePastTheLimit(const std::string& path, bool as_folder) {
  const rlimit no_core{0, 0}, size{1000, 1000};
  setrlimit(RLIMIT_CORE, &no_core);
  setrlimit(RLIMIT_FSIZE, &size);
  std::signal(SIGXFSZ, SIG_DFL);
  const absl::Cord bytes(std::string(5000, 'x'));
  (as_folder ? WriteFolder(path, {{"inside", bytes}}, {}) : WriteFiles({{path, bytes}}))
      .IgnoreError();
}

TEST(Interrupts, EndTheProcessAndLeaveNoTemporaryFile) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const std::string folder = Scratch("interrupted");
  std::filesystem::create_directories(folder);
  for (const bool as_folder : {false, true}) {
    EXPECT_EXIT(WritePastTheLimit(folder + "/model", as_folder), ::testing::KilledBySignal(SIGXFSZ),
                "");
    EXPECT_TRUE(std::filesystem::is_empty(folder));
  }
}

TEST(Interrupts, KeepTheirHandlersAfterAWrite) {
  const auto own = +[](int) {};
  const auto earlier_term = std::signal(SIGTERM, SIG_DFL), earlier_int = std::signal(SIGINT, own);
  EXPECT_EQ(WriteFiles({{Scratch("whole"), absl::Cord("x")}}), absl::OkStatus());
  EXPECT_EQ(std::signal(SIGTERM, earlier_term), SIG_DFL);
  EXPECT_EQ(std::signal(SIGINT, earlier_int), own);
}

}  // namespace
}  // namespace grapnel::testing
