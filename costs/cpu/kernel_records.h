#ifndef GRAPNEL_COSTS_CPU_KERNEL_RECORDS_H_
#define GRAPNEL_COSTS_CPU_KERNEL_RECORDS_H_

#include <optional>

#include "costs/cpu/terms.h"
#include "costs/kernel_memory.h"

// What the planner, the estimator and the calibration know of each of the CPU's kernels.

namespace grapnel {

// What a kernel's instructions come to at the data sheet's rates. Kernels and fusions are chosen by
// this where no profile covers them.
struct InstructionCount {
  double compute_us = 0;
  double extra_memory_us = 0;          // Beyond reading each operand once. It may be negative.
  std::optional<KernelMemory> memory;  // By default, that of MemoryOf().
};

// A node that the CPU's kernels are asked about.
class Candidacy {
 public:
  Candidacy(const Query& query, const Device& device, KernelId general)
      : query(query), device(device), general(general) {}

  // Empty unless the node is made of products of floats, and our own kernels may take those.
  const ConvSteps& steps();
  bool is_float_product() const {
    return general == KernelId::kOneDnn && device.has_own_products();
  }

  const Query& query;
  const Device& device;
  const KernelId general;  // What plan/tables gives the node at any sizes.

 private:
  std::optional<ConvSteps> steps_;
};

// A kernel's cheapest way to run a node, in the place of the node's general kernel.
struct Offer {
  enum Standing {
    kRival,         // It must be priced below the general kernel, and below the other offers.
    kBeatsGeneral,  // Only the other offers compete.
    kSole,          // It is taken without a price.
  };

  KernelChoice kernel;
  Standing standing = kRival;
  double us = 0;                     // By instruction counts.
  std::optional<double> general_us;  // The same for the general kernel, if this one can tell.
  double required_gain = 1;
};

struct CpuKernelRecord {
  // Empty where the roofline is as good.
  std::optional<InstructionCount> (*count)(const CpuTask&) = nullptr;
  // The terms and features that a profile is fitted to.
  void (*add_terms)(CpuTerms&) = nullptr;
  // For a kernel that is no node's general one. Empty if it does not take the node.
  std::optional<Offer> (*offer)(Candidacy&) = nullptr;
  // For a general kernel that calls others, or has a choice of arithmetic: chooses those.
  KernelChoice (*with_steps)(const Query&, const Device&) = nullptr;
  // Otherwise it takes only f32 with channels last, and other tensors are converted around it.
  bool takes_stored_types = false;
};

#define GRAPNEL_DECLARE_RECORD(id, name, prepare, record) CpuKernelRecord record();
GRAPNEL_CPU_KERNELS(GRAPNEL_DECLARE_RECORD)
#undef GRAPNEL_DECLARE_RECORD

const CpuKernelRecord& RecordOf(KernelId kernel);

std::optional<InstructionCount> CountInstructions(const CpuTask& task);
Demand CpuDemand(const CpuTask& task, const Cpu& cpu);

// What several records share.
KernelChoice WithBlocking(KernelId kernel, const BlockingCost& cost, bool in_bf16);
void AddTileTerms(CpuTerms& terms, const WindowLayout& layout, int64_t slices);
void AddLoopTerms(CpuTerms& terms);

}  // namespace grapnel

#endif  // GRAPNEL_COSTS_CPU_KERNEL_RECORDS_H_
