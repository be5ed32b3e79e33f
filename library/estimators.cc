#include "base/text.h"
#include "library/calls.h"
#include "library/handles.h"
#include "library/options.h"
#include "library/stored_estimator.h"
#include "reports/page/html.h"
#include "reports/prices/advice.h"
#include "reports/prices/capacity.h"
#include "reports/prices/comparison.h"
#include "reports/prices/cost.h"
#include "reports/prices/placement.h"
#include "workflows/planning/single_op.h"

namespace grapnel::library {
namespace {

grapnel_cost Summary(const auto& cost, int64_t peak_bytes) {
  return {cost.time_us,    cost.low_us,     cost.high_us, cost.work.macs,
          cost.work.flops, cost.work.bytes, peak_bytes};
}

absl::StatusOr<Cost> PriceNode(const grapnel_node& node, const Device& device) {
  ASSIGN_OR_RETURN(OpText text, OpTextOf(node));
  ASSIGN_OR_RETURN(const auto inputs, ListOf(node.inputs, node.input_count));
  std::vector<Facts> in;
  for (const grapnel_tensor& input : inputs) {
    ASSIGN_OR_RETURN(const Type type, Within(TypeOf(input), "operand ", in.size()));
    ASSIGN_OR_RETURN(const std::optional<Tensor> value,
                     Within(ValueOf(input, /*copies=*/false), "operand ", in.size()));
    in.push_back(value ? Facts::Of(*value) : Facts{type});
  }
  return PriceOp(std::move(text), std::move(in), device);
}

}  // namespace

extern "C" {

grapnel_error* grapnel_estimator_new(const grapnel_options* options,
                                     grapnel_estimator** estimator) {
  return Guard({estimator}, [&] {
    ASSIGN_OR_RETURN(const Settings settings, SettingsOf(options));
    if (settings.device.name == "cpu") RETURN_IF_ERROR(CheckPrecision(settings.execution.session));
    Notes notes;
    ASSIGN_OR_RETURN(Device device, OpenDevice(settings.device, settings.execution.session, notes));
    *estimator = new grapnel_estimator{std::move(device), settings.execution, std::move(notes),
                                       settings.device.name};
    return absl::OkStatus();
  });
}

grapnel_error* grapnel_estimator_serialize(const grapnel_estimator* estimator, char** text) {
  return Guard({estimator, text}, [&] {
    ASSIGN_OR_RETURN(std::string whole, PrintEstimator(*estimator));
    *text = Allocated(absl::Cord(std::move(whole)));
    return absl::OkStatus();
  });
}

grapnel_error* grapnel_estimator_parse(const char* text, grapnel_estimator** estimator) {
  return Guard({text, estimator}, [&] {
    ASSIGN_OR_RETURN(grapnel_estimator parsed, Within(ParseEstimator(text), "a stored estimator"));
    *estimator = new grapnel_estimator(std::move(parsed));
    return absl::OkStatus();
  });
}

int64_t grapnel_estimator_memory_bytes(const grapnel_estimator* estimator) {
  return estimator != nullptr ? estimator->device.memory_bytes : 0;
}

void grapnel_estimator_free(grapnel_estimator* estimator) { delete estimator; }

grapnel_error* grapnel_price_op(const grapnel_estimator* estimator, const grapnel_node* node,
                                grapnel_cost* cost) {
  return Guard({estimator, node, cost}, [&] {
    const absl::StatusOr<Cost> priced = PriceNode(*node, estimator->device);
    if (!priced.ok()) return Within(priced.status(), "op ", Quoted(TextOr(node->op)));
    *cost = Summary(*priced, 0);
    return absl::OkStatus();
  });
}

grapnel_error* grapnel_price_model(const grapnel_estimator* estimator, const grapnel_model* model,
                                   const grapnel_tensor* feeds, size_t feed_count,
                                   grapnel_cost* cost, char** report) {
  return Guard({estimator, model, cost}, [&] {
    if (report == nullptr) {
      ASSIGN_OR_RETURN(const CostTotals totals, model->Totals(*estimator, feeds, feed_count));
      *cost = Summary(totals, totals.peak_bytes);
      return absl::OkStatus();
    }
    ASSIGN_OR_RETURN(const Model fed, model->Fed(feeds, feed_count));
    Notes notes = model->notes;
    notes.insert(notes.end(), estimator->notes.begin(), estimator->notes.end());
    const LoadedOutline before(fed);
    ASSIGN_OR_RETURN(const RunTerms run, RunTerms::Of(fed, estimator->name));
    ASSIGN_OR_RETURN(const PricedModel priced,
                     PriceModel(fed.Clone(), estimator->device, estimator->execution, notes));
    *cost = Summary(priced.cost, priced.cost.peak_bytes());
    GiveReport(report, notes, [&] {
      const std::vector<Advice> advice =
          Advise(fed, estimator->device, estimator->execution, priced);
      Report whole = CostReport(priced, run, /*as_json=*/true, 0);
      AddAdvice(advice, priced.cost.time_us, whole);
      return WithPage(std::move(whole.json), CostPage(before, priced, run, notes, advice));
    });
    return absl::OkStatus();
  });
}

grapnel_error* grapnel_compare(const grapnel_model* model, const grapnel_tensor* feeds,
                               size_t feed_count, const grapnel_compare_options* compared,
                               const grapnel_options* options, char** report) {
  return Guard({model, report}, [&] {
    ASSIGN_OR_RETURN(const Settings settings, SettingsOf(options));
    ASSIGN_OR_RETURN(CompareRequest request, CompareRequestOf(compared));
    request.common = settings.device;
    ASSIGN_OR_RETURN(const Model fed, model->Fed(feeds, feed_count));
    Notes notes = model->notes;
    ASSIGN_OR_RETURN(const Comparison comparison,
                     CompareDevices(fed, std::move(request), settings.execution, notes));
    GiveReport(report, notes, [&] { return ComparisonJson(comparison); });
    return absl::OkStatus();
  });
}

grapnel_error* grapnel_capacity(const grapnel_model* model, const grapnel_capacity_options* options,
                                char** report) {
  return Guard({model, report}, [&] {
    const ForkBarrier barrier;
    ASSIGN_OR_RETURN(CapacityRequest request, CapacityRequestOf(options));
    Notes notes = model->notes;
    ASSIGN_OR_RETURN(const Capacity capacity,
                     model->planner.Plan(model->model(), std::move(request), notes));
    GiveReport(report, notes, [&] {
      Json json = CapacityJson(capacity);
      if (const std::string& title = model->model().page_title; !title.empty())
        json["page"] = std::string(CapacityHtml(title, capacity, notes));
      return json;
    });
    return absl::OkStatus();
  });
}

grapnel_error* grapnel_place(const grapnel_model* model, const grapnel_tensor* feeds,
                             size_t feed_count, const grapnel_place_options* placed,
                             const grapnel_options* options, char** report) {
  return Guard({model, report}, [&] {
    ASSIGN_OR_RETURN(const Settings settings, SettingsOf(options));
    ASSIGN_OR_RETURN(const PlaceRequest request, PlaceRequestOf(placed));
    ASSIGN_OR_RETURN(Model fed, model->Fed(feeds, feed_count));
    Notes notes = model->notes;
    ASSIGN_OR_RETURN(const std::vector<Device> devices,
                     OpenDevices(request.devices, settings.device, settings.execution.session,
                                 request.max_bytes, notes));
    ASSIGN_OR_RETURN(const PlacedModel result,
                     PlaceModel(std::move(fed), devices, request.link, settings.execution, notes));
    GiveReport(report, notes, [&] { return PlacementJson(result, request.devices); });
    return absl::OkStatus();
  });
}

grapnel_error* grapnel_batches_new(const grapnel_estimator* estimator, const grapnel_model* model,
                                   const grapnel_tensor* feeds, size_t feed_count,
                                   grapnel_batches** batches) {
  return Guard({estimator, model, batches}, [&] {
    ASSIGN_OR_RETURN(const Model fed, model->Fed(feeds, feed_count));
    ASSIGN_OR_RETURN(BatchPricer pricer,
                     PriceBatches(fed, estimator->device, estimator->execution));
    *batches = new grapnel_batches{std::move(pricer)};
    return absl::OkStatus();
  });
}

grapnel_error* grapnel_batches_price(const grapnel_batches* batches, int64_t batch,
                                     grapnel_cost* cost) {
  return Guard({batches, cost}, [&] {
    if (batch < 1 || batch > BatchPricer::kMaxBatch)
      return Invalid("the batch must be from 1 to ", BatchPricer::kMaxBatch);
    ASSIGN_OR_RETURN(const BatchCost priced, batches->pricer.At(batch));
    *cost = Summary(priced, priced.peak_bytes);
    return absl::OkStatus();
  });
}

grapnel_error* grapnel_batches_largest(const grapnel_batches* batches, double max_time_us,
                                       int64_t max_bytes, int64_t* batch) {
  return Guard({batches, batch}, [&] {
    ASSIGN_OR_RETURN(const BatchCost priced, batches->pricer.Largest({max_time_us, max_bytes}));
    *batch = priced.batch;
    return absl::OkStatus();
  });
}

void grapnel_batches_free(grapnel_batches* batches) { delete batches; }

}  // extern "C"
}  // namespace grapnel::library
