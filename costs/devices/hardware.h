#ifndef GRAPNEL_COSTS_DEVICES_HARDWARE_H_
#define GRAPNEL_COSTS_DEVICES_HARDWARE_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

// What data sheets and the operating system say about a processor.

namespace grapnel {

// What one core was measured to do. A data sheet says nothing of the bandwidths, and the clock that
// a virtual machine reports may be far from its real one.
struct CoreRates {
  double gflops = 0;                                    // In multiply-adds, each counted as two.
  double second_cache = 0, last_cache = 0, memory = 0;  // The GB/s that it reads from each.
  double shared_memory = 0;                             // The same for all cores together.
};

struct Cpu {
  std::string model;
  std::string vectors;  // As in "AVX2".
  int threads = 1;
  double gigahertz = 1;  // Halved where threads share a core, or some run on efficiency cores.
  int lanes = 4, pipes = 1;
  bool fuses = true;  // Multiplies and adds in one instruction.
  bool has_bf16 = false;
  int64_t second_cache_bytes = 0;  // Of each core.
  int64_t last_cache_bytes = 0;
  int64_t memory_bytes = 0;
  bool multiplies_bytes = false;  // It has VNNI.
  bool has_tiles = false;         // It has AMX.
  std::optional<CoreRates> rates;
};

// OMP_NUM_THREADS, or else the cores that this process may use, within its container's quota.
int AvailableThreads();
// `rates` are those of a core that runs alone.
Cpu HostCpu(int threads, std::optional<CoreRates> rates = {});
bool IsThisHost(const Cpu& cpu);

// What joins a card to others. Rates are for one card, in each direction. The defaults are those of
// a PCIe server on 100 Gb/s Ethernet.
struct Links {
  int64_t cards_in_node = 8;  // Or in one NVLink domain, where that is a whole rack.
  double gigabytes_per_second = 16;
  double latency_us = 1.5;  // Of one step of a ring.
  double network_gigabytes_per_second = 1.5;
  double network_latency_us = 10;
  bool switched = false;  // Each pair of a node's cards has the whole rate, as through NVSwitch.

  bool operator==(const Links&) const = default;
};

// docs/calibration.md says where each number comes from. A rate of zero means that the card lacks
// that arithmetic.
struct Card {
  std::string model;
  int multiprocessors = 1;
  double fp32_gflops = 0, tf32_gflops = 0, fp16_gflops = 0, bf16_gflops = 0, int8_gflops = 0;
  double gigabytes_per_second = 0;
  int64_t cache_bytes = 0, memory_bytes = 0;
  // Profiles of version 1 have none of these.
  double fp8_gflops = 0;
  double compute_capability = 0;
  double watts = 0;
  bool inline_ecc = false;  // Its checksums share the memory's bandwidth, as on GDDR.
  // Nor has version 2 these.
  double fp4_gflops = 0;
  Links links;
};

}  // namespace grapnel

#endif  // GRAPNEL_COSTS_DEVICES_HARDWARE_H_
