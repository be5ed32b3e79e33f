// Prices a table of training runs for training_accuracy.py, which asks again and again with other
// fits. Each graph is priced once. It first prints the names of a fit's terms.
//
//   in   the rows' numbers, and after a "|" the terms, or none for the built-in ones
//   out  for each row: its time, its reserved bytes on the fullest card and on the first, whether
//   it
//        fits, and the parts of its time and memory; or "refused" and the reason

#include <iostream>
#include <map>
#include <memory>
#include <sstream>
#include <string>

#include "absl/strings/str_join.h"
#include "base/csv.h"
#include "base/enum_names.h"
#include "base/file.h"
#include "base/status.h"
#include "costs/devices/cards.h"
#include "distributed/search.h"

namespace grapnel {
namespace {

using Cells = std::map<std::string, std::string>;

absl::StatusOr<std::unique_ptr<StepPricer>> OpenPricer(Cells& run,
                                                       const DistributedOptions& options) {
  absl::StatusOr<Profile> profile;
  if (KnownCards().contains(run["device"])) {
    profile = BuiltInProfile(run["device"]);
  } else {
    ASSIGN_OR_RETURN(const SharedBytes sheet, MapFile(run["device"]));
    profile = ParseProfile(sheet.view);
  }
  RETURN_IF_ERROR(profile.status());
  Device device =
      DeviceOf(std::get<Card>(profile->hardware), EnumNamed<Precision>(run["precision"]).value());
  device.runtime = EnumNamed<Runtime>(run["runtime"]);
  device.stores_halves = true;
  device.profile = std::make_shared<Profile>(*std::move(profile));
  ASSIGN_OR_RETURN(const SharedBytes config, MapFile(run["config"]));
  ASSIGN_OR_RETURN(auto architecture, huggingface::Architecture::Parse(config.view));
  TrainingOptions training{.max_gradient_norm = 1};
  RETURN_IF_ERROR(training.SetOptimizer("adamw"));
  ASSIGN_OR_RETURN(TrainedModel model, TrainedModel::OfDecoder(std::move(architecture), training));
  return std::make_unique<StepPricer>(std::move(model), std::move(device), options);
}

class RunPricer {
 public:
  absl::StatusOr<StepCost> Price(Cells& run, const FrameworkFit* fit) {
    const auto number = [&](const std::string& column) { return std::stoll(run[column]); };
    const DistributedOptions options{.gpus = number("gpus"),
                                     .parallel = run["parallel"],
                                     .shard = EnumNamed<ZeroStage>(run["shard"]),
                                     .micro_batches = number("micro_batches"),
                                     .framework = EnumNamed<Framework>(run["framework"]),
                                     .overlaps_tensor_parallel = number("overlaps") != 0,
                                     .fp8_row_scales = number("scales_rows") != 0};
    auto& pricer = pricers_[run["config"] + run["device"] + run["precision"] + run["runtime"]];
    if (pricer == nullptr) {
      ASSIGN_OR_RETURN(pricer, OpenPricer(run, options));
    }
    ASSIGN_OR_RETURN(TrainingLayout layout, LayoutOf(*pricer, options, number("batch")));
    layout.checkpoint = EnumNamed<Checkpoint>(run["checkpoint"]).value();
    return pricer->Price({{"input_ids", Ints{number("batch"), number("sequence")}}}, layout,
                         {.fit = fit, .with_timelines = false});
  }

 private:
  std::map<std::string, std::unique_ptr<StepPricer>> pricers_;
};

std::string Describe(const StepCost& step) {
  const StepTime& time = step.time;
  const StepMemory& memory = step.memory;
  return absl::StrJoin(
      std::make_tuple(time.total_us(), memory.reserved_bytes(),
                      step.stages[0].memory.reserved_bytes(), int{step.fits}, time.compute_us(),
                      time.host_us, time.data_us, time.tensor_us, time.context_us, time.expert_us,
                      time.pipeline_us, time.bubble_us,
                      memory.weight_bytes + memory.gradient_bytes + memory.optimizer_bytes,
                      memory.activation_bytes),
      " ");
}

absl::Status AnswerQuestions(const std::string& path) {
  ASSIGN_OR_RETURN(const SharedBytes text, MapFile(path));
  ASSIGN_OR_RETURN(const Csv table, ParseCsv(text.view));
  std::vector<Cells> runs;
  for (const Csv::Row& row : table.rows) {
    Cells& cells = runs.emplace_back();
    for (size_t i = 0; i < row.cells.size(); ++i) cells[table.header[i]] = row.cells[i];
  }
  RunPricer pricer;
  std::cout << EnumNames(StepTerm{}) << '\n' << std::flush;
  for (std::string line; std::getline(std::cin, line);) {
    std::istringstream rows(line.substr(0, line.find('|'))), terms(line.substr(line.find('|') + 1));
    FrameworkFit fit;
    for (double& term : fit.terms) terms >> term;
    for (size_t row = 0; rows >> row;) {
      const absl::StatusOr<StepCost> step = pricer.Price(runs.at(row), terms ? &fit : nullptr);
      std::cout << (step.ok() ? Describe(*step) : absl::StrCat("refused ", step.status().message()))
                << '\n';
    }
    std::cout.flush();
  }
  return absl::OkStatus();
}

}  // namespace
}  // namespace grapnel

// NOLINTNEXTLINE(bugprone-exception-escape): the script writes the table.
int main(int argc, char** argv) {
  const absl::Status status = argc == 2 ? grapnel::AnswerQuestions(argv[1])
                                        : grapnel::Invalid("usage: training_prices RUNS.csv");
  if (!status.ok()) std::cerr << status.message() << '\n';
  return status.ok() ? 0 : 1;
}
