// A host's pool may run a kernel's tasks on any threads and in any order. Under TSan these are the
// tests of the real kernels' threads, since it cannot see how oneTBB orders its own.
#include <algorithm>
#include <array>
#include <cfenv>
#include <thread>

#include "kernels/cpu/threads/team.h"
#include "tests/support/harness.h"

namespace grapnel::testing {
namespace {

// Each is large enough to be shared among threads.
constexpr std::string_view kSharedWork[] = {
    "x = f32[2,24,24,32]; relu(bias_add(conv(x, #f32[3,3,32,48]), #f32[48]))",
    "x = f32[2,24,24,32]; pool{size=3,3}(conv{strides=2,2}(x, #f32[3,3,8,32]))",
    "x = f32[96,200]; softmax(matmul(x, #f32[200,300]))",
    "x = f32[6,40,50]; y = f32[6,50,60]; matmul(x, y)",
    "x = f32[600,1000]; y = f32[1000]; tanh(mul(x, y))",
    "x = f32[600,1000]; y = f32[600,1000]; bias_grad(add(x, y))",
};

void Backwards(int count, absl::FunctionRef<void(int)> task) {
  for (int index = count - 1; index >= 0; --index) task(index);
}

void OnNewThreadsThatRoundUp(int count, absl::FunctionRef<void(int)> task) {
  std::vector<std::jthread> threads;
  threads.reserve(count);
  for (int index = 0; index < count; ++index) {
    threads.emplace_back([=] {
      std::fesetround(FE_UPWARD);
      task(index);
      EXPECT_EQ(std::fegetround(), FE_UPWARD);
    });
  }
}

TEST(LentPool, GivesTheSameBitsInAnyOrderAndOnAnyThreads) {
  for (const std::string_view text : kSharedWork) {
    const Graph graph = Parse(text);
    const TensorMap feeds = RandomFeeds(graph);
    int most_tasks = 0;
    const auto counted = [&](int count, absl::FunctionRef<void(int)> task) {
      most_tasks = std::max(most_tasks, count);
      Backwards(count, task);
    };
    const TensorMap in_turn = TryRun(graph, feeds, {.threads = 3, .pool = counted}).value(),
                    at_once = TryRun(graph, feeds, {.threads = 3, .pool = OnNewThreadsThatRoundUp})
                                  .value();
    EXPECT_GE(most_tasks, 2) << text;
    EXPECT_LE(most_tasks, 3) << text;
    for (const auto& [name, tensor] : in_turn)
      EXPECT_TRUE(tensor.bytes().view == at_once.at(name).bytes().view) << text;
  }
}

// Its helpers are plain threads here, which TSan can follow. They come late, and leave and come
// back.
TEST(Team, RunsEachTaskOnceWhoeverHelps) {
  constexpr int kSeats = 4;
  cpu::Team team(kSeats);
  std::vector<std::jthread> helpers;
  const auto call = [&](int seat) {
    if (seat != 2) helpers.emplace_back([&team, seat] { team.Help(seat); });
  };
  std::array<int, kSeats> runs{}, expected{};
  for (int fork = 0; fork < 3000; ++fork) {
    const int count = 1 + fork % kSeats;
    const auto task = [&](int index) {
      if (fork % 500 == 3) std::this_thread::sleep_for(std::chrono::milliseconds(index * 2));
      ++runs[index];
    };
    team.Run(count, task, call);
    for (int index = 0; index < count; ++index) ++expected[index];
    ASSERT_EQ(runs, expected) << fork;
  }
  const auto exhaust = [](int index) {
    if (index == 1) throw std::bad_alloc();
  };
  EXPECT_THROW(team.Run(kSeats, exhaust, call), std::bad_alloc);
}

TEST(OwnThreads, GiveTheBitsThatALentPoolGives) {
  for (const std::string_view text : kSharedWork) {
    const Graph graph = Parse(text);
    const TensorMap feeds = RandomFeeds(graph);
    const TensorMap lent = TryRun(graph, feeds, {.threads = 2, .pool = Backwards}).value(),
                    own = TryRun(graph, feeds, {.threads = 2}).value();
    for (const auto& [name, tensor] : lent)
      EXPECT_TRUE(tensor.bytes().view == own.at(name).bytes().view) << text;
  }
}

}  // namespace
}  // namespace grapnel::testing
