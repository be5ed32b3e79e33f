#include "reports/prices/training.h"

#include "absl/strings/str_format.h"
#include "base/enum_names.h"
#include "reports/prices/parts.h"

namespace grapnel {
namespace {

std::vector<NamedPart<double>> TimeParts(const StepTime& time) {
  return {{"forward_us", "forward", time.forward_us},
          {"backward_us", "backward", time.backward_us},
          {"recompute_us", "forward again", time.recompute_us},
          {"update_us", "update", time.update_us},
          {"host_us", "waiting for the host", time.host_us},
          {"data_parallel_us", "exposed data parallelism", time.data_us},
          {"tensor_parallel_us", "exposed tensor parallelism", time.tensor_us},
          {"context_parallel_us", "exposed context parallelism", time.context_us},
          {"expert_parallel_us", "exposed expert parallelism", time.expert_us},
          {"pipeline_us", "exposed sends between stages", time.pipeline_us},
          {"bubble_us", "pipeline bubbles", time.bubble_us},
          {"straggler_us", "waiting for the slowest card", time.straggler_us}};
}

std::vector<NamedPart<int64_t>> MemoryParts(const StepMemory& memory) {
  return {{"weight_bytes", "weights", memory.weight_bytes},
          {"gradient_bytes", "gradients", memory.gradient_bytes},
          {"optimizer_bytes", "optimizer state", memory.optimizer_bytes},
          {"activation_bytes", "activations", memory.activation_bytes},
          {"workspace_bytes", "workspace", memory.workspace_bytes},
          {"allocator_bytes", "allocator slack", memory.allocator_bytes},
          {"library_bytes", "CUDA and NCCL", memory.library_bytes}};
}

double PerSecond(int64_t count, const StepCost& step) {
  const double us = step.time.total_us();
  return us > 0 ? static_cast<double>(count) / us * 1e6 : 0;
}

Json RankingJson(const StepCost& step) {
  Json ranking = Json::array();
  for (const RankedLayout& ranked : step.ranking) {
    ranking.push_back(LayoutJson(ranked.layout));
    ranking.back().update({{"time_us", ranked.time_us},
                           {"peak_bytes", ranked.peak_bytes},
                           {"utilization", ranked.utilization}});
  }
  return ranking;
}

Json StepJson(const StepCost& step, const RunTerms& terms) {
  Json json = PartsJson(TimeParts(step.time));
  json.update(PartsJson(MemoryParts(step.memory)));
  const int64_t gpus = step.layout.gpus();
  json.update({{"compute_us", step.time.compute_us()},
               {"exposed_us", step.time.exposed_us()},
               {"reserved_bytes", step.memory.reserved_bytes()},
               {"gpus", gpus},
               {"layout", LayoutJson(step.layout)},
               {"samples", step.samples},
               {"tokens", step.tokens},
               {"tokens_per_second", PerSecond(step.tokens, step)},
               {"parameters", step.parameters},
               {"trained_parameters", step.trained_parameters},
               {"utilization", step.utilization}});
  if (gpus > 1)
    json.update({{"buckets", step.buckets},
                 {"all_reduce_us", step.all_reduce_us},
                 {"all_reduce_calibrated", step.is_measured}});
  for (const StageCost& stage : step.stages) {
    json["stages"].push_back({{"first_rank", stage.first_rank},
                              {"ranks", stage.ranks},
                              {"layers", stage.layers},
                              {"peak_bytes", stage.memory.total_bytes()}});
  }
  if (step.layouts_tried > 0)
    json.update({{"layouts_tried", step.layouts_tried}, {"ranking", RankingJson(step)}});
  if (!step.torchtitan_flags.empty()) json["torchtitan_flags"] = step.torchtitan_flags;
  if (!step.megatron_flags.empty()) json["megatron_flags"] = step.megatron_flags;
  if (terms.price) json["cost_per_hour"] = *terms.price * static_cast<double>(gpus);
  if (const auto run = terms.RunOf(step))
    json["whole_run"] = WholeRunJson(*run, terms.price.has_value());
  return json;
}

// As in "forward 3 ms, backward 6 ms".
template <typename Number>
std::string PartsInALine(const std::vector<NamedPart<Number>>& parts, const auto& format) {
  std::string text;
  for (const auto& [key, label, amount] : parts) {
    if (amount > 0) absl::StrAppend(&text, text.empty() ? "" : ", ", label, " ", format(amount));
  }
  return text;
}

std::string GradientSumText(const StepCost& step) {
  if (step.layout.dp == 1) return "";
  return absl::StrCat("on ", step.layout.gpus(), " GPUs, ",
                      step.layout.shard == ZeroStage::kNone ? "summing the gradients"
                                                            : "exchanging gradients and weights",
                      " takes ", Microseconds(step.all_reduce_us), " in ",
                      Counted(step.buckets, "bucket", "buckets"), ", and adds ",
                      Microseconds(step.time.data_us), " to the step",
                      step.is_measured ? "\n" : "; the links' speed is assumed\n");
}

std::string UnshardedText(const StepCost& step) {
  return absl::StrCat("the step's time: ", PartsInALine(TimeParts(step.time), Microseconds),
                      "\nthe step's memory: ", PartsInALine(MemoryParts(step.memory), Bytes), "\n",
                      GradientSumText(step));
}

std::string LayoutText(const TrainingLayout& layout) {
  return absl::StrCat(Counted(layout.gpus(), "GPU", "GPUs"), " as ", layout.Degrees(), ", shard ",
                      NameOf(layout.shard), ", checkpoint ", NameOf(layout.checkpoint), ", ",
                      Counted(layout.micro_batches, "micro-batch", "micro-batches"), ", under ",
                      NameOf(layout.framework));
}

std::string ShardedText(const StepCost& step) {
  std::string text = absl::StrCat(
      "the table has the busiest card's kernels over one step\n\n", LayoutText(step.layout), "\n\n",
      PartsTable(TimeParts(step.time), Microseconds, "time", "the step"), "\n",
      PartsTable(MemoryParts(step.memory), Bytes, "memory",
                 step.fits ? "the fullest card" : "the fullest card, which cannot hold it"),
      "\n", GradientSumText(step));
  const int64_t count = step.tokens > 0 ? step.tokens : step.samples;
  absl::StrAppend(&text, "a step takes ", Count(count),
                  step.tokens > 0 ? " tokens: " : " samples: ", Amount(PerSecond(count, step)),
                  " a second, at ", Percent(step.utilization), " utilization\n");
  return text;
}

std::string RankingText(const StepCost& step, size_t limit) {
  if (step.ranking.empty())
    return absl::StrCat("\nnone of ", step.layouts_tried,
                        " layouts fits; the one above comes nearest\n");
  std::string text = absl::StrCat("\nthe fastest that fit, of ", step.layouts_tried, " layouts\n");
  std::vector<std::vector<std::string>> rows = {{"time", "utilization", "peak memory", "--parallel",
                                                 "--shard", "--checkpoint", "--micro-batches"}};
  for (const auto& [layout, time_us, peak_bytes, utilization] : step.ranking) {
    if (limit > 0 && rows.size() > limit) break;
    rows.push_back({Microseconds(time_us), Percent(utilization), Bytes(peak_bytes),
                    layout.Degrees(), std::string(NameOf(layout.shard)),
                    std::string(NameOf(layout.checkpoint)), absl::StrCat(layout.micro_batches)});
  }
  text += Table("rrrlllr", rows);
  for (const auto& [name, flags] :
       {std::pair("torchtitan", &step.torchtitan_flags), {"Megatron", &step.megatron_flags}}) {
    if (!flags->empty())
      absl::StrAppend(&text, "\nthe first in ", name, "'s terms:\n  ", *flags, "\n");
  }
  return text;
}

}  // namespace

Json LayoutJson(const TrainingLayout& layout) {
  return {{"parallel", layout.Degrees()},
          {"dp", layout.dp},
          {"tp", layout.tp},
          {"pp", layout.pp},
          {"cp", layout.cp},
          {"ep", layout.ep},
          {"vp", layout.vp},
          {"sp", layout.sp},
          {"shard", NameOf(layout.shard)},
          {"checkpoint", NameOf(layout.checkpoint)},
          {"micro_batches", layout.micro_batches},
          {"framework", NameOf(layout.framework)},
          {"overlap_tp", layout.overlaps_tensor_parallel},
          {"fp8_row_scales", layout.fp8_row_scales}};
}

Json WholeRunJson(const WholeRun& run, bool has_price) {
  return {{"steps", run.steps},
          {"days", run.days},
          {"gpu_hours", run.gpu_hours},
          {"cost", has_price ? Json(run.cost) : Json()}};
}

void AddStep(const StepCost& step, const RunTerms& run, size_t limit, Report& report) {
  report.json["training"] = StepJson(step, run);
  report.text += step.stages.empty() ? UnshardedText(step) : ShardedText(step);
  if (run.price)
    absl::StrAppend(&report.text, "an hour costs ",
                    Amount(*run.price * static_cast<double>(step.layout.gpus())), "\n");
  if (const auto whole = run.RunOf(step)) {
    absl::StrAppend(&report.text, "the whole run takes ", Amount(whole->steps), " steps, ",
                    Amount(whole->days), " days and ", Amount(whole->gpu_hours), " GPU hours",
                    run.price ? ", and costs " + Amount(whole->cost) : "", "\n");
  }
  if (step.layouts_tried > 0) report.text += RankingText(step, limit);
}

std::vector<TimelineLane> LanesOf(const StepCost& step) {
  std::vector<TimelineLane> lanes;
  for (const StageCost& stage : step.stages) {
    const std::string ranks = stage.ranks == 1 ? absl::StrCat("rank ", stage.first_rank)
                                               : absl::StrCat("ranks ", stage.first_rank, "-",
                                                              stage.first_rank + stage.ranks - 1);
    TimelineLane computing{ranks}, exchanging{ranks + ", links"};
    for (const TimelineSpan& span : stage.timeline)
      (span.activity < Activity::kGather ? computing : exchanging).spans.push_back(span);
    lanes.push_back(std::move(computing));
    if (!exchanging.spans.empty()) lanes.push_back(std::move(exchanging));
  }
  return lanes;
}

Json StepPageJson(const StepCost& step) {
  Json lanes = Json::array();
  for (const TimelineLane& lane : LanesOf(step)) {
    Json spans = Json::array();
    // A deep pipeline has many thousands, so each is a list and not an object.
    for (const TimelineSpan& span : lane.spans)
      spans.push_back({NameOf(span.activity), span.start_us, span.end_us, span.micro_batch});
    lanes.push_back({{"name", lane.name}, {"spans", std::move(spans)}});
  }
  return {{"layout", LayoutText(step.layout)},
          {"time", LabelledParts(TimeParts(step.time))},
          {"memory", LabelledParts(MemoryParts(step.memory))},
          {"lanes", std::move(lanes)},
          {"ranking", RankingJson(step)}};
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
