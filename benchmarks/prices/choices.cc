// Measures how much time the cost model's choices lose against the best ones: between a block's
// fused and unfused forms, and between a convolution's kernels. Usage: choices PROFILE SHAPES.csv

#include <chrono>
#include <cmath>
#include <iostream>
#include <map>

#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "base/csv.h"
#include "base/file.h"
#include "base/status.h"
#include "calibration/synthetic/layers.h"
#include "costs/fitting/statistics.h"
#include "costs/planner.h"
#include "graph/op_traits.h"
#include "optimizers/pipeline.h"
#include "workflows/devices.h"

namespace grapnel {
namespace {

using Times = std::map<std::string, double>;

// Several policies for one problem. Those that come to the same form share a session, and so a
// time.
class Race {
 public:
  absl::Status Enter(const std::string& policy, Graph graph, const Device& device) {
    ASSIGN_OR_RETURN(const ExecutionPlan plan, MakePlan(graph, device));
    std::string& form = form_of_[policy];
    for (const Node* node : plan.order)
      absl::StrAppend(&form, OpSummary(node->op()), " ", plan.KernelOf(*node).Name(), ";");
    if (!sessions_.contains(form)) {
      ASSIGN_OR_RETURN(
          sessions_[form],
          Session::Create(std::move(graph), {.threads = device.threads, .priced_as = device}));
    }
    return absl::OkStatus();
  }

  // Each policy's lower decile in microseconds, from runs that take turns, and that of the "best".
  absl::StatusOr<Times> Run(const TensorMap& feeds) {
    constexpr int kLeastRounds = 3, kMostRounds = 12, kRunsInARow = 2;
    constexpr auto kEnough = std::chrono::milliseconds(200);
    using Clock = std::chrono::steady_clock;
    std::map<std::string, std::vector<double>> samples;
    const auto deadline = Clock::now() + kEnough;
    for (int round = 0; round < kLeastRounds || (round < kMostRounds && Clock::now() < deadline);
         ++round) {
      for (const auto& [form, session] : sessions_) {
        for (int run = 0; run < kRunsInARow; ++run) {
          const auto start = Clock::now();
          RETURN_IF_ERROR(session->Run(feeds).status());
          samples[form].push_back(
              std::chrono::duration<double, std::micro>(Clock::now() - start).count());
        }
      }
    }
    Times times = {{"best", INFINITY}};
    for (const auto& [policy, form] : form_of_) {
      times[policy] = Quantile(samples[form], 0.1);
      times["best"] = std::min(times["best"], times[policy]);
    }
    return times;
  }

 private:
  std::map<std::string, std::string> form_of_;
  std::map<std::string, std::unique_ptr<Session>> sessions_;
};

void PrintLosses(std::string_view title, const std::vector<Times>& problems) {
  std::cout << absl::StrFormat(
      "\n| %d %s | Total over the best | Geometric mean | Most |\n|---|--:|--:|--:|\n",
      problems.size(), title);
  for (const auto& [policy, unused] : problems.front()) {
    double total = 0, best = 0, logarithms = 0, most = 0;
    for (const Times& times : problems) {
      total += times.at(policy), best += times.at("best");
      logarithms += std::log(times.at(policy) / times.at("best"));
      most = std::max(most, times.at(policy) / times.at("best"));
    }
    if (policy != "best")
      std::cout << absl::StrFormat("| %s | %.3f | %.3f | %.2f |\n", policy, total / best,
                                   std::exp(logarithms / static_cast<double>(problems.size())),
                                   most);
  }
}

absl::Status JudgeFusions(const Device& calibrated) {
  ASSIGN_OR_RETURN(const auto synthetic, SyntheticGraphs::Create(4e8));
  const Device uncalibrated = HostDevice(calibrated.threads);
  Device eager = uncalibrated;
  eager.launch_us = 1e6;  // Every fusion then pays.
  PipelineOptions epilogues_only{Target::kCpu, eager};
  for (const std::string_view name : kCompositePasses) epilogues_only.disabled.emplace(name);
  PipelineOptions never = epilogues_only;
  never.disabled.insert("fuse_epilogues");
  const std::map<std::string, PipelineOptions> policies = {
      {"calibrated", {Target::kCpu, calibrated}},
      {"uncalibrated", {Target::kCpu, uncalibrated}},
      {"always fuse", {Target::kCpu, eager}},
      {"epilogues only", epilogues_only},
      {"never fuse", never}};
  std::vector<Times> problems;
  for (uint32_t seed = 1'000'000; seed < 1'000'400; ++seed) {
    const absl::StatusOr<SyntheticGraph> block = synthetic.DrawBlock(seed);
    if (!block.ok()) continue;
    Race race;
    for (auto [policy, options] : policies) {
      options.disabled.insert({"swap_pools", "strides"});
      Graph graph = block->graph.Clone();
      RETURN_IF_ERROR(RunPipeline(graph, options).status());
      // All forms get their kernels by one rule, so that only the fusions differ.
      RETURN_IF_ERROR(race.Enter(policy, std::move(graph), calibrated));
    }
    ASSIGN_OR_RETURN(problems.emplace_back(), race.Run(block->feeds));
  }
  PrintLosses("blocks", problems);
  return absl::OkStatus();
}

absl::StatusOr<SyntheticGraph> LayerOf(const Csv& table, const Csv::Row& row,
                                       const Tensor& values) {
  absl::Status status;
  const auto cell = [&](std::string_view column) {
    const size_t at = std::ranges::find(table.header, column) - table.header.begin();
    int64_t number = 1;
    if (at == row.cells.size() || !absl::SimpleAtoi(row.cells[at], &number))
      status = Invalid("row ", row.line, " needs a number in column ", column);
    return number;
  };
  const Window window{.strides = {cell("stride_h"), cell("stride_w")},
                      .padding = Padding::kExplicit,
                      .pads = {cell("pad_h"), cell("pad_h"), cell("pad_w"), cell("pad_w")}};
  const Ints image = {cell("n"), cell("h"), cell("w"), cell("c")},
             filter = {cell("r"), cell("s"), cell("c"), cell("k")};
  RETURN_IF_ERROR(status);
  SyntheticLayers layers({values});
  layers.Fetch(layers.Add(op::Conv{window}, {layers.Input(image), layers.Weights(filter)}));
  return std::move(layers).Finish();
}

absl::Status JudgeKernels(const Device& calibrated, const std::string& shapes) {
  ASSIGN_OR_RETURN(const SharedBytes text, MapFile(shapes));
  ASSIGN_OR_RETURN(const Csv table, Within(ParseCsv(text.view), shapes));
  ASSIGN_OR_RETURN(Tensor values, Tensor::Allocate(DType::kF32, {int64_t{1} << 27}));
  std::fill_n(values.mutable_data<float>(), values.elements(), 0.01F);
  std::map<std::string, Device> policies = {{"calibrated", calibrated},
                                            {"uncalibrated", HostDevice(calibrated.threads)}};
  for (const KernelId id : {KernelId::kOneDnn, KernelId::kDirect, KernelId::kWinograd})
    (policies["prefer " + KernelChoice{id}.Name()] = calibrated).preferred_kernel = id;
  std::vector<Times> problems;
  Times least_speedup;
  for (const Csv::Row& row : table.rows) {
    ASSIGN_OR_RETURN(const SyntheticGraph layer, Within(LayerOf(table, row, values), shapes));
    Race race;
    for (const auto& [policy, device] : policies)
      RETURN_IF_ERROR(race.Enter(policy, layer.graph.Clone(), device));
    ASSIGN_OR_RETURN(const Times times, race.Run(layer.feeds));
    problems.push_back(times);
    constexpr double kShortestJudgedUs = 50;
    for (const char* policy : {"calibrated", "uncalibrated"}) {
      double& least = least_speedup.try_emplace(policy, INFINITY).first->second;
      if (times.at(policy) > kShortestJudgedUs)
        least = std::min(least, times.at("prefer onednn") / times.at(policy));
    }
  }
  if (problems.empty()) return Invalid(shapes, " has no rows");
  PrintLosses("layers", problems);
  for (const auto& [policy, least] : least_speedup)
    std::cout << absl::StrFormat("\nThe least speed-up over oneDNN above 50 us, %s: %.2f\n", policy,
                                 least);
  return absl::OkStatus();
}

absl::Status Main(const std::string& profile, const std::string& shapes) {
  Notes notes;
  ASSIGN_OR_RETURN(const Device calibrated,
                   OpenDevice({profile}, {.threads = AvailableThreads()}, notes));
  RETURN_IF_ERROR(JudgeFusions(calibrated));
  return JudgeKernels(calibrated, shapes);
}

}  // namespace
}  // namespace grapnel

int main(int argc, char** argv) {
  const absl::Status status = argc == 3 ? grapnel::Main(argv[1], argv[2])
                                        : grapnel::Invalid("usage: choices PROFILE SHAPES.csv");
  if (!status.ok()) std::cerr << status.message() << "\n";
  return status.ok() ? 0 : 1;
}
