#ifndef GRAPNEL_COSTS_DEVICES_DEVICE_H_
#define GRAPNEL_COSTS_DEVICES_DEVICE_H_

#include <memory>
#include <optional>
#include <string>

#include "costs/devices/hardware.h"
#include "graph/types/storage.h"
#include "plan/kernel_choice.h"
#include "plan/runtimes/runtime.h"
#include "plan/target.h"

namespace grapnel {

struct Profile;

// The roofline of a device, and any measurements that refine it.
struct Device {
  std::string description;
  double fma_gflops = 1;     // For multiply-accumulates, each counted as two.
  double vector_gflops = 1;  // For other arithmetic.
  double gigabytes_per_second = 1;
  double launch_us = 0;  // Paid by each node that does any work.
  int threads = 1;
  bool uses_winograd = false;
  int lanes = 0;  // Floats in a CPU's vector. A card has none, and neither has a bare roofline.
  Precision precision = Precision::kFp32;
  int64_t memory_bytes = 0;
  std::optional<Card> card;

  std::shared_ptr<const Profile> profile;
  // False if the profile was measured on another processor, thread count or kernel version.
  bool profile_fits = true;

  // Taken wherever it can run a convolution, whatever its price, so that it can be measured.
  KernelId preferred_kernel = KernelId::kUnknown;
  bool leaves_products_to_onednn = false;  // Convolutions and matmuls of floats, that is.
  bool keeps_inputs_exact = false;         // Even of matmuls that allow them to be rounded.
  // For a graph that its own framework will run, which needs none of our copies to channels last.
  bool takes_any_layout = false;
  // For a card that Grapnel itself runs on: what prices the nodes that leave it. Without one, they
  // are priced as if the card's runtime had a kernel for them.
  std::shared_ptr<const Device> host;
  // For a card that is only priced: what would run the graph. Without one, it is our own backend.
  std::optional<Runtime> runtime;
  // The model's weights and activations are 16-bit floats already, so nothing casts them.
  bool stores_halves = false;
  // How the model's narrow tensors are held, if not as its own files say.
  std::optional<Storage> storage;
  // How unevenly a router picks experts: 0 if it is forced to balance them, and 1 as trained models
  // do. By default it is 0 for a trainer, and otherwise 1.
  std::optional<double> routing_skew;
  bool multiplies_bytes = false;  // A CPU with VNNI.
  bool multiplies_bf16 = false;
  bool has_tiles = false;  // A CPU with AMX.

  // With it, the built-in fits price whatever the profile has not measured. Otherwise that is
  // priced by its instruction counts.
  std::optional<Cpu> cpu;

  bool has_own_products() const { return lanes > 0 && !leaves_products_to_onednn; }
  // One whose memory is not known holds anything.
  bool Holds(int64_t bytes) const { return memory_bytes == 0 || bytes <= memory_bytes; }
};

// Its rates of multiply-adds and of memory: as they were measured, or else from its data sheet.
double PeakGflops(const Device& device);
double PeakGigabytesPerSecond(const Device& device);

// The device as it chooses kernels and fusions. It has only a full calibration or the counts, so
// that a model's graph and results do not hang on a brief measurement.
Device ForChoosing(Device device);

struct Link {
  double gigabytes_per_second = 12;
  double latency_us = 10;
};

Device DeviceOf(const Cpu& cpu, bool uses_winograd = true);
// For a precision that the card has.
Device DeviceOf(const Card& card, Precision precision);
double RateOf(const Card& card, Precision precision);

inline Device HostDevice(int threads, bool uses_winograd = true) {
  return DeviceOf(HostCpu(threads), uses_winograd);
}
// An H100 SXM, which stands for any GPU when none is named.
Device DataSheetGpu(Precision precision);

}  // namespace grapnel

#endif  // GRAPNEL_COSTS_DEVICES_DEVICE_H_
