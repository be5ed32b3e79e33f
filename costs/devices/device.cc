#include "costs/devices/device.h"

#include <algorithm>
#include <array>

#include "absl/strings/str_format.h"
#include "costs/devices/cards.h"
#include "costs/profiles/profile.h"

namespace grapnel {

Device DeviceOf(const Cpu& cpu, bool uses_winograd) {
  // No instruction reports these. They are typical of server cores on data that is partly in cache.
  constexpr double kGigabytesPerSecondPerCore = 20, kMaxGigabytesPerSecond = 200;
  const double vector_gflops = cpu.threads * cpu.gigahertz * cpu.lanes * cpu.pipes;
  return {.description =
              absl::StrFormat("cpu, %d x %.2f GHz, %s", cpu.threads, cpu.gigahertz, cpu.vectors),
          .fma_gflops = vector_gflops * (cpu.fuses ? 2 : 1),
          .vector_gflops = vector_gflops,
          .gigabytes_per_second =
              std::min(cpu.threads * kGigabytesPerSecondPerCore, kMaxGigabytesPerSecond),
          .launch_us = 1,
          .threads = cpu.threads,
          .uses_winograd = uses_winograd,
          .lanes = cpu.lanes,
          .memory_bytes = cpu.memory_bytes,
          .multiplies_bytes = cpu.multiplies_bytes,
          .multiplies_bf16 = cpu.has_bf16,
          .has_tiles = cpu.has_tiles};
}

double PeakGflops(const Device& device) {
  return device.cpu && device.cpu->rates ? device.cpu->rates->gflops * device.threads
                                         : device.fma_gflops;
}

double PeakGigabytesPerSecond(const Device& device) {
  if (!device.cpu || !device.cpu->rates) return device.gigabytes_per_second;
  return std::min(device.cpu->rates->memory * device.threads, device.cpu->rates->shared_memory);
}

Device ForChoosing(Device device) {
  if (device.cpu && device.profile && device.profile->fits.empty()) device.profile.reset();
  device.cpu.reset();
  return device;
}

double RateOf(const Card& card, Precision precision) {
  return std::array{
      card.fp32_gflops, card.tf32_gflops, card.fp16_gflops, card.bf16_gflops,
      card.int8_gflops, card.fp8_gflops,  card.fp4_gflops,  card.fp16_gflops}[static_cast<size_t>(
      precision)];
}

Device DeviceOf(const Card& card, Precision precision) {
  return {.description = "cuda, " + card.model,
          .fma_gflops = RateOf(card, precision),
          .vector_gflops = card.fp32_gflops / 2,
          .gigabytes_per_second = card.gigabytes_per_second,
          .launch_us = 2,
          .uses_winograd = true,
          .precision = precision,
          .memory_bytes = card.memory_bytes,
          .card = card};
}

Device DataSheetGpu(Precision precision) { return DeviceOf(KnownCards().at("h100"), precision); }

}  // namespace grapnel
