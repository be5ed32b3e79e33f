#include "base/status.h"
#include "base/text.h"
#include "library/calls.h"
#include "library/handles.h"
#include "library/options.h"
#include "reports/quantization.h"
#include "workflows/layouts.h"
#include "workflows/training.h"

// The calls that make a different model of one, such as its training step or its quantized form.

namespace grapnel::library {

extern "C" {

grapnel_error* grapnel_model_training_step(const grapnel_model* model,
                                           const grapnel_training_options* options,
                                           grapnel_model** step) {
  return Guard({model, step}, [&] {
    ASSIGN_OR_RETURN(const TrainingRequest request, TrainingRequestOf(options));
    ASSIGN_OR_RETURN(Model derived, TrainingStepOf(model->model().Clone(), request));
    *step = new grapnel_model(std::move(derived), model->notes, model->is_price_only);
    return absl::OkStatus();
  });
}

grapnel_error* grapnel_model_with_max_memory(const grapnel_model* model, int64_t bytes,
                                             grapnel_model** bounded) {
  return Guard({model, bounded}, [&] {
    if (bytes < 1) return Invalid("the most memory cannot be ", bytes);
    Model copy = model->model().Clone();
    copy.max_bytes = bytes;
    *bounded = new grapnel_model(std::move(copy), model->notes, model->is_price_only);
    return absl::OkStatus();
  });
}

grapnel_error* grapnel_model_with_parallel(const grapnel_model* model, const char* layout,
                                           grapnel_model** sharded) {
  return Guard({model, layout, sharded}, [&] {
    Model copy = model->model().Clone();
    RETURN_IF_ERROR(SetLayout(copy, layout));
    *sharded = new grapnel_model(std::move(copy), model->notes, model->is_price_only);
    return absl::OkStatus();
  });
}

grapnel_error* grapnel_model_with_fp8_cache(const grapnel_model* model, grapnel_model** narrowed) {
  return Guard({model, narrowed}, [&] {
    Model copy = model->model().Clone();
    copy.graph.source.storage.fp8_cache = true;
    *narrowed = new grapnel_model(std::move(copy), model->notes, model->is_price_only);
    return absl::OkStatus();
  });
}

grapnel_error* grapnel_quantize(const grapnel_model* model, const grapnel_quantize_options* how,
                                const grapnel_options* options, grapnel_model** quantized,
                                char** report) {
  return Guard({model, quantized}, [&] {
    RETURN_IF_ERROR(model->CheckHasWeights());
    const ForkBarrier barrier;
    ASSIGN_OR_RETURN(const Settings settings, SettingsOf(options));
    ASSIGN_OR_RETURN(QuantizeOptions request, QuantizeOptionsOf(how));
    Notes notes = model->notes;
    request.target = settings.optimize.pipeline.target;
    request.threads = settings.execution.session.threads;
    ASSIGN_OR_RETURN(request.device,
                     OpenDevice(settings.device, settings.execution.session, notes));
    Model made = model->model().Clone();
    ASSIGN_OR_RETURN(QuantizedModel result, QuantizeModel(made.Clone(), request, notes));
    Json json = QuantizationJson(result);
    if (report != nullptr && !made.page_title.empty()) {
      ASSIGN_OR_RETURN(const absl::Cord page,
                       QuantizationHtml(made, result, request.device, settings.execution, notes));
      json["page"] = std::string(page);
    }
    made.format = FormatFor(request.target);
    made.graph = std::move(result.graph);
    made.nodes = made.graph.size();
    auto owned = std::make_unique<grapnel_model>(std::move(made), Notes(), false);
    GiveReport(report, notes, [&] { return json; });
    *quantized = owned.release();
    return absl::OkStatus();
  });
}

}  // extern "C"

}  // namespace grapnel::library
