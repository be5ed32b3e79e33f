#include "costs/devices/hardware.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <fstream>
#include <numeric>
#include <optional>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "base/control_groups.h"
#include "base/memory.h"
#include "costs/devices/core_speed.h"
#include "plan/byte_products.h"

// Null in a program that has no OpenMP.
extern "C" __attribute__((weak)) int omp_get_num_procs();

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

int CpuNumber(std::string_view key) {
  int number = 0;
  return absl::SimpleAtoi(CpuInfo(key), &number) ? number : 0;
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
  // A virtual machine's model name may be only its maker's.
  Cpu cpu{.model = absl::StrCat(CpuInfo("model name"), ", family ", CpuInfo("cpu family"),
                                ", model ", CpuInfo("model\t")),
          .vectors = "128-bit vectors",
          .gigahertz = HostGigahertz(),
          .second_cache_bytes = cache(_SC_LEVEL2_CACHE_SIZE, kMiB),
          .last_cache_bytes = cache(_SC_LEVEL3_CACHE_SIZE, 32 * kMiB),
          .memory_bytes = AvailableMemory()};
#if defined(__x86_64__)
  cpu.multiplies_bytes = MultipliesBytes(__builtin_cpu_supports("avx512f") ? 16 : 8);
  cpu.has_tiles = MultipliesByteTiles();
  cpu.has_bf16 = __builtin_cpu_supports("avx512bf16") && __builtin_cpu_supports("avx512vbmi2");
  if (__builtin_cpu_supports("avx512f")) {
    cpu.vectors = "AVX-512", cpu.lanes = 16;
  } else if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    cpu.vectors = "AVX2", cpu.lanes = 8;
  } else {
    cpu.vectors = "SSE2", cpu.fuses = false;
  }
#endif
  cpu.pipes = VectorPipes({CpuInfo("model name"), CpuNumber("cpu family"), CpuNumber("model\t")},
                          cpu.lanes);
  return cpu;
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

int AllowedCores() {
  // With OMP_PROC_BIND or OMP_PLACES, OpenMP pins the first thread to one core as it loads. Only it
  // still knows how many there were.
  if (omp_get_num_procs != nullptr) return omp_get_num_procs();
  return static_cast<int>(ProcessorsOfThisThread().size());
}

// Threads get equal shares of each op, so the slowest sets the pace for all.
bool SomeThreadIsSlow(int threads) {
  static const int allowed = AllowedCores(), full_speed = [] {
    std::vector<int> processors = ProcessorsOfThisThread();
    if (processors.size() != allowed) {  // OpenMP has pinned this thread.
      processors.resize(allowed);
      std::iota(processors.begin(), processors.end(), 0);
    }
    return FullSpeedThreads(processors);
  }();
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
  // Idle threads spin, so more of them than the quota would use it up while doing nothing.
  static const double quota = ReadControlGroupLimits().cores.value_or(INFINITY);
  const int cores = static_cast<int>(std::clamp<double>(std::ceil(quota), 1, AllowedCores()));
  const int threads = CountInEnvironment("OMP_NUM_THREADS").value_or(cores);
  return std::min(threads, CountInEnvironment("OMP_THREAD_LIMIT").value_or(threads));
}

Cpu HostCpu(int threads) {
  // Read once, so that pricing and execution choose alike while the clock varies.
  static const auto* const host = new Cpu(ReadHost());
  Cpu cpu = *host;
  cpu.threads = threads;
  if (SomeThreadIsSlow(threads)) cpu.gigahertz /= 2;
  return cpu;
}

}  // namespace grapnel
