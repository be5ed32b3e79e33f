#include "distributed/step_cost.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/str_cat.h"
#include "costs/products.h"
#include "graph/step.h"

namespace grapnel {

std::string TrainingLayout::Degrees() const {
  std::string text = absl::StrCat("dp=", dp);
  for (const auto& [key, degree] :
       {std::pair{"tp", tp}, {"cp", cp}, {"pp", pp}, {"vp", vp}, {"ep", ep}}) {
    if (degree > 1) absl::StrAppend(&text, ",", key, "=", degree);
  }
  return sp ? text + ",sp=1" : text;
}

void StepCost::CountSamples(const Graph& step) {
  for (const Node* input : step.NodesOf<op::Input>()) {
    const Type& type = input->output()->facts.type;
    if (PartOf(*input) != Part::kData || !type.is_static() || type.shape.rank() < 1) continue;
    return CountSamples(type);
  }
}

void StepCost::CountSamples(const Type& fed) {
  const int64_t batches = SaturatingMul(layout.dp, layout.micro_batches);
  samples = SaturatingMul(batches, fed.shape[0].value());
  if (IsInteger(fed.dtype) && fed.shape.rank() == 2)
    tokens = SaturatingMul(samples, fed.shape[1].value());
}

void StepCost::SetUtilization(double flops, const Device& device) {
  const double half_gflops =
      device.card ? std::max(device.card->bf16_gflops, device.card->fp16_gflops) : 0;
  const double peak =
      (half_gflops > 0 ? half_gflops : device.fma_gflops) * 1e3 * Real(layout.gpus());
  utilization = time.total_us() > 0 ? flops / peak / time.total_us() : 0;
}

WholeRun WholeRunOf(const StepCost& step, double tokens, double price_of_gpu_hour) {
  constexpr double kMicrosecondsInHour = 3600e6;
  const double steps =
      std::ceil(tokens / Real(std::max<int64_t>(step.tokens > 0 ? step.tokens : step.samples, 1)));
  const double hours = steps * step.time.total_us() / kMicrosecondsInHour;
  const double gpu_hours = hours * Real(step.layout.gpus());
  return {steps, hours / 24, gpu_hours, gpu_hours * price_of_gpu_hour};
}

}  // namespace grapnel
