// What a program that links Grapnel may do around it.
#include <sys/wait.h>
#include <unistd.h>

#include <cfenv>
#include <thread>

#include "absl/base/config.h"
#include "tests/library/support.h"

namespace grapnel::testing {
namespace {

std::vector<float> OnOneImage(const Session& session) {
  return Outputs(session, "image", {1, 56, 56, 4}, Ramp(int64_t{56} * 56 * 4));
}

// Whether a forked child gets the expected results, in good time.
bool ChildGets(const std::vector<float>& expected, const Session& session) {
  const pid_t child = fork();
  if (child == 0) {
    alarm(20);
    _exit(OnOneImage(session) == expected ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  return status == 0;
}

TEST(Process, AForkedChildRunsItsParentsSession) {
  const Session session = Must(Session::Create(Example(), {.threads = 2}));
  const std::vector<float> expected = OnOneImage(session);
  EXPECT_TRUE(ChildGets(expected, session));
  EXPECT_EQ(OnOneImage(session), expected);
}

// The sanitizers' own allocator may be locked at a fork, which nothing here can prevent.
#ifndef ABSL_HAVE_ADDRESS_SANITIZER
TEST(Process, AForkWaitsForARunOnAnotherThread) {
  const Session session = Must(Session::Create(Example(), {.threads = 2}));
  const std::vector<float> expected = OnOneImage(session);
  const std::jthread busy([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) OnOneImage(session);
  });
  for (int i = 0; i < 5; ++i) ASSERT_TRUE(ChildGets(expected, session));
}
#endif

TEST(Process, KeepsItsFloatingPointFlagsAndRounding) {
  const Session session = Must(Session::Create(Example()));
  const std::vector<float> expected = OnOneImage(session);
  for (const int flags : {0, FE_INVALID | FE_OVERFLOW}) {
    std::feclearexcept(FE_ALL_EXCEPT);
    std::feraiseexcept(flags);
    std::fesetround(FE_UPWARD);
    const std::vector<float> results = OnOneImage(session);
    EXPECT_EQ(std::fetestexcept(FE_ALL_EXCEPT), flags);
    EXPECT_EQ(std::fegetround(), FE_UPWARD);
    std::fesetround(FE_TONEAREST);
    EXPECT_EQ(results, expected);
  }
}

}  // namespace
}  // namespace grapnel::testing
