#include "reports/prices/training.h"

#include "absl/strings/str_format.h"

namespace grapnel {

void AddStep(const StepCost& step, Report& report) {
  report.json["training"] = {{"forward_us", step.time.forward_us},
                             {"backward_us", step.time.backward_us},
                             {"update_us", step.time.update_us},
                             {"weight_bytes", step.memory.weight_bytes},
                             {"gradient_bytes", step.memory.gradient_bytes},
                             {"optimizer_bytes", step.memory.optimizer_bytes},
                             {"activation_bytes", step.memory.activation_bytes},
                             {"workspace_bytes", step.memory.workspace_bytes},
                             {"gpus", step.layout.gpus()}};
  absl::StrAppend(
      &report.text, "the step's time: forward ", Microseconds(step.time.forward_us), ", backward ",
      Microseconds(step.time.backward_us), ", update ", Microseconds(step.time.update_us),
      "\nthe step's memory: weights ", Bytes(step.memory.weight_bytes), ", gradients ",
      Bytes(step.memory.gradient_bytes), ", optimizer state ", Bytes(step.memory.optimizer_bytes),
      ", activations ", Bytes(step.memory.activation_bytes), ", workspace ",
      Bytes(step.memory.workspace_bytes), "\n");
  if (step.layout.gpus() == 1) return;
  report.json["training"].update({{"buckets", step.buckets},
                                  {"all_reduce_us", step.all_reduce_us},
                                  {"exposed_us", step.time.exposed_us()},
                                  {"all_reduce_calibrated", step.is_measured}});
  absl::StrAppend(&report.text, "on ", step.layout.gpus(), " GPUs, summing the gradients takes ",
                  Microseconds(step.all_reduce_us), " in ", step.buckets, " buckets, and adds ",
                  Microseconds(step.time.exposed_us()), " to the step",
                  step.is_measured ? "\n" : "; the links' speed is assumed\n");
}

Json MemoryCurveJson(const std::vector<MemoryPoint>& curve) {
  Json points = Json::array();
  for (const MemoryPoint& point : curve)
    points.push_back({{"peak_bytes", point.peak_bytes},
                      {"time_us", point.time_us},
                      {"repeated_nodes", point.repeated_nodes}});
  return points;
}

void AddMemoryCurve(const std::vector<MemoryPoint>& curve, Report& report) {
  report.json["memory_curve"] = MemoryCurveJson(curve);
  std::vector<std::vector<std::string>> rows = {
      {"peak memory", "time", "more time", "nodes run again"}};
  for (const MemoryPoint& point : curve) {
    rows.push_back({Bytes(point.peak_bytes), Microseconds(point.time_us),
                    Percent(curve[0].time_us > 0 ? point.time_us / curve[0].time_us - 1 : 0),
                    absl::StrCat(point.repeated_nodes)});
  }
  absl::StrAppend(&report.text, "\n", Table("rrrr", rows));
}

}  // namespace grapnel
