#include "cli/query/query.h"

#include <cmath>
#include <iostream>
#include <limits>
#include <list>
#include <map>
#include <optional>
#include <set>
#include <stdexcept>

#include "grapnel/grapnel.h"
#include "nlohmann/json.hpp"

// The JSON library reports a bad line by throwing, and so does the rest of this file.

namespace grapnel::cli {
namespace {

using Json = nlohmann::json;

constexpr size_t kMaxLineBytes = 1 << 20;
constexpr int kMaxDepth = 16;
constexpr size_t kMaxKept = 256;

template <typename T>
T Must(Result<T> result) {
  if (!result.ok()) throw std::runtime_error(result.status().message());
  return *std::move(result);
}

// The JSON library starts a message with a code in brackets, which tells a user nothing.
std::string MessageOf(const std::exception& error) {
  const std::string message = error.what();
  return message.starts_with("[json.") ? message.substr(message.find("] ") + 2) : message;
}

std::runtime_error Under(const std::string& key, const std::exception& error) {
  return std::runtime_error(key + ": " + MessageOf(error));
}

// An object whose keys must all be asked for.
class Fields {
 public:
  explicit Fields(const Json& object) : object_(object) {
    if (!object.is_object()) throw std::runtime_error("expected a JSON object");
  }

  bool Has(const std::string& key) const { return object_.contains(key); }

  template <typename T>
  T Get(const std::string& key, const T& standard = {}) {
    asked_.insert(key);
    try {
      return Has(key) ? As<T>(object_[key]) : standard;
    } catch (const std::exception& error) {
      throw Under(key, error);
    }
  }

  template <typename T>
  std::optional<T> Maybe(const std::string& key) {
    return Has(key) ? std::optional(Get<T>(key)) : std::nullopt;
  }

  // For a number whose zero the library would take to mean the default.
  template <typename T>
  T Positive(const std::string& key) {
    const T value = Get<T>(key);
    if (Has(key) && value <= 0) throw std::runtime_error(key + ": it must be above 0");
    return value;
  }

  const std::set<std::string>& asked() const { return asked_; }
  // The object's entries that have been asked for, but for those keys.
  Json AskedExcept(const std::set<std::string>& keys) const {
    Json given = Json::object();
    for (const std::string& key : asked_) {
      if (Has(key) && !keys.contains(key)) given[key] = object_[key];
    }
    return given;
  }

  // For a value that is read further after Get().
  static auto Reading(const std::string& key, const auto& read) {
    try {
      return read();
    } catch (const std::exception& error) {
      throw Under(key, error);
    }
  }

  void CheckAllAsked() const {
    for (const auto& [key, value] : object_.items()) {
      if (!asked_.contains(key)) throw std::runtime_error("unknown key " + Json(key).dump());
    }
  }

  // The library would round a fraction, and wrap a large number.
  template <typename T>
  static T As(const Json& value) {
    if constexpr (std::is_same_v<T, std::vector<int64_t>>) {
      T numbers;
      for (const Json& entry : value.get<std::vector<Json>>())
        numbers.push_back(As<int64_t>(entry));
      return numbers;
    } else if constexpr (std::is_integral_v<T> && std::is_signed_v<T>) {
      // Converting a float that lies outside the type is undefined.
      constexpr auto kLeast = static_cast<double>(std::numeric_limits<T>::min());
      const bool overflows = value.is_number_float() &&
                             (value.get<double>() < kLeast || value.get<double>() >= -kLeast);
      if (overflows || Json(value.get<T>()) != value)
        throw std::runtime_error(value.dump() + " is not an integer in range");
      return value.get<T>();
    } else {
      static_assert(!std::is_integral_v<T> || std::is_same_v<T, bool>);
      T converted = value.get<T>();
      if constexpr (std::is_same_v<T, std::string>) {
        if (converted.find('\0') != std::string::npos)
          throw std::runtime_error("it holds a zero byte");
      }
      return converted;
    }
  }

 private:
  const Json& object_;
  std::set<std::string> asked_;
};

std::string AttributeText(const Json& value) {
  if (!value.is_array()) return value.is_string() ? value.get<std::string>() : value.dump();
  std::string text;
  for (const Json& entry : value) text += (text.empty() ? "" : ",") + entry.dump();
  return text;
}

// A shape, or an object with a dtype, a shape and for sizes and axes their values.
Tensor OperandOf(const Json& operand, std::list<std::vector<int64_t>>& storage) {
  if (operand.is_array()) return {"", GRAPNEL_F32, Fields::As<std::vector<int64_t>>(operand)};
  Fields fields(operand);
  const bool has_values = fields.Has("values");
  const auto& values = storage.emplace_back(fields.Get<std::vector<int64_t>>("values"));
  const std::string dtype = fields.Get<std::string>("dtype", has_values ? "i64" : "f32");
  Tensor tensor{"", DTypeNamed(dtype),
                fields.Get<std::vector<int64_t>>("shape", {std::ssize(values)})};
  if (!has_values && !fields.Has("shape"))
    throw std::runtime_error("an operand needs a shape or values");
  fields.CheckAllAsked();
  if (tensor.dtype == GRAPNEL_UNKNOWN)
    throw std::runtime_error("there is no dtype " + Json(dtype).dump());
  if (!has_values) return tensor;
  double elements = 1;
  for (const int64_t size : tensor.shape) elements *= static_cast<double>(size);
  if (tensor.dtype != GRAPNEL_I64 || elements != static_cast<double>(values.size()))
    throw std::runtime_error("values are i64, and must fill their shape");
  tensor.data = values.data();
  return tensor;
}

Json CostJson(const Cost& cost, const Options& options) {
  return {{"runtime", options.runtime},
          {"precision", options.precision},
          {"time_us", cost.time_us},
          {"low_us", cost.low_us},
          {"high_us", cost.high_us},
          {"macs", cost.macs},
          {"flops", cost.flops},
          {"bytes", cost.bytes},
          {"lower_bound", std::isinf(cost.high_us)}};
}

TrainingOptions TrainingOptionsOf(Fields& query) {
  using Texts = std::vector<std::string>;
  return {.frozen = query.Get<Texts>("freeze"),
          .optimizer = query.Get<std::string>("optimizer"),
          .gpus = query.Positive<int64_t>("gpus"),
          .gpus_per_node = query.Positive<int64_t>("gpus_per_node"),
          .node_gigabytes_per_second = query.Positive<double>("node_gbps"),
          .losses = query.Get<Texts>("loss"),
          .weight_decay = query.Maybe<double>("weight_decay"),
          .clip_norm = query.Get<double>("clip_norm"),
          .lora = query.Get<int64_t>("lora"),
          .checkpoint = query.Get<std::string>("checkpoint"),
          .parallel = query.Get<std::string>("parallel"),
          .shard = query.Get<std::string>("shard"),
          .micro_batches = query.Positive<int64_t>("micro_batches"),
          .global_batch = query.Positive<int64_t>("global_batch"),
          .framework = query.Get<std::string>("framework"),
          .overlap_tp = query.Maybe<bool>("overlap_tp"),
          .fp8_row_scales = query.Get<bool>("fp8_row_scales"),
          .tokens = query.Positive<double>("tokens"),
          .prices = query.Has("compare") ? "" : query.Get<std::string>("prices")};
}

CapacityOptions CapacityOptionsOf(Fields& query) {
  auto devices = query.Get<std::vector<std::string>>("devices");
  if (query.Has("device")) devices.push_back(query.Get<std::string>("device"));
  return {.devices = devices,
          .precision = query.Get<std::string>("precision"),
          .input_tokens = query.Positive<int64_t>("input_tokens"),
          .output_tokens = query.Positive<int64_t>("output_tokens"),
          .lengths = query.Get<std::string>("lengths"),
          .batch = query.Positive<int64_t>("batch"),
          .concurrency = query.Positive<int64_t>("concurrency"),
          .rate = query.Positive<double>("rate"),
          .parallel = query.Get<std::string>("parallel"),
          .replicas = query.Positive<int64_t>("replicas"),
          .prefill_parallel = query.Get<std::string>("prefill_parallel"),
          .prefill_replicas = query.Positive<int64_t>("prefill_replicas"),
          .server = query.Get<std::string>("server"),
          .max_step_tokens = query.Positive<int64_t>("max_step_tokens"),
          .max_sequences = query.Positive<int64_t>("max_sequences"),
          .memory_fraction = query.Positive<double>("memory_fraction"),
          .fp8_cache = query.Maybe<bool>("fp8_cache"),
          .mixed_steps = query.Maybe<bool>("mixed_steps"),
          .max_first_token_us = query.Positive<double>("max_first_token_us"),
          .max_per_token_us = query.Positive<double>("max_per_token_us"),
          .statistic = query.Get<std::string>("statistic"),
          .max_gpus = query.Positive<int64_t>("max_gpus"),
          .prices = query.Get<std::string>("prices"),
          .curve = query.Get("curve", false),
          .threads = query.Get<int>("threads")};
}

template <typename T, typename Maker>
T Kept(std::map<Json, T>& kept, const Json& key, const Maker& make) {
  if (const auto found = kept.find(key); found != kept.end()) return found->second;
  T made = make();
  if (kept.size() >= kMaxKept) kept.clear();
  return kept.emplace(key, std::move(made)).first->second;
}

class Server {
 public:
  Json Answer(Fields& query) {
    if (query.Has("op")) return PriceOp(query);
    if (query.Has("model") || query.Has("compare")) return PriceModel(query);
    if (query.Has("capacity")) return PlanCapacity(query);
    if (!query.Has("unload"))
      throw std::runtime_error("a query needs one of op, model, compare, capacity and unload");
    const auto path = query.Get<std::string>("unload");
    query.CheckAllAsked();
    return {{"unloaded", models_.erase(path) > 0}};
  }

 private:
  struct Loaded {
    Model model;
    std::map<Json, Batches> batches;
  };

  static Options OptionsOf(Fields& query, bool names_device = true) {
    Options options{.threads = query.Get<int>("threads"),
                    .optimize = query.Get("optimize", true),
                    .winograd = query.Get("winograd", true),
                    .runtime = query.Get<std::string>("runtime", "fused")};
    if (!names_device) return options;
    options.device = query.Get<std::string>("device", "cpu");
    options.precision = query.Get<std::string>("precision", "fp32");
    return options;
  }

  std::pair<Json, Estimator> EstimatorFor(const Options& options) {
    const Json key = {options.device,   options.precision, options.threads,
                      options.optimize, options.winograd,  options.runtime};
    return {key, Kept(estimators_, key, [&] { return Must(Estimator::Create(options)); })};
  }

  static CompareOptions CompareOptionsOf(Fields& query) {
    // To the library, a limit of zero means none.
    return {query.Get<std::vector<std::string>>("devices"),
            query.Get<std::vector<std::string>>("precisions"),
            query.Get<std::vector<int64_t>>("batches"),
            std::max(query.Get("max_latency_us", std::numeric_limits<double>::infinity()), 1e-300),
            std::max<int64_t>(query.Get("max_memory", std::numeric_limits<int64_t>::max()), 1),
            query.Get<std::string>("prices")};
  }

  Loaded& Open(const std::string& path, const Json& key, const auto& load) {
    if (!models_.contains(path) || !models_[path].contains(key)) {
      Loaded loaded{load()};
      models_[path].emplace(key, std::move(loaded));
    }
    return models_[path].at(key);
  }

  Json PlanCapacity(Fields& query) {
    const auto path = query.Get<std::string>("capacity");
    const CapacityOptions options = CapacityOptionsOf(query);
    query.CheckAllAsked();
    const auto load = [&] { return Must(Model::Load(path, {.price_only = true})); };
    return Json::parse(Must(Open(path, "capacity", load).model.Capacity(options)));
  }

  Json PriceOp(Fields& query) {
    const auto op = query.Get<std::string>("op");
    Attributes attributes;
    for (const auto& [name, value] : query.Get<Json::object_t>("attributes"))
      attributes[name] = AttributeText(value);
    std::list<std::vector<int64_t>> storage;
    std::vector<Tensor> inputs;
    for (const Json& operand : query.Get<Json::array_t>("inputs"))
      inputs.push_back(Fields::Reading("inputs[" + std::to_string(inputs.size()) + "]",
                                       [&] { return OperandOf(operand, storage); }));
    const Options options = OptionsOf(query);
    const Estimator estimator = EstimatorFor(options).second;
    query.CheckAllAsked();
    return CostJson(Must(estimator.PriceOp(op, inputs, attributes)), options);
  }

  Json PriceModel(Fields& query) {
    const auto path = query.Get<std::string>(query.Has("compare") ? "compare" : "model");
    LoadOptions options{.signature = query.Get<std::string>("signature"),
                        .fetches = query.Get<std::vector<std::string>>("fetches"),
                        .price_only = true,
                        .tags = query.Get<std::string>("tags")};
    const auto shapes = query.Get<Json::object_t>("feeds");
    const auto dims = query.Get<Json::object_t>("dims");
    const bool has_trips = query.Has("trips");
    const auto trips = query.Get<int64_t>("trips");
    std::vector<Tensor> feeds;
    const bool trains = query.Get("train", false);
    const auto layout = query.Get<std::string>("parallel");
    const bool has_fp8_cache = query.Get("fp8_cache", false);
    // A comparison's prices are its own.
    const CompareOptions compared =
        query.Has("compare") ? CompareOptionsOf(query) : CompareOptions();
    const std::set<std::string> common_keys = query.asked();
    const TrainingOptions training = TrainingOptionsOf(query);
    const Json training_keys = query.AskedExcept(common_keys);
    if (!trains && !training_keys.empty())
      throw std::runtime_error(training_keys.begin().key() + " needs train");
    Json load_key = {options.signature, options.tags, options.fetches, trains,
                     training_keys,     layout,       has_fp8_cache};
    for (const auto& [name, shape] : shapes) {
      feeds.push_back({name, GRAPNEL_UNKNOWN, Fields::Reading("feeds: " + name, [&] {
                         return Fields::As<std::vector<int64_t>>(shape);
                       })});
      options.feeds.push_back({.name = name, .ranked = false});
      load_key.push_back(name);
    }
    const auto open = [&]() -> Loaded& {
      return Open(path, load_key, [&] {
        Model model = Must(Model::Load(path, options));
        if (has_fp8_cache) model = Must(model.WithFp8Cache());
        if (trains) return Must(model.TrainingStep(training));
        return layout.empty() ? model : Must(model.WithParallel(layout));
      });
    };
    const auto sized = [&] {
      std::map<std::string, int64_t> sizes;
      for (const auto& [name, size] : dims)
        sizes[name] = Fields::Reading("dims: " + name, [&] { return Fields::As<int64_t>(size); });
      const Model model = has_trips ? Must(open().model.WithTrips(trips)) : open().model;
      return sizes.empty() ? model : Must(model.WithDims(sizes));
    };
    if (query.Has("compare")) {
      const Options common = OptionsOf(query, /*names_device=*/false);
      query.CheckAllAsked();
      return Json::parse(Must(sized().Compare(compared, common, feeds)));
    }

    const Options priced = OptionsOf(query);
    const auto [device_key, estimator] = EstimatorFor(priced);
    const bool has_budget = query.Has("max_latency_us") || query.Has("max_memory");
    if (has_budget && query.Has("batch"))
      throw std::runtime_error("give a batch or a budget, not both");
    const double max_us = query.Get("max_latency_us", std::numeric_limits<double>::infinity());
    const int64_t max_bytes = query.Get("max_memory", std::numeric_limits<int64_t>::max());
    int64_t batch = query.Get<int64_t>("batch");
    const bool lists_nodes = query.Get("nodes", false), only_totals = query.Get("totals", false);
    if (lists_nodes && only_totals) throw std::runtime_error("ask for nodes or totals, not both");
    query.CheckAllAsked();

    const auto totals_of = [&](const Cost& cost) {
      Json reply = CostJson(cost, priced);
      reply["fits"] = estimator.memory_bytes() == 0 || cost.peak_bytes <= estimator.memory_bytes();
      reply["peak_bytes"] = cost.peak_bytes;
      return reply;
    };
    if (!has_budget && !query.Has("batch")) {
      if (only_totals) return totals_of(Must(estimator.Price(sized(), feeds)));
      std::string report;
      Must(estimator.Price(sized(), feeds, &report));
      Json reply = Json::parse(report);
      for (const char* key : {"nodes", "critical_path", "live_at_peak"}) {
        if (!lists_nodes) reply.erase(key);
      }
      return reply;
    }
    if (lists_nodes) throw std::runtime_error("nodes are listed for feeds, and not for a batch");
    const Batches batches =
        Kept(open().batches, Json::array({device_key, shapes, dims, has_trips, trips}),
             [&] { return Must(estimator.BatchesOf(sized(), feeds)); });
    if (has_budget) batch = Must(batches.Largest(max_us, max_bytes));
    const Cost cost = has_budget && batch == 0 ? Cost{} : Must(batches.Price(batch));
    Json reply = totals_of(cost);
    reply["batch"] = batch;
    return reply;
  }

  std::map<Json, Estimator> estimators_;
  std::map<std::string, std::map<Json, Loaded>> models_;  // By path, and then by interface.
};

// Keeps one byte more than a line may have, and skips the rest.
bool ReadLine(std::istream& in, std::string& line) {
  line.clear();
  for (int byte = in.rdbuf()->sbumpc(); byte != '\n'; byte = in.rdbuf()->sbumpc()) {
    if (byte == std::char_traits<char>::eof()) return !line.empty();
    if (line.size() <= kMaxLineBytes) line += static_cast<char>(byte);
  }
  return true;
}

Json ParseLine(const std::string& line) {
  if (line.size() > kMaxLineBytes) throw std::runtime_error("the line exceeds 1 MiB");
  return Json::parse(line, [](int depth, Json::parse_event_t, Json&) {
    if (depth > kMaxDepth) throw std::runtime_error("the line nests too deeply");
    return true;
  });
}

}  // namespace

void AnswerQueries(std::istream& in, std::ostream& out) {
  Server server;
  for (std::string line; out && ReadLine(in, line);) {
    if (line.size() <= kMaxLineBytes && line.find_first_not_of(" \t\r") == std::string::npos)
      continue;
    Json id, reply;
    try {
      const Json object = ParseLine(line);
      Fields query(object);
      id = query.Get<Json>("id");
      reply = server.Answer(query);
    } catch (const std::exception& error) {
      reply = {{"error", MessageOf(error)}};
    }
    if (!id.is_null()) reply["id"] = id;
    out << reply.dump(-1, ' ', false, Json::error_handler_t::replace) << '\n' << std::flush;
  }
}

}  // namespace grapnel::cli
