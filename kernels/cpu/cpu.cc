#include "kernels/cpu/cpu.h"

#include <algorithm>
#include <atomic>
#include <cfenv>

#include "graph/op_traits.h"
#include "kernels/cpu/families.h"
#include "kernels/cpu/parallel.h"

namespace grapnel::cpu {
namespace {

Prepared PrepareFloat(const Task& task) {
  for (auto* family :
       {Elementwise, Reductions, Winograd, Convolutions, MatMuls, Windows, Normalization}) {
    if (std::optional<Prepared> kernel = family(task)) return *std::move(kernel);
  }
  return Unsupported("this op");
}

// Absent side inputs and unread batch-norm operands are empty too, and do not count.
bool IsEmpty(const Task& task) {
  int checked = LocateEpilogue(task.op, task.in.size()).first;
  if (Holds<op::BatchNorm, op::BatchNormGrad>(task.op)) checked = 1;
  return task.Elements() == 0 ||
         std::any_of(task.in.begin(), task.in.begin() + checked, [](const Facts& facts) {
           return !IsIndex(facts.dtype()) && facts.shape().elements() == 0;
         });
}

}  // namespace

absl::StatusOr<Kernel> CpuBackend::Prepare(const Problem& problem) {
  SetThreadCount(device_.threads);
  const Task task{problem, device_, has_met_nan_};
  if (std::optional<Prepared> kernel = Movement(task)) return *std::move(kernel);
  if (task.out.empty() || IsEmpty(task)) return Unsupported("empty tensors");
  const auto has_operand = [&](DType dtype) {
    return std::ranges::count(task.in, dtype, &Facts::dtype) > 0;
  };
  const DType dtype = task.out[0].dtype;
  if ((dtype != DType::kF32 && dtype != DType::kF16 && dtype != DType::kQI8) ||
      has_operand(DType::kF64)) {
    return Unsupported("this element type");
  }
  const bool is_native =
      dtype == DType::kF32 && !has_operand(DType::kF16) && !ToChannelsLast(task.op, task.in.size());
  return is_native ? PrepareFloat(task) : Adapt(task, PrepareFloat);
}

void CpuBackend::BeginRun() {
  SetThreadCount(device_.threads);
  if (!has_met_nan_) OnEveryThread([] { std::feclearexcept(FE_INVALID); });
}

bool CpuBackend::EndRunAndAskToRepeat() {
  if (has_met_nan_) return false;
  std::atomic<bool> raised = false;
  OnEveryThread([&] {
    if (std::fetestexcept(FE_INVALID) != 0) raised = true;
  });
  return has_met_nan_ = raised;
}

}  // namespace grapnel::cpu
