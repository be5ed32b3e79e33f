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

struct CpuKernelRecord {
  // Empty where the roofline is as good.
  std::optional<InstructionCount> (*count)(const CpuTask&);
  // The terms and features that a profile is fitted to.
  void (*add_terms)(CpuTerms&);
};
CpuKernelRecord RecordOf(KernelId kernel);

Demand CpuDemand(const CpuTask& task, const Cpu& cpu);

// convolution_terms.cc
void AddDirectTerms(CpuTerms& terms);
void AddBlockTerms(CpuTerms& terms);
void AddWinogradTerms(CpuTerms& terms);
void AddTileTerms(CpuTerms& terms, const WindowLayout& layout, int64_t slices);
// library_terms.cc
void AddLibraryTerms(CpuTerms& terms);
// loop_terms.cc
void AddLoopTerms(CpuTerms& terms);

}  // namespace grapnel

#endif  // GRAPNEL_COSTS_CPU_KERNEL_RECORDS_H_
