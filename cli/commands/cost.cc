#include "reports/prices/cost.h"

#include <algorithm>
#include <set>

#include "absl/strings/match.h"
#include "base/status.h"
#include "base/text.h"
#include "cli/commands/commands.h"
#include "cli/flags.h"
#include "cli/progress.h"
#include "reports/page/html.h"
#include "reports/prices/advice.h"
#include "reports/prices/rollup.h"
#include "reports/prices/trace.h"
#include "workflows/timing/calibrate.h"

namespace grapnel::cli {
namespace {

absl::Status AddBatches(const Arguments& arguments, const BatchPricer& pricer, const Device& device,
                        Report& report) {
  std::vector<std::vector<std::string>> rows = {
      {"batch", "time", "interval", "each", "peak memory", ""}};
  const auto describe = [&](const BatchCost& cost, const char* remark) -> Json {
    rows.push_back(
        {absl::StrCat(cost.batch), Microseconds(cost.time_us), Interval(cost.low_us, cost.high_us),
         Microseconds(cost.time_us / static_cast<double>(std::max<int64_t>(cost.batch, 1))),
         Bytes(cost.peak_bytes), device.Holds(cost.peak_bytes) ? remark : "does not fit"});
    return {{"batch", cost.batch},
            {"time_us", cost.time_us},
            {"low_us", cost.low_us},
            {"high_us", cost.high_us},
            {"lower_bound", !cost.unknown.empty()},
            {"peak_bytes", cost.peak_bytes},
            {"fits", device.Holds(cost.peak_bytes)}};
  };
  for (const int64_t batch : arguments.batches) {
    ASSIGN_OR_RETURN(const BatchCost cost, pricer.At(batch));
    report.json["batches"].push_back(describe(cost, ""));
  }
  if (arguments.budget) {
    ASSIGN_OR_RETURN(const BatchCost cost, pricer.Largest(*arguments.budget));
    report.json["largest_batch"] = describe(
        cost, cost.batch > 0 ? "the largest within the budget" : "no batch is within the budget");
  }
  absl::StrAppend(&report.text, "\n", Table("rrrrrl", rows));
  return absl::OkStatus();
}

bool IsTable(const std::string& path) {
  return absl::EndsWithIgnoreCase(path, ".csv") || absl::EndsWithIgnoreCase(path, ".tsv");
}

// What a report of the table names: the precision that all its rows have, or else the device's.
Precision PrecisionOfRows(const std::vector<TimingRow>& rows, Precision of_device, Notes& notes) {
  std::set<Arithmetic> found;
  for (const TimingRow& row : rows) found.insert(row.arithmetic.value_or(ArithmeticOf(of_device)));
  if (found.size() > 1)
    notes.push_back("the rows differ in precision, and each is priced in its own");
  if (found.size() != 1 || found.contains(ArithmeticOf(of_device))) return of_device;
  return found.contains(Arithmetic::kFp16Pseudo) ? Precision::kFp16
                                                 : static_cast<Precision>(*found.begin());
}

class CostCommand : public ModelCommand {
 public:
  CostCommand() : ModelCommand(ModelRequest::kStep) {}

  CLI::App& Declare(CLI::App& app) override {
    CLI::App& command = AddCommand(
        app, "cost", "Predict time and memory, op by op",
        "grapnel cost model.onnx --by scope --report cost.html\n"
        "grapnel cost model.onnx --train --optimizer adam --recompute\n"
        "grapnel cost model.pb --device h100 --precision fp16 --batches 1,8,64\n"
        "grapnel cost config.json --device h100 --parallel tp=4 --dim sequence=1 --dim past=2000\n"
        "grapnel cost config.json --device h100 --train --gpus 64 --parallel auto --dim "
        "sequence=4096");
    AddModel(command, arguments_);
    command.get_option("MODEL")->description(command.get_option("MODEL")->get_description() +
                                             ", or single ops as the rows of a .csv file");
    AddPricedDevice(command, arguments_);
    AddExecution(command, arguments_);
    AddRows(command, arguments_);
    AddChoice(command, "--by", by_, "List nodes, or sum them by their op or by their layer");
    command.add_option("--depth", depth_, "Sum by scope, this many levels down")
        ->check(CLI::Range(1, 64));
    AddRuntimeAndBatches(command, arguments_, "Price these batch sizes too",
                         "Find the largest batch within this");
    AddMemoryBudget(command, arguments_, "Find the largest batch within this");
    AddTrace(command, arguments_);
    command.add_flag("--recompute", recomputes_,
                     "Show time against memory, and compute values again to meet --max-memory");
    command.add_option("--cost-graph", cost_graph_, "Write TensorFlow's CostGraphDef")
        ->type_name("FILE");
    AddTraining(command, arguments_);
    AddManyCards(command, arguments_);
    AddPrices(command, arguments_.training.prices_path, "for the cost of training")
        ->needs("--train")
        ->group("Several cards");
    AddReport(command, arguments_);
    AddTrips(command, arguments_);
    return command;
  }

  void CheckUsage(const CLI::App& command) override {
    for (const char* flag :
         {"--feed", "--dim", "--fetch", "--bind", "--batches", "--max-latency", "--max-memory",
          "--trips", "--trace", "--cost-graph", "--report", "--train", "--recompute", "--by",
          "--depth", "--parallel", "--fp8-cache"}) {
      if (IsTable(arguments_.model) && command.count(flag) > 0)
        throw CLI::ValidationError(flag, "it needs a model, not a .csv file");
    }
    if (depth_ > 0 && command.count("--by") == 0) by_ = Grouping::kScope;
    if (recomputes_ && command.count("--max-memory") > 0)
      arguments_.max_bytes = arguments_.budget->bytes;
    Command::CheckUsage(command);
  }

  Printout Run(Notes& notes) override {
    return IsTable(arguments_.model) ? PriceTable(notes) : ModelCommand::Run(notes);
  }

 private:
  Printout RunOn(Model model, Notes& notes) override {
    ASSIGN_OR_RETURN(const Device device,
                     OpenDevice(arguments_.device, arguments_.execution.session, notes));
    ASSIGN_OR_RETURN(const RunTerms run, RunTerms::Of(model, arguments_.device.name));
    ProgressBar bar;
    bar.Show("pricing");
    std::optional<BatchPricer> pricer;
    // A fixed batch can only be made to fit.
    const bool only_fits = recomputes_ && !WithOpenBatch(model).ok();
    if (!arguments_.batches.empty() || (arguments_.budget && !only_fits)) {
      ASSIGN_OR_RETURN(pricer, PriceBatches(model, device, arguments_.execution));
    }
    const LoadedOutline before(model);
    const Origins origins = by_ == Grouping::kScope ? Origins(model.graph) : Origins();
    ASSIGN_OR_RETURN(const PricedModel priced,
                     PriceModel(model.Clone(), device, arguments_.execution, notes, recomputes_));
    const bool rolls_up = by_ != Grouping::kNode;
    std::vector<CostGroup> groups;
    if (rolls_up) groups = RollUp(priced.cost, origins, by_, depth_);
    Report report =
        CostReport(priced, run, arguments_.json, arguments_.rows,
                   rolls_up ? GroupsTable(groups, priced.cost, by_, arguments_.rows) : "");
    if (rolls_up) report.json["groups"] = GroupsJson(groups);
    if (pricer) RETURN_IF_ERROR(AddBatches(arguments_, *pricer, device, report));
    const std::vector<Advice> advice = Advise(model, device, arguments_.execution, priced);
    AddAdvice(advice, priced.cost.time_us, report);

    std::vector<FileContents> files;
    if (!arguments_.trace.empty()) files.push_back({arguments_.trace, absl::Cord(Trace(priced))});
    if (!cost_graph_.empty()) files.push_back({cost_graph_, absl::Cord(AsCostGraphDef(priced))});
    if (!arguments_.report.empty())
      files.push_back({arguments_.report, HtmlPage(CostPage(before, priced, run, notes, advice))});
    RETURN_IF_ERROR(WriteFiles(files));
    return Print(report);
  }

  Printout PriceTable(Notes& notes) const {
    ASSIGN_OR_RETURN(const Device device,
                     OpenDevice(arguments_.device, arguments_.execution.session, notes));
    ASSIGN_OR_RETURN(const std::vector<TimingRow> rows,
                     ReadTimings(arguments_.model, /*measured=*/false));
    ASSIGN_OR_RETURN(const GraphCost cost,
                     Within(PriceRows(rows, device, notes), Printable(arguments_.model)));
    std::vector<NodeLabel> labels;
    labels.reserve(rows.size());
    for (const TimingRow& row : rows)
      labels.push_back({absl::StrCat("row ", row.line), row.op_name, row.op_name});
    Device named = device;
    named.precision = PrecisionOfRows(rows, device.precision, notes);
    return arguments_.json ? Dump(CostJson(cost, labels, named))
                           : CostText(cost, labels, named, arguments_.rows);
  }

  FileRoles Files() const override {
    FileRoles roles = Command::Files();
    roles.Writes("--cost-graph", cost_graph_);
    return roles;
  }

  Grouping by_ = Grouping::kNode;
  int depth_ = 0;
  bool recomputes_ = false;
  std::string cost_graph_;
};

}  // namespace

std::unique_ptr<Command> MakeCost() { return std::make_unique<CostCommand>(); }

}  // namespace grapnel::cli
