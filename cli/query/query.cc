#include "cli/query/query.h"

#include <cmath>
#include <iostream>
#include <list>
#include <map>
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
    } else {
      T converted = value.get<T>();
      if constexpr (std::is_integral_v<T>) {
        if (Json(converted) != value)
          throw std::runtime_error(value.dump() + " is not an integer in range");
      } else if constexpr (std::is_same_v<T, std::string>) {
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
    if (!query.Has("unload"))
      throw std::runtime_error("a query needs one of op, model, compare and unload");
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
    const TrainingOptions training{query.Get<std::vector<std::string>>("freeze"),
                                   query.Get<std::string>("optimizer"),
                                   query.Get<int64_t>("gpus", 1),
                                   query.Get<int64_t>("gpus_per_node", 8),
                                   query.Get("node_gbps", 50.0),
                                   query.Get<std::vector<std::string>>("loss")};
    if (!trains && (!training.losses.empty() || !training.frozen.empty() ||
                    !training.optimizer.empty() || training.gpus != 1))
      throw std::runtime_error("loss, freeze, optimizer and gpus need train");
    Json load_key = {options.signature,      options.tags,
                     options.fetches,        trains,
                     training.losses,        training.frozen,
                     training.optimizer,     training.gpus,
                     training.gpus_per_node, training.node_gigabytes_per_second};
    for (const auto& [name, shape] : shapes) {
      feeds.push_back({name, GRAPNEL_UNKNOWN, Fields::Reading("feeds: " + name, [&] {
                         return Fields::As<std::vector<int64_t>>(shape);
                       })});
      options.feeds.push_back({.name = name, .ranked = false});
      load_key.push_back(name);
    }
    const auto open = [&]() -> Loaded& {
      if (!models_.contains(path) || !models_[path].contains(load_key)) {
        Loaded loaded{Must(Model::Load(path, options))};
        if (trains) loaded.model = Must(loaded.model.TrainingStep(training));
        models_[path].emplace(load_key, std::move(loaded));
      }
      return models_[path].at(load_key);
    };
    const auto sized = [&] {
      std::map<std::string, int64_t> sizes;
      for (const auto& [name, size] : dims)
        sizes[name] = Fields::Reading("dims: " + name, [&] { return Fields::As<int64_t>(size); });
      const Model model = has_trips ? Must(open().model.WithTrips(trips)) : open().model;
      return sizes.empty() ? model : Must(model.WithDims(sizes));
    };
    if (query.Has("compare")) {
      const CompareOptions compared = CompareOptionsOf(query);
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
    const bool lists_nodes = query.Get("nodes", false);
    query.CheckAllAsked();

    if (!has_budget && !query.Has("batch")) {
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
    Json reply = CostJson(cost, priced);
    reply["fits"] = estimator.memory_bytes() == 0 || cost.peak_bytes <= estimator.memory_bytes();
    reply["peak_bytes"] = cost.peak_bytes;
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
