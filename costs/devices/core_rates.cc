// Each rate is the best of many brief trials, since other work on the machine only ever slows a
// trial down. The loops are not the kernels' own, because libgrapnel_cost has no kernels.

#include "costs/devices/core_rates.h"

#include <algorithm>
#include <barrier>
#include <chrono>
#include <cmath>
#include <cstring>
#include <span>
#include <thread>
#include <vector>

#include "base/memory.h"

namespace grapnel {
namespace {

// Enough independent sums to hide the latency of two pipes, and few enough for 16 registers.
constexpr int kChains = 12;

template <typename Vector>
struct RateLoops {
  [[gnu::always_inline]] static float Total(const Vector (&sums)[kChains]) {
    Vector total{};
#pragma GCC unroll 12
    for (const Vector& sum : sums) total += sum;
    return total[0];
  }
  [[gnu::always_inline]] static float MultiplyAdd(float factor, int steps) {
    Vector sums[kChains];
#pragma GCC unroll 12
    for (int i = 0; i < kChains; ++i) sums[i] = Vector{} + factor * static_cast<float>(i);
    for (int step = 0; step < steps; ++step) {
#pragma GCC unroll 12
      for (Vector& sum : sums) sum = sum * factor + factor;
    }
    return Total(sums);
  }
  [[gnu::always_inline]] static float Read(std::span<const std::byte> bytes) {
    Vector sums[kChains] = {};
    for (size_t at = 0; at + sizeof(sums) <= bytes.size(); at += sizeof(sums)) {
#pragma GCC unroll 12
      for (int i = 0; i < kChains; ++i) {
        Vector loaded;
        std::memcpy(&loaded, &bytes[at + i * sizeof(Vector)], sizeof(Vector));
        sums[i] += loaded;
      }
    }
    return Total(sums);
  }
};

// With bytes it reads them, and otherwise it takes so many steps.
using RateLoop = float (*)(std::span<const std::byte> bytes, float factor, int steps);
#define GRAPNEL_RATE_LOOP(name, lanes, ...)                                           \
  __VA_ARGS__ float name(std::span<const std::byte> bytes, float factor, int steps) { \
    using Vector = float __attribute__((vector_size(4 * (lanes))));                   \
    return bytes.empty() ? RateLoops<Vector>::MultiplyAdd(factor, steps)              \
                         : RateLoops<Vector>::Read(bytes);                            \
  }
GRAPNEL_RATE_LOOP(BaselineLoop, 4, [[gnu::noinline]])
#ifdef __x86_64__
GRAPNEL_RATE_LOOP(Avx2Loop, 8, [[gnu::target("avx2,fma")]])
GRAPNEL_RATE_LOOP(Avx512Loop, 16, [[gnu::target("avx512f,fma")]])
#endif
#undef GRAPNEL_RATE_LOOP

RateLoop LoopFor([[maybe_unused]] int lanes) {
#ifdef __x86_64__
  if (lanes >= 8) return lanes == 16 ? Avx512Loop : Avx2Loop;
#endif
  return BaselineLoop;
}

// In nanoseconds, over trials that take about `milliseconds` in all.
double BestTrial(double milliseconds, const auto& trial) {
  using Clock = std::chrono::steady_clock;
  const auto deadline = Clock::now() + std::chrono::duration<double, std::milli>(milliseconds);
  double best = INFINITY;
  for (auto start = Clock::now(); start < deadline || std::isinf(best);) {
    [[maybe_unused]] const volatile float result = trial();
    const auto end = Clock::now();
    best = std::min(best, std::chrono::duration<double, std::nano>(end - start).count());
    start = end;
  }
  return std::max(best, 1.0);
}

// The GB/s at which so many threads read the buffer, each a share of its own.
double SharedRate(RateLoop loop, std::span<const std::byte> buffer, int threads) {
  std::barrier meeting(threads);
  bool is_over = false;
  const size_t share = buffer.size() / threads / kAlignment * kAlignment;
  std::vector<std::jthread> others;
  for (int i = 1; i < threads; ++i) {
    others.emplace_back([&, i] {
      for (meeting.arrive_and_wait(); !is_over; meeting.arrive_and_wait()) {
        [[maybe_unused]] const volatile float result = loop(buffer.subspan(i * share, share), 0, 0);
        meeting.arrive_and_wait();
      }
    });
  }
  const double nanoseconds = BestTrial(80, [&] {
    meeting.arrive_and_wait();
    const float result = loop(buffer.first(share), 0, 0);
    meeting.arrive_and_wait();
    return result;
  });
  is_over = true;
  meeting.arrive_and_wait();
  return static_cast<double>(share) * threads / nanoseconds;
}

}  // namespace

CoreRates TypicalRates(const Cpu& cpu) {
  constexpr double kBytesACycle = 32;
  return {.gflops = cpu.gigahertz * cpu.lanes * cpu.pipes * (cpu.fuses ? 2 : 1),
          .second_cache = kBytesACycle * cpu.gigahertz,
          .last_cache = kBytesACycle / 2 * cpu.gigahertz,
          .memory = 18,
          .shared_memory = 200};
}

CoreRates MeasureCoreRates() {
  const Cpu cpu = HostCpu(1);
  const RateLoop loop = LoopFor(cpu.lanes);
  constexpr int kSteps = 20'000;
  const volatile float factor = 0.5F;
  const double gflops =
      2.0 * kChains * kSteps * cpu.lanes / BestTrial(60, [&] { return loop({}, factor, kSteps); });
  CoreRates rates = TypicalRates(cpu);
  rates.gflops = gflops;

  const int64_t bytes = std::min<int64_t>(256 << 20, cpu.memory_bytes / 8);
  const absl::StatusOr<std::shared_ptr<std::byte>> memory = AllocateBytes(bytes);
  if (!memory.ok()) return rates;
  // Pages that were never written would all be the one page of zeros.
  std::memset(memory->get(), 0, bytes);
  const std::span<const std::byte> buffer(memory->get(), bytes);
  const auto rate = [&](int64_t size, double milliseconds) {
    const auto part = buffer.first(std::min(size, bytes));
    return static_cast<double>(part.size()) /
           BestTrial(milliseconds, [&] { return loop(part, 0, 0); });
  };
  rates.second_cache = rate(cpu.second_cache_bytes / 2, 15);
  rates.last_cache = rate(4 * cpu.second_cache_bytes, 25);
  rates.memory = rate(bytes, 60);
  // A few dozen cores use up any memory's bandwidth.
  const int threads = std::min(AvailableThreads(), 32);
  rates.shared_memory =
      threads > 1 ? std::max(SharedRate(loop, buffer, threads), rates.memory) : rates.memory;
  return rates;
}

}  // namespace grapnel
