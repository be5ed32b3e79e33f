#include "base/text.h"
#include "library/calls.h"
#include "library/handles.h"
#include "library/options.h"
#include "reports/optimization.h"
#include "reports/page/html.h"
#include "workflows/weights.h"

namespace grapnel::library {
namespace {

absl::Status Open(const ModelRequest& request, grapnel_model** made) {
  Notes notes;
  ASSIGN_OR_RETURN(Model model, LoadModel(request, notes));
  RETURN_IF_ERROR(Within(DetachFromFiles(model.graph), Printable(request.path)));
  *made =
      new grapnel_model(std::move(model), std::move(notes), request.use != ModelRequest::kValues);
  return absl::OkStatus();
}

const grapnel_tensor* Listed(const TensorViews* views, size_t* count) {
  if (count != nullptr) *count = views != nullptr ? views->list().size() : 0;
  return views != nullptr ? views->list().data() : nullptr;
}

}  // namespace

extern "C" {

grapnel_error* grapnel_model_load(const char* path, const grapnel_load_options* options,
                                  grapnel_model** model) {
  return Guard({path, model}, [&] {
    ASSIGN_OR_RETURN(ModelRequest request, RequestOf(options));
    request.path = path;
    return Open(request, model);
  });
}

grapnel_error* grapnel_model_parse(const void* bytes, size_t size, const char* format,
                                   const grapnel_load_options* options, grapnel_model** model) {
  return Guard({bytes, model}, [&] {
    const std::string suffix = TextOr(format, "pb");
    if (suffix != "pb" && suffix != "pbtxt" && suffix != "meta" && suffix != "onnx")
      return Invalid("format ", Quoted(suffix), " is not one of pb, pbtxt, meta, onnx");
    ASSIGN_OR_RETURN(ModelRequest request, RequestOf(options));
    request.path = "<bytes>." + suffix;
    const auto copy = std::make_shared<std::string>(static_cast<const char*>(bytes), size);
    request.bytes = {*copy, copy};
    return Open(request, model);
  });
}

const grapnel_tensor* grapnel_model_inputs(const grapnel_model* model, size_t* count) {
  return Listed(model != nullptr ? &model->inputs() : nullptr, count);
}

const grapnel_tensor* grapnel_model_outputs(const grapnel_model* model, size_t* count) {
  return Listed(model != nullptr ? &model->outputs() : nullptr, count);
}

grapnel_error* grapnel_model_save(const grapnel_model* model, const char* path) {
  return Guard({model, path}, [&] {
    RETURN_IF_ERROR(model->CheckHasWeights());
    return WriteModel(model->model().graph, model->model().format, path).status();
  });
}

grapnel_error* grapnel_model_serialize(const grapnel_model* model, char** bytes, size_t* size) {
  return Guard({model, bytes, size}, [&] {
    RETURN_IF_ERROR(model->CheckHasWeights());
    ASSIGN_OR_RETURN(const absl::Cord whole,
                     SerializeModel(model->model().graph, model->model().format));
    *bytes = Allocated(whole);
    *size = whole.size();
    return absl::OkStatus();
  });
}

void grapnel_model_free(grapnel_model* model) { delete model; }

grapnel_error* grapnel_model_with_dims(const grapnel_model* model, const grapnel_dim* dims,
                                       size_t dim_count, grapnel_model** sized) {
  return Guard({model, sized}, [&] {
    ASSIGN_OR_RETURN(const auto list, ListOf(dims, dim_count));
    NamedSizeMap sizes;
    for (const grapnel_dim& dim : list) sizes[TextOr(dim.name)] = dim.size;
    auto made = std::make_unique<grapnel_model>(*model, sizes);
    RETURN_IF_ERROR(made->CheckDims());
    *sized = made.release();
    return absl::OkStatus();
  });
}

grapnel_error* grapnel_model_with_trips(const grapnel_model* model, int64_t trips,
                                        grapnel_model** counted) {
  return Guard({model, counted}, [&] {
    if (trips < 0 || trips > kMaxElements) return Invalid("trips cannot be ", trips);
    Model copy = model->model().Clone();
    copy.trips = trips;
    *counted = new grapnel_model(std::move(copy), model->notes, model->is_price_only);
    return absl::OkStatus();
  });
}

grapnel_error* grapnel_optimize(const grapnel_model* model, const grapnel_tensor* feeds,
                                size_t feed_count, const grapnel_options* options,
                                grapnel_model** optimized, char** report) {
  return Guard({model, optimized}, [&] {
    RETURN_IF_ERROR(model->CheckHasWeights());
    const ForkBarrier barrier;
    ASSIGN_OR_RETURN(Settings settings, SettingsOf(options));
    ASSIGN_OR_RETURN(Model rewritten, model->Fed(feeds, feed_count));
    Notes notes = model->notes;
    const LoadedOutline before(rewritten);
    RETURN_IF_ERROR(ChooseDevice(settings.device, settings.execution, settings.optimize, notes));
    ASSIGN_OR_RETURN(OptimizedModel result,
                     OptimizeModel(rewritten.Clone(), settings.optimize, notes));
    rewritten.format = FormatFor(settings.optimize.pipeline.target);
    ASSIGN_OR_RETURN(const WrittenModel written, RehearseWriting(result.graph, rewritten.format));
    rewritten.nodes = written.nodes;
    rewritten.graph = std::move(result.graph);
    rewritten.forward.reset();
    if (std::exchange(rewritten.max_bytes, std::nullopt))
      rewritten.shapes.clear(), rewritten.values.clear(), rewritten.dims.clear();
    auto made = std::make_unique<grapnel_model>(std::move(rewritten), Notes(), false);
    GiveReport(report, notes, [&] {
      return WithPage(OptimizationJson(result, written),
                      OptimizationPage(before, result, written.nodes, notes));
    });
    *optimized = made.release();
    return absl::OkStatus();
  });
}

}  // extern "C"
}  // namespace grapnel::library
