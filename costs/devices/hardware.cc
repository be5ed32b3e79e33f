#include "costs/devices/hardware.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <fstream>
#include <optional>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "base/control_groups.h"
#include "base/memory.h"
#include "costs/devices/core_speed.h"
#include "plan/processor.h"

namespace grapnel {
namespace {

constexpr int64_t kMiB = 1 << 20;

std::string CpuInfo(std::string_view key) {
  std::ifstream cpuinfo("/proc/cpuinfo");
  for (std::string line; std::getline(cpuinfo, line);) {
    if (line.starts_with(key))
      return std::string(absl::StripAsciiWhitespace(line.substr(line.find(':') + 1)));
  }
  return "";
}

double HostGigahertz() {
  constexpr double kFallbackGigahertz = 2.5;
  double rate = 0;
  if (std::ifstream("/sys/devices/system/cpu/cpu0/cpufreq/cpuinfo_max_freq") >> rate && rate > 0)
    return rate / 1e6;
  // Virtual machines lack cpufreq.
  return absl::SimpleAtod(CpuInfo("cpu MHz"), &rate) && rate > 0 ? rate / 1e3 : kFallbackGigahertz;
}

Cpu ReadHost() {
  const auto cache = [](int name, int64_t typical) {
    return sysconf(name) > 0 ? sysconf(name) : typical;
  };
  const Processor& processor = ThisProcessor();
  const int lanes = processor.lanes;
  // A virtual machine's model name may be only its maker's.
  return {.model = absl::StrCat(processor.name, ", family ", processor.family, ", model ",
                                processor.model),
          .vectors = lanes == 16 ? "AVX-512" : (lanes == 8 ? "AVX2" : "SSE2"),
          .gigahertz = HostGigahertz(),
          .lanes = lanes,
          .pipes = VectorPipes(processor, lanes),
          .fuses = lanes > 4,
          .has_bf16 = processor.has_bf16,
          .second_cache_bytes = cache(_SC_LEVEL2_CACHE_SIZE, kMiB),
          .last_cache_bytes = cache(_SC_LEVEL3_CACHE_SIZE, 32 * kMiB),
          .memory_bytes = AvailableMemory(),
          .multiplies_bytes = processor.MultipliesBytes(lanes),
          .has_tiles = processor.has_byte_tiles};
}

std::vector<int> ProcessorsOfThisThread() {
  std::vector<cpu_set_t> allowed(16);  // One holds 1024 processors.
  const size_t bytes = allowed.size() * sizeof(cpu_set_t);
  if (sched_getaffinity(0, bytes, allowed.data()) != 0) return {0};
  std::vector<int> processors;
  for (int processor = 0; processor < 8 * bytes; ++processor) {
    if (CPU_ISSET_S(processor, bytes, allowed.data())) processors.push_back(processor);
  }
  return processors;
}

// Most kernels give each thread an equal share, so the slowest sets the pace for all.
bool SomeThreadIsSlow(int threads) {
  static const int allowed = std::ssize(ProcessorsOfThisThread()),
                   full_speed = FullSpeedThreads(ProcessorsOfThisThread());
  return std::min(threads, allowed) > full_speed;
}

// OMP_NUM_THREADS may list a count for each level of nesting.
std::optional<int> CountInEnvironment(const char* variable) {
  const char* text = std::getenv(variable);
  int count = 0;
  const bool is_set =
      text != nullptr && absl::SimpleAtoi(*absl::StrSplit(text, ',').begin(), &count) && count > 0;
  return is_set ? std::optional(count) : std::nullopt;
}

}  // namespace

int AvailableThreads() {
  // More threads than the quota would use it up early in each period, and then all be stopped.
  static const double quota = ReadControlGroupLimits().cores.value_or(INFINITY);
  const int cores =
      static_cast<int>(std::clamp<double>(std::ceil(quota), 1, ProcessorsOfThisThread().size()));
  const int threads = CountInEnvironment("OMP_NUM_THREADS").value_or(cores);
  return std::min(threads, CountInEnvironment("OMP_THREAD_LIMIT").value_or(threads));
}

bool IsThisHost(const Cpu& cpu) {
  const Cpu host = HostCpu(1);
  return cpu.model == host.model && cpu.vectors == host.vectors;
}

Cpu HostCpu(int threads, std::optional<CoreRates> rates) {
  // Read once, so that pricing and execution choose alike while the clock varies.
  static const auto* const host = new Cpu(ReadHost());
  Cpu cpu = *host;
  cpu.threads = threads;
  cpu.rates = rates;
  if (SomeThreadIsSlow(threads)) {
    cpu.gigahertz /= 2;
    if (rates) cpu.rates->gflops /= 2;
  }
  return cpu;
}

}  // namespace grapnel
