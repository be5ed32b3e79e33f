#include "costs/cpu/terms.h"

#include <algorithm>

#include "graph/types/nibbles.h"

namespace grapnel {
namespace {

// A larger last cache is divided between groups of cores, or shared with other tenants.
constexpr double kLargestCacheShare = 32 << 20;

// In GB/s, for all threads together.
std::array<double, kCacheLevels> Bandwidths(const Device& device, const Cpu& cpu) {
  const double typical = device.gigabytes_per_second;
  if (!cpu.rates) return {4 * typical, 2.5 * typical, 1.6 * typical, 0.7 * typical};
  const CoreRates& rates = *cpu.rates;
  const double last = rates.last_cache * device.threads,
               memory = std::min(rates.memory * device.threads, rates.shared_memory);
  return {rates.second_cache * device.threads, last, std::sqrt(last * memory), memory};
}

}  // namespace

CpuTerms::CpuTerms(const CpuTask& task, const Cpu& cpu)
    : CpuTask(task), bytes_per_us_(Bandwidths(device, cpu)) {
  if (cpu.rates) slowdown_ = device.fma_gflops / device.threads / cpu.rates->gflops;
  for (double& rate : bytes_per_us_) rate *= 1e3;
  const double second = Real(cpu.second_cache_bytes) * device.threads,
               last = std::min(Real(cpu.last_cache_bytes), kLargestCacheShare);
  reach_ = {second / 2, std::max(last / 8, second), std::max(0.75 * last, 2 * second), 16 * last};
}

void CpuTerms::AddRevisits(double bytes, double distance) {
  ByLevel levels{};
  Locate(bytes, distance + 1, levels);
  AddTraffic(levels, kRevisits);
}

void CpuTerms::AddForks(double count) {
  if (busy_threads > 1) demand.Add(Demand::kSerial, kFork, count * device.launch_us);
}

void CpuTerms::ShareAmongThreads(double elements) {
  constexpr double kElementsPerTask = 8192;
  busy_threads = std::clamp(std::floor(elements / kElementsPerTask), 1.0, 1.0 * device.threads);
}

// Epilogues are left out, so that the trees correct a fused op and its core alike.
void CpuTerms::Describe(const Geometry& geometry) {
  const double pixels = Real(geometry.batch * geometry.output_pixels()),
               inputs = Real(geometry.in_channels), outputs = Real(geometry.out_channels),
               taps = Real(geometry.taps());
  Describe(inputs, outputs, taps, pixels);
  demand.EndScope();
  const Geometry::Axis& width = geometry.axes[2];
  Describe(geometry.batch, width.output, width.size, width.stride, width.before, inputs * taps,
           AlignmentOf(geometry.in_channels), AlignmentOf(geometry.out_channels),
           inputs * outputs * taps, pixels * outputs,
           Real(geometry.batch * geometry.input_pixels()) * inputs);
  demand.likeness = Likeness::Of(pixels, {inputs / Real(geometry.groups), outputs, taps},
                                 width.stride + 4 * width.dilation);
}

// Adds the bytes to each level's total.
void CpuTerms::Locate(double bytes, double distance, ByLevel& levels) const {
  int level = 0;
  while (level + 2 < kCacheLevels && distance > reach_[level + 1]) ++level;
  // The last cache does not drop the oldest lines first, so it keeps a part of any longer cycle.
  const double further = level + 2 == kCacheLevels
                             ? 1 - reach_[level] / distance
                             : std::max(std::log(distance / reach_[level]) /
                                            std::log(reach_[level + 1] / reach_[level]),
                                        0.0);
  levels[level] += bytes * (1 - further);
  levels[level + 1] += bytes * further;
}

double CpuTerms::AddTraffic(const ByLevel& levels, CpuCoefficient first) {
  double total = 0;
  for (int level = 0; level < kCacheLevels; ++level) {
    const double us = levels[level] / bytes_per_us_[level] * device.threads / busy_threads;
    demand.Add(Demand::kMemory, first + level, us);
    total += us;
  }
  return total;
}

void CpuTerms::AddOperands() {
  ByLevel reads{}, writes{}, weights{};
  double written = 0, operands = 0, nearest = INFINITY, weight_distance = 0;
  for (const Type& type : query.out) written += Real(type.bytes());
  for (const Facts& facts : query.in) operands += Real(StoredBytes(facts.type));
  // Some ops touch only a part of a tensor.
  if (written > bytes) written = bytes / 2;
  const double share = operands > 0 ? std::max(bytes - written, 0.0) / operands : 0;
  const double footprint =
      bytes + (weight_growth - 1) * (query.in.size() > 1 ? Real(query.in[1].type.bytes()) : 0);
  for (size_t i = 0; i < query.in.size(); ++i) {
    const double read = Real(StoredBytes(query.in[i].type)) * share;
    const double distance =
        1 + (query.reuse_distances.empty() ? footprint : std::max(query.reuse_distances[i], bytes));
    if (query.in[i].constant) {
      Locate(read * weight_growth, distance, weights);
      weight_distance = distance;
    } else {
      Locate(read, distance, reads);
      nearest = std::min(nearest, distance);
    }
  }
  // A result mostly takes the place of a value that died shortly before.
  const bool is_placed = query.reuse_distances.size() > query.in.size();
  Locate(written, 1 + (is_placed ? query.reuse_distances.back() : std::min(nearest, 2 * footprint)),
         writes);
  // Some of the traffic is not hidden behind the arithmetic. A fit finds how much.
  demand.Add(Demand::kSerial, kWaitForReads, AddTraffic(reads, kReads) / 8);
  demand.Add(Demand::kSerial, kWaitForWrites, AddTraffic(writes, kWrites) / 8);
  demand.Add(Demand::kSerial, kWaitForWeights, AddTraffic(weights, kWeights) / 8);
  // A kernel's code and page tables are as cold as its weights.
  ByLevel start{};
  Locate(device.launch_us * launches, weight_distance + 1, start);
  demand.Add(Demand::kSerial, kColdStart, start[1] + 3 * start[2] + 6 * start[3]);
  Describe(std::min(weight_distance, reach_.back()), std::min(nearest, reach_.back()));
}

Demand CpuTerms::Finish() && {
  demand.Add(Demand::kSerial, kLaunch, device.launch_us * launches);
  AddForks(1);
  AddOperands();
  // Few samples are far larger than the last cache, so a fit could promise more than memory gives.
  demand.least_us =
      (bytes * std::min(weight_growth, 1.0) - 2 * reach_[kCacheLevels - 2]) / bytes_per_us_.back();
  demand.features.insert(demand.features.end(), more_.begin(), more_.end());
  return std::move(demand);
}

}  // namespace grapnel
