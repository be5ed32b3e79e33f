#include "costs/devices/core_speed.h"

#include <algorithm>
#include <fstream>
#include <set>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"

namespace grapnel {
namespace {

// Linux writes a set of processors as in "0-3,8".
bool ListHas(const std::string& list, int processor) {
  const std::vector<std::string_view> ranges = absl::StrSplit(list, ',');
  return std::ranges::any_of(ranges, [&](std::string_view range) {
    const std::vector<std::string_view> ends = absl::StrSplit(range, '-');
    int first = 0, last = 0;
    return absl::SimpleAtoi(ends.front(), &first) && absl::SimpleAtoi(ends.back(), &last) &&
           first <= processor && processor <= last;
  });
}

std::string FirstWordOf(const std::string& path) {
  std::string word;
  std::ifstream(path) >> word;
  return word;
}

// Of Skylake's and Cascade Lake's Xeons, the cheaper lines lack the second 512-bit unit.
bool IsXeonWithOneUnit(const std::string& name) {
  const auto has = [&](std::string_view part) { return absl::StrContains(name, part); };
  return has("Bronze") || has("Silver") || has(" D-2") ||
         (has("Gold 5") && !has("5122") && !has("5222"));
}

}  // namespace

int VectorPipes(const Processor& cpu, int lanes) {
  constexpr int kIntel = 6, kZen1And2 = 0x17, kHygon = 0x18, kZen3And4 = 0x19;
  constexpr int kFirstZen2 = 0x30, kSkylakeXeon = 0x55;
  // Cannon Lake, Ice Lake, Tiger Lake and Rocket Lake, for laptops and desktops.
  constexpr int kIntelClients[] = {0x66, 0x7D, 0x7E, 0x8C, 0x8D, 0xA7};
  // Zen 1 runs each 256-bit instruction as two halves, and Zen 4 each 512-bit one.
  if (lanes == 8)
    return (cpu.family == kZen1And2 && cpu.model < kFirstZen2) || cpu.family == kHygon ? 1 : 2;
  if (lanes != 16) return 2;
  if (cpu.family != kIntel) return cpu.family == kZen3And4 ? 1 : 2;
  const bool has_one = std::ranges::count(kIntelClients, cpu.model) > 0 ||
                       (cpu.model == kSkylakeXeon && IsXeonWithOneUnit(cpu.name));
  return has_one ? 1 : 2;
}

int FullSpeedThreads(const std::vector<int>& processors, const std::string& root) {
  const std::string efficient = FirstWordOf(root + "/sys/devices/cpu_atom/cpus");
  std::set<std::string> cores;
  for (const int processor : processors) {
    if (ListHas(efficient, processor)) continue;
    const std::string siblings = FirstWordOf(absl::StrCat(
        root, "/sys/devices/system/cpu/cpu", processor, "/topology/thread_siblings_list"));
    cores.insert(siblings.empty() ? absl::StrCat(processor) : siblings);
  }
  return static_cast<int>(cores.size());
}

}  // namespace grapnel
