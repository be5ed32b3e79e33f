#include "workflows/planning/compare.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "base/enum_names.h"
#include "base/status.h"
#include "workflows/hourly_prices.h"
#include "workflows/planning/whole_run.h"
#include "workflows/runtimes.h"

namespace grapnel {
namespace {

struct NamedDevice {
  std::string name;
  Device device;
};

absl::StatusOr<std::vector<NamedDevice>> OpenAll(const CompareRequest& request,
                                                 SessionOptions session, Notes& notes) {
  std::vector<NamedDevice> opened;
  for (const std::string& name : request.devices) {
    DeviceRequest one = request.common;
    one.name = name;
    session.precision = Precision::kFp32;
    ASSIGN_OR_RETURN(const Device plain, OpenDevice(one, session, notes));
    for (const Precision precision : request.precisions) {
      session.precision = precision;
      Notes repeated;
      if (plain.card && RateOf(*plain.card, precision) > 0) {
        Device card = plain;
        card.precision = precision;
        if (AsPriced(card, {}).ok()) opened.push_back({name, std::move(card)});
      } else if (!plain.card && CheckPrecision(session).ok()) {
        ASSIGN_OR_RETURN(Device cpu, OpenDevice(one, session, repeated));
        opened.push_back({name, std::move(cpu)});
      }
    }
  }
  if (opened.empty())
    return Invalid("none of the devices has any of the precisions",
                   request.common.runtime == Runtime::kGrapnel ? " in the grapnel runtime" : "");
  return opened;
}

// The leading size of the first input that has one.
int64_t BatchOf(const Graph& graph) {
  for (const Node* input : graph.NodesOf<op::Input>()) {
    if (const Shape& shape = input->output()->shape(); shape.rank() > 0 && shape[0].known())
      return shape[0].value();
  }
  return 1;
}

// Prices one batch on each device. A runtime's graph is the same on every card, so it is made once.
// That does not hold for a training step or a layout, whose price is more than a sum over one
// graph, nor for Grapnel's own runtime, which optimizes for each precision.
class BatchComparer {
 public:
  BatchComparer(Model model, const ExecutionOptions& options, Notes& notes)
      : model_(std::move(model)), options_(options), notes_(notes) {}

  absl::StatusOr<ComparedRun> On(const NamedDevice& named) {
    ASSIGN_OR_RETURN(Device device, AsPriced(named.device, options_));
    if (!device.runtime || device.runtime == Runtime::kGrapnel || model_.forward ||
        !model_.layout.empty()) {
      ASSIGN_OR_RETURN(PricedModel priced, Price(device));
      ComparedRun run = RunOf(named.name, priced.device, priced.graph, priced.cost);
      if (priced.layout)
        run.gpus = priced.layout->parallel.cards(), run.replicas = priced.layout->parallel.dp;
      if (priced.step) run.gpus = priced.step->layout.gpus();
      run.step = std::move(priced.step);
      return run;
    }
    if (!for_cards_) {
      // An H100 has every type, so it ends with the one that the model is stored in.
      Device any = DataSheetGpu(Precision::kFp32);
      any.runtime = device.runtime, any.profile = device.profile, any.memory_bytes = 0;
      ASSIGN_OR_RETURN(for_cards_, Price(any));
    }
    if (for_cards_->device.stores_halves) StoreHalves(for_cards_->device.precision, device);
    ASSIGN_OR_RETURN(const GraphCost cost,
                     Estimator(device, Estimator::kLeaveUnpriced).Price(for_cards_->graph));
    return RunOf(named.name, device, for_cards_->graph, cost);
  }

 private:
  // Notes on one device's calibration and memory would mislead about the others.
  absl::StatusOr<PricedModel> Price(const Device& device) {
    Notes made;
    absl::StatusOr<PricedModel> priced = PriceModel(model_.Clone(), device, options_, made);
    std::ranges::copy_if(made, std::back_inserter(notes_), [&](const std::string& note) {
      return !absl::StrContains(note, kExtrapolationNote) && !note.starts_with("it does not fit") &&
             std::ranges::count(notes_, note) == 0;
    });
    return priced;
  }

  static ComparedRun RunOf(const std::string& name, const Device& device, const Graph& graph,
                           const GraphCost& cost) {
    return {name,
            device.precision,
            BatchCost::Of(BatchOf(graph), cost),
            device.memory_bytes,
            cost.FirstUnknown() == nullptr && device.Holds(cost.peak_bytes()),
            false,
            {},
            cost.parts,
            cost.ShareOf(Basis::kExtrapolated)};
  }

  Model model_;
  const ExecutionOptions& options_;
  Notes& notes_;
  std::optional<PricedModel> for_cards_;
};

// As `cost` says of one run.
void NoteExtrapolation(const std::vector<ComparedRun>& runs, Notes& notes) {
  std::vector<double> shares;
  for (const ComparedRun& run : runs) {
    if (run.extrapolated_share >= kLeastNotedShare) shares.push_back(100 * run.extrapolated_share);
  }
  if (shares.empty()) return;
  notes.push_back(absl::StrFormat("in %d of %d runs, up to %.0f%% %s", shares.size(), runs.size(),
                                  std::ranges::max(shares), kExtrapolationNote));
}

}  // namespace

double ComparedRun::samples_per_second() const {
  const int64_t samples = step ? step->samples : cost.batch * replicas;
  return cost.time_us > 0 ? static_cast<double>(samples) / cost.time_us * 1e6 : INFINITY;
}

std::optional<double> ComparedRun::cost_per_million() const {
  if (!cost_per_hour) return std::nullopt;
  return *cost_per_hour / 3600 / samples_per_second() * 1e6;
}

absl::StatusOr<Comparison> CompareDevices(const Model& model, CompareRequest request,
                                          const ExecutionOptions& options, Notes& notes) {
  ASSIGN_OR_RETURN(const HourlyPrices prices, ReadPrices(request.prices_path));
  ASSIGN_OR_RETURN(RunTerms terms, RunTerms::Of(model, ""));
  request.devices = NamesOrDefaults(std::move(request.devices), prices);
  if (request.precisions.empty()) request.precisions = {Precision::kFp32, Precision::kFp16};
  ASSIGN_OR_RETURN(const std::vector<NamedDevice> devices,
                   OpenAll(request, options.session, notes));

  std::vector<BatchComparer> batches;
  if (request.batches.empty()) {
    batches.emplace_back(model.Clone(), options, notes);
  } else {
    ASSIGN_OR_RETURN(const ModelAtBatch at_batch, WithOpenBatch(model));
    for (const int64_t batch : request.batches)
      batches.emplace_back(at_batch(batch), options, notes);
  }

  Comparison comparison{request.common.runtime};
  std::vector<ComparedRun>& runs = comparison.runs;
  for (const NamedDevice& device : devices) {
    for (size_t i = 0; i < batches.size(); ++i) {
      ASSIGN_OR_RETURN(ComparedRun run, batches[i].On(device));
      if (!request.batches.empty()) run.cost.batch = request.batches[i];
      // A model that is stored in 16 bits has no fp32 of its own.
      const auto key = [](const ComparedRun& of) {
        return std::tie(of.device, of.precision, of.cost.batch);
      };
      if (std::ranges::count(runs, key(run), key) > 0) continue;
      run.is_within_budget = run.cost.unknown.empty() && request.budget.Allows(run.cost);
      terms.price = PriceOf(prices, device.name);
      if (terms.price) run.cost_per_hour = *terms.price * static_cast<double>(run.gpus);
      if (run.step) run.whole_run = terms.RunOf(*run.step);
      if (run.fits && run.is_within_budget && run.cost_per_hour &&
          (!comparison.cheapest ||
           run.cost_per_million() < runs[*comparison.cheapest].cost_per_million()))
        comparison.cheapest = runs.size();
      runs.push_back(std::move(run));
    }
  }
  NoteExtrapolation(runs, notes);
  for (const std::string& name : request.devices) {
    if (!prices.empty() && !PriceOf(prices, name))
      notes.push_back(NoPrice(request.prices_path, name));
  }
  return comparison;
}

}  // namespace grapnel
