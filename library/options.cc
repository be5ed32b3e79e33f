#include "library/options.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "base/enum_names.h"
#include "base/text.h"
#include "library/calls.h"
#include "library/handles.h"

namespace grapnel::library {
namespace {

// The size tells a program that was built against another release's headers.
template <typename Options>
absl::StatusOr<Options> Checked(const Options* options) {
  if (options == nullptr) return Options{};
  if (options->size != sizeof(Options))
    return Invalid("the options' size is ", options->size,
                   ", and Grapnel " GRAPNEL_VERSION " takes ", sizeof(Options),
                   "; set it to their sizeof, and rebuild against this release's headers");
  return *options;
}

absl::StatusOr<std::vector<std::string>> TextsOf(const char* const* first, size_t count) {
  ASSIGN_OR_RETURN(const auto list, ListOf(first, count));
  std::vector<std::string> texts;
  for (const char* text : list) texts.push_back(TextOr(text));
  return texts;
}

template <typename Enum>
absl::Status Choose(std::string_view field, const std::string& name, Enum& value) {
  const std::optional<Enum> named =
      name.empty() ? value : EnumNamed<Enum>(absl::AsciiStrToLower(name));
  if (!named)
    return Invalid(field, " ", Quoted(name), " is not one of ",
                   absl::StrJoin(AllNames<Enum>(), ", "));
  value = *named;
  return absl::OkStatus();
}

template <typename Enum>
absl::Status Choose(std::string_view field, const std::string& name, std::optional<Enum>& value) {
  return name.empty() ? absl::OkStatus() : Choose(field, name, value.emplace());
}

// To C, zero means the default.
void SetUnlessZero(auto given, auto& field) {
  if (given != 0) field = given;
}

void SetUnlessNull(const auto* given, auto& field) {
  if (given != nullptr) field = *given;
}

absl::StatusOr<int> ThreadsOf(int32_t given) {
  if (given < 0 || given > kMaxThreads) return Invalid("threads must be from 0 to ", kMaxThreads);
  return given > 0 ? given : std::min(AvailableThreads(), kMaxThreads);
}

}  // namespace

absl::StatusOr<Settings> SettingsOf(const grapnel_options* options) {
  ASSIGN_OR_RETURN(const grapnel_options given, Checked(options));
  if (!(given.tolerance >= 0)) return Invalid("the tolerance must not be negative");
  Settings settings{.device = {TextOr(given.device, "cpu"), given.threads > 0, CacheFolder()}};
  SessionOptions& session = settings.execution.session;
  ASSIGN_OR_RETURN(session.threads, ThreadsOf(given.threads));
  session.winograd = !given.no_winograd;
  if (!CacheFolder().empty()) session.autotune_cache = CacheFolder() + "/autotune.pb";
  RETURN_IF_ERROR(Choose("precision", TextOr(given.precision), session.precision));
  RETURN_IF_ERROR(Choose("runtime", TextOr(given.runtime), settings.device.runtime));
  settings.execution.optimize = !given.no_optimize;
  ASSIGN_OR_RETURN(const auto passes, ListOf(given.disabled_passes, given.disabled_pass_count));
  for (const char* pass : passes) {
    RETURN_IF_ERROR(CheckPassName(TextOr(pass)));
    settings.execution.disabled_passes.insert(pass);
  }
  RETURN_IF_ERROR(Choose("target", TextOr(given.target), settings.optimize.pipeline.target));
  settings.optimize.verify = !given.no_verify;
  settings.optimize.require_verify = given.require_verify;
  settings.optimize.fix_shapes = given.fix_shapes;
  SetUnlessZero(given.opset, settings.optimize.opset);
  settings.execution.fp16_cache = given.fp16_cache;
  if (given.tolerance > 0) settings.optimize.tolerance = given.tolerance;
  return settings;
}

absl::StatusOr<ExecutionOptions> ExecutionOf(const grapnel_options* options) {
  ASSIGN_OR_RETURN(Settings settings, SettingsOf(options));
  if (const absl::Status chosen = ChooseBackend(settings.device.name, settings.execution.session);
      !chosen.ok())
    return Invalid("device ", chosen.message());
  RETURN_IF_ERROR(CheckPrecision(settings.execution.session));
  if (settings.device.runtime != Runtime::kFused && settings.device.runtime != Runtime::kGrapnel)
    return Invalid("the ", NameOf(settings.device.runtime), " runtime can only be priced");
  Notes unread;
  RETURN_IF_ERROR(UseCalibration(settings.device, settings.execution.session, unread));
  return std::move(settings.execution);
}

absl::StatusOr<CompareRequest> CompareRequestOf(const grapnel_compare_options* options) {
  ASSIGN_OR_RETURN(const grapnel_compare_options given, Checked(options));
  if (!(given.max_time_us >= 0) || given.max_bytes < 0)
    return Invalid("a limit must not be negative");
  CompareRequest request{.prices_path = TextOr(given.prices)};
  if (given.max_time_us > 0) request.budget.time_us = given.max_time_us;
  if (given.max_bytes > 0) request.budget.bytes = given.max_bytes;
  ASSIGN_OR_RETURN(request.devices, TextsOf(given.devices, given.device_count));
  ASSIGN_OR_RETURN(const auto precisions, ListOf(given.precisions, given.precision_count));
  for (const char* name : precisions)
    RETURN_IF_ERROR(Choose("precision", TextOr(name), request.precisions.emplace_back()));
  ASSIGN_OR_RETURN(const auto batches, ListOf(given.batches, given.batch_count));
  for (const int64_t batch : batches) {
    if (batch < 1 || batch > BatchPricer::kMaxBatch)
      return Invalid("a batch must be from 1 to ", BatchPricer::kMaxBatch);
    request.batches.push_back(batch);
  }
  return request;
}

absl::StatusOr<PlaceRequest> PlaceRequestOf(const grapnel_place_options* options) {
  ASSIGN_OR_RETURN(const grapnel_place_options given, Checked(options));
  if (!(given.link_gigabytes_per_second >= 0) || !(given.link_us >= 0) || given.max_bytes < 0)
    return Invalid("the link's speed, its latency and the most memory must not be negative");
  PlaceRequest request;
  ASSIGN_OR_RETURN(request.devices, TextsOf(given.devices, given.device_count));
  if (request.devices.empty()) return Invalid("a placement needs devices");
  if (given.link_gigabytes_per_second > 0)
    request.link.gigabytes_per_second = given.link_gigabytes_per_second;
  if (given.link_us > 0) request.link.latency_us = given.link_us;
  if (given.max_bytes > 0) request.max_bytes = given.max_bytes;
  return request;
}

absl::StatusOr<BenchRequest> BenchRequestOf(const grapnel_bench_options* options) {
  ASSIGN_OR_RETURN(const grapnel_bench_options given, Checked(options));
  if (!(given.seconds >= 0 && given.seconds <= 3600) || given.runs < 0 || given.runs > 1000000)
    return Invalid("a benchmark takes up to 3600 seconds, and up to 1000000 runs");
  BenchRequest request{.times_each_node = given.profile};
  if (given.seconds > 0) request.seconds = given.seconds;
  if (given.runs > 0) request.least_runs = given.runs;
  return request;
}

absl::StatusOr<CalibrationRequest> CalibrationRequestOf(const grapnel_calibrate_options* options) {
  ASSIGN_OR_RETURN(const grapnel_calibrate_options given, Checked(options));
  if (given.seconds != 0 && !(given.seconds >= 1 && given.seconds <= kLongestCalibration))
    return Invalid("a calibration takes from 1 to ", kLongestCalibration, " seconds");
  CalibrationRequest request{.output = TextOr(given.output),
                             .cache_folder = CacheFolder(),
                             .credit = TextOr(given.credit)};
  ASSIGN_OR_RETURN(request.threads, ThreadsOf(given.threads));
  if (given.seconds > 0) request.seconds = given.seconds;
  ASSIGN_OR_RETURN(request.timings, TextsOf(given.timings, given.timing_count));
  ASSIGN_OR_RETURN(request.cards, TextsOf(given.cards, given.card_count));
  if (request.timings.empty() ? !request.cards.empty() : request.output.empty())
    return Invalid("a card's profile needs both timings and a path to be written to");
  if (std::ranges::count(request.timings, request.output) > 0)
    return Invalid(Printable(request.output), ": the profile would write over its timings");
  return request;
}

absl::StatusOr<TrainingRequest> TrainingRequestOf(const grapnel_training_options* options) {
  ASSIGN_OR_RETURN(const grapnel_training_options given, Checked(options));
  TrainingRequest request{.tokens = given.tokens, .prices_path = TextOr(given.prices)};
  TrainingOptions& step = request.options;
  ASSIGN_OR_RETURN(step.losses, TextsOf(given.losses, given.loss_count));
  ASSIGN_OR_RETURN(step.frozen, TextsOf(given.frozen, given.frozen_count));
  if (const std::string name = TextOr(given.optimizer); !name.empty())
    RETURN_IF_ERROR(step.SetOptimizer(absl::AsciiStrToLower(name)));
  SetUnlessNull(given.weight_decay, step.weight_decay);
  step.max_gradient_norm = given.clip_norm;
  step.lora_rank = given.lora;
  RETURN_IF_ERROR(Choose("checkpoint", TextOr(given.checkpoint), step.checkpoint));

  DistributedOptions& cards = request.parallel;
  SetUnlessZero(given.gpus, cards.gpus);
  SetUnlessZero(given.gpus_per_node, cards.gpus_per_node);
  SetUnlessZero(given.node_gigabytes_per_second, cards.node_gigabytes_per_second);
  cards.parallel = TextOr(given.parallel);
  RETURN_IF_ERROR(Choose("shard", TextOr(given.shard), cards.shard));
  SetUnlessZero(given.micro_batches, cards.micro_batches);
  SetUnlessZero(given.global_batch, cards.global_batch);
  RETURN_IF_ERROR(Choose("framework", TextOr(given.framework), cards.framework));
  SetUnlessNull(given.overlap_tp, cards.overlaps_tensor_parallel);
  cards.fp8_row_scales = given.fp8_row_scales;
  return request;
}

absl::StatusOr<CapacityRequest> CapacityRequestOf(const grapnel_capacity_options* options) {
  ASSIGN_OR_RETURN(const grapnel_capacity_options given, Checked(options));
  CapacityRequest request{.prices_path = TextOr(given.prices),
                          .lengths = {given.input_tokens, given.output_tokens},
                          .lengths_path = TextOr(given.lengths),
                          .parallel = TextOr(given.parallel),
                          .prefill_parallel = TextOr(given.prefill_parallel),
                          .with_curve = given.curve};
  ASSIGN_OR_RETURN(request.devices, TextsOf(given.devices, given.device_count));
  RETURN_IF_ERROR(Choose("precision", TextOr(given.precision), request.precision));
  SetUnlessZero(given.replicas, request.replicas);
  SetUnlessZero(given.prefill_replicas, request.prefill_replicas);

  serving::SearchRequest& search = request.search;
  search.workload = {.batch = given.batch, .concurrency = given.concurrency, .rate = given.rate};
  RETURN_IF_ERROR(Choose("server", TextOr(given.server), search.server.server));
  SetUnlessZero(given.max_step_tokens, search.server.max_step_tokens);
  SetUnlessZero(given.max_sequences, search.server.max_sequences);
  SetUnlessZero(given.memory_fraction, search.server.memory_fraction);
  SetUnlessNull(given.mixed_steps, search.server.mixes);
  SetUnlessNull(given.fp8_cache, search.fp8_cache);
  SetUnlessZero(given.max_first_token_us, search.max_first_token_us);
  SetUnlessZero(given.max_per_token_us, search.max_per_token_us);
  RETURN_IF_ERROR(Choose("statistic", TextOr(given.statistic), search.statistic));
  SetUnlessZero(given.max_gpus, search.max_cards);
  ASSIGN_OR_RETURN(search.threads, ThreadsOf(given.threads));
  return request;
}

absl::StatusOr<QuantizeOptions> QuantizeOptionsOf(const grapnel_quantize_options* options) {
  ASSIGN_OR_RETURN(const grapnel_quantize_options given, Checked(options));
  const std::string weights = TextOr(given.weights, "int8");
  if (weights != "int8" && weights != "int4")
    return Invalid("weights ", Quoted(weights), " is not one of int8, int4");
  QuantizeOptions request{.weights = {weights == "int4" ? DType::kI4 : DType::kI8},
                          .quantizes_activations = !given.float_activations,
                          .uses_full_range = given.full_range,
                          .measures_each_layer = given.explain};
  if (given.block != 0) request.weights.block = given.block;
  if (given.max_error != 0) request.max_error = given.max_error;
  if (given.progress != nullptr) {
    request.progress = [given](std::string_view stage, int64_t done, int64_t total) {
      given.progress(given.user, std::string(stage).c_str(), done, total);
    };
  }
  ASSIGN_OR_RETURN(const auto arrays, ListOf(given.data, given.data_count));
  if (!arrays.empty()) request.data.emplace();
  for (const grapnel_tensor& array : arrays) {
    ASSIGN_OR_RETURN(const std::string name, NameOfTensor(array));
    ASSIGN_OR_RETURN(const std::optional<Tensor> value,
                     Within(ValueOf(array, /*copies=*/false), "array ", Quoted(name)));
    if (!value) return Invalid("array ", Quoted(name), " has no data");
    (*request.data)[name] = *value;
  }
  return request;
}

absl::StatusOr<ModelRequest> RequestOf(const grapnel_load_options* options) {
  ASSIGN_OR_RETURN(const grapnel_load_options given, Checked(options));
  ModelRequest request{.signature = TextOr(given.signature),
                       .tags = TextOr(given.tags),
                       .use = given.price_only ? ModelRequest::kStep : ModelRequest::kValues,
                       .page_title = TextOr(given.page_title)};
  if (given.plugins != nullptr) request.extensions = given.plugins->extensions;
  ASSIGN_OR_RETURN(const auto feeds, ListOf(given.feeds, given.feed_count));
  for (const grapnel_tensor& feed : feeds) {
    auto& [name, value] = request.feeds.emplace_back();
    ASSIGN_OR_RETURN(name, NameOfTensor(feed));
    ASSIGN_OR_RETURN(value, FeedOf(feed));
  }
  ASSIGN_OR_RETURN(const auto bindings, ListOf(given.bindings, given.binding_count));
  for (const grapnel_tensor& binding : bindings) {
    ASSIGN_OR_RETURN(const std::string name, NameOfTensor(binding));
    ASSIGN_OR_RETURN(const std::optional<Tensor> value,
                     Within(ValueOf(binding, /*copies=*/true), "binding ", Quoted(name)));
    if (!value) return Invalid("binding ", Quoted(name), " has no data");
    // Like a number on the command line, it takes the tensor's type and fills its shape.
    const bool is_number = value->dims().empty() && value->dtype() == DType::kF64;
    request.bindings.emplace_back(
        name, is_number ? std::variant<double, Tensor>(value->FirstReal()) : *value);
  }
  ASSIGN_OR_RETURN(request.fetches, TextsOf(given.fetches, given.fetch_count));
  return request;
}

}  // namespace grapnel::library
