// Grapnel's C++17 interface. It is all inline over grapnel/c_api.h, whose comments hold here too,
// so it ties a program to no compiler or library of ours. Copies of an object share what it holds.

#ifndef GRAPNEL_GRAPNEL_H_
#define GRAPNEL_GRAPNEL_H_

#include <algorithm>
#include <functional>
#include <limits>
#include <map>

#include "grapnel/internal.h"
#include "grapnel/types.h"

namespace grapnel {
inline namespace v1 {

template <typename Handle>
class Shared {
 public:
  explicit Shared(std::shared_ptr<Handle> handle) : handle_(std::move(handle)) {}
  // For the C interface.
  Handle* get() const { return handle_.get(); }

 private:
  std::shared_ptr<Handle> handle_;
};

class Graph;

// A backend's way to run one node. An empty one passes the node on to Grapnel.
using Kernel = std::function<Status(const void* const* inputs, void* const* outputs)>;

struct CustomOp {
  std::string name;
  std::function<Result<std::vector<Tensor>>(const Node&)> infer;
  // Sets macs and flops, and may change bytes or set time_us.
  std::function<void(const Node&, Cost&)> cost = {};
  size_t output_count = 1;
  bool has_effects = false;
};

class Plugins : public Shared<grapnel_plugins> {
 public:
  using Shared::Shared;
  using Pass = std::function<Status(Graph&)>;
  using Backend = std::function<Result<Kernel>(const Node&)>;

  static Result<Plugins> Create() {
    return internal::Make<Plugins>(grapnel_plugins_free, grapnel_plugins_new);
  }

  Status AddOp(CustomOp op) {
    auto* kept = new CustomOp(std::move(op));
    const grapnel_op c{kept->name.c_str(), kept->output_count, kept->infer ? Infer : nullptr,
                       kept->cost ? Price : nullptr, kept->has_effects};
    return internal::Take(grapnel_plugins_add_op(get(), &c, kept, internal::Delete<CustomOp>));
  }
  Status AddPass(const std::string& name, Pass pass) {
    return internal::Take(grapnel_plugins_add_pass(
        get(), name.c_str(), RunPass, new Pass(std::move(pass)), internal::Delete<Pass>));
  }
  Status SetBackend(Backend backend) {
    return internal::Take(grapnel_plugins_set_backend(
        get(), Prepare, new Backend(std::move(backend)), internal::Delete<Backend>));
  }
  Status SetFusedForms(const std::vector<std::string>& forms) {
    return internal::Take(
        grapnel_plugins_set_fused_forms(get(), internal::ToC(forms).data(), forms.size()));
  }

 private:
  static grapnel_error* Infer(void* user, const grapnel_node* node, grapnel_tensor* outputs) {
    return internal::CallBack([&]() -> Status {
      const CustomOp& op = *static_cast<CustomOp*>(user);
      const Result<std::vector<Tensor>> inferred = op.infer(internal::FromC(*node));
      if (!inferred.ok()) return inferred.status();
      if (inferred->size() != op.output_count)
        return {GRAPNEL_INVALID, "its shape function does not give output_count outputs"};
      for (const Tensor& tensor : *inferred) *outputs++ = internal::ToC(tensor);
      return {};
    });
  }
  static bool Price(void* user, const grapnel_node* node, grapnel_cost* cost) {
    const auto price = [&] {
      static_cast<CustomOp*>(user)->cost(internal::FromC(*node), *cost);
      return Status();
    };
    return internal::Take(internal::CallBack(price)).ok();
  }
  static grapnel_error* RunPass(void* user, grapnel_graph* graph);
  static grapnel_error* Prepare(void* user, const grapnel_node* node, grapnel_kernel* kernel) {
    return internal::CallBack([&] {
      Result<Kernel> made = (*static_cast<Backend*>(user))(internal::FromC(*node));
      if (made.ok() && *made)
        *kernel = {RunKernel, new Kernel(std::move(*made)), internal::Delete<Kernel>};
      return made.status();
    });
  }
  static grapnel_error* RunKernel(void* state, const void* const* inputs, void* const* outputs) {
    return internal::CallBack([&] { return (*static_cast<Kernel*>(state))(inputs, outputs); });
  }
};

// As in grapnel_load_options.
struct LoadOptions {
  std::string signature = {};
  std::vector<Tensor> feeds = {}, bindings = {};
  std::vector<std::string> fetches = {};
  std::optional<Plugins> plugins = {};
  bool price_only = false;
  std::string tags = {};
  std::string page_title = {};
};

class Model : public Shared<grapnel_model> {
 public:
  using Shared::Shared;

  static Result<Model> Load(const std::string& path, const LoadOptions& options = {}) {
    return Open(options,
                [&](auto* c, auto** model) { return grapnel_model_load(path.c_str(), c, model); });
  }
  static Result<Model> Parse(std::string_view bytes, const std::string& format,
                             const LoadOptions& options = {}) {
    return Open(options, [&](auto* c, auto** model) {
      return grapnel_model_parse(bytes.data(), bytes.size(), format.c_str(), c, model);
    });
  }

  std::vector<Tensor> inputs() const { return List(grapnel_model_inputs); }
  std::vector<Tensor> outputs() const { return List(grapnel_model_outputs); }

  Result<Model> WithTrips(int64_t trips) const {
    return internal::Make<Model>(grapnel_model_free, [&](grapnel_model** made) {
      return grapnel_model_with_trips(get(), trips, made);
    });
  }
  Result<Model> WithMaxMemory(int64_t bytes) const {
    return internal::Make<Model>(grapnel_model_free, [&](grapnel_model** made) {
      return grapnel_model_with_max_memory(get(), bytes, made);
    });
  }
  Result<Model> WithParallel(const std::string& layout) const {
    return internal::Make<Model>(grapnel_model_free, [&](grapnel_model** made) {
      return grapnel_model_with_parallel(get(), layout.c_str(), made);
    });
  }
  Result<Model> WithFp8Cache() const {
    return internal::Make<Model>(grapnel_model_free, [&](grapnel_model** made) {
      return grapnel_model_with_fp8_cache(get(), made);
    });
  }
  Result<Model> TrainingStep(const TrainingOptions& options = {}) const {
    const auto frozen = internal::ToC(options.frozen), losses = internal::ToC(options.losses);
    const grapnel_training_options c{sizeof(c),
                                     frozen.data(),
                                     frozen.size(),
                                     options.optimizer.c_str(),
                                     options.gpus,
                                     options.gpus_per_node,
                                     options.node_gigabytes_per_second,
                                     losses.data(),
                                     losses.size(),
                                     internal::ToC(options.weight_decay),
                                     options.clip_norm,
                                     options.lora,
                                     options.checkpoint.c_str(),
                                     options.parallel.c_str(),
                                     options.shard.c_str(),
                                     options.micro_batches,
                                     options.global_batch,
                                     options.framework.c_str(),
                                     internal::ToC(options.overlap_tp),
                                     options.fp8_row_scales,
                                     options.tokens,
                                     options.prices.c_str()};
    return internal::Make<Model>(grapnel_model_free, [&](grapnel_model** made) {
      return grapnel_model_training_step(get(), &c, made);
    });
  }
  Result<Model> Quantize(QuantizeOptions how, const Options& options = {},
                         std::string* report = nullptr) const {
    const auto data = internal::ToC(how.data);
    const auto tell = [](void* user, const char* stage, int64_t done, int64_t total) {
      if (const auto& progress = static_cast<QuantizeOptions*>(user)->progress)
        progress(stage, done, total);
    };
    const grapnel_quantize_options c{
        sizeof(c), data.data(),   data.size(),           how.weights.c_str(),
        how.block, how.max_error, how.float_activations, how.explain,
        tell,      &how,          how.full_range};
    internal::Text text(report);
    auto quantized = internal::Make<Model>(grapnel_model_free, [&](grapnel_model** made) {
      return internal::WithOptions(options, [&](auto* common) {
        return grapnel_quantize(get(), &c, common, made, text.place());
      });
    });
    text.Deliver();
    return quantized;
  }
  Result<Model> WithDims(const std::map<std::string, int64_t>& dims) const {
    std::vector<grapnel_dim> c;
    c.reserve(dims.size());
    for (const auto& [name, size] : dims) c.push_back({name.c_str(), size});
    return internal::Make<Model>(grapnel_model_free, [&](grapnel_model** made) {
      return grapnel_model_with_dims(get(), c.data(), c.size(), made);
    });
  }

  Result<Model> Optimize(const Options& options = {}, const std::vector<Tensor>& feeds = {},
                         std::string* report = nullptr) const {
    internal::Text text(report);
    auto optimized = internal::Make<Model>(grapnel_model_free, [&](grapnel_model** made) {
      return internal::WithOptions(options, [&](auto* c) {
        return grapnel_optimize(get(), internal::ToC(feeds).data(), feeds.size(), c, made,
                                text.place());
      });
    });
    text.Deliver();
    return optimized;
  }

  // These four give the report.
  Result<std::string> Capacity(const CapacityOptions& options) const {
    const auto devices = internal::ToC(options.devices);
    const grapnel_capacity_options c{sizeof(c),
                                     devices.data(),
                                     devices.size(),
                                     options.precision.c_str(),
                                     options.input_tokens,
                                     options.output_tokens,
                                     options.lengths.c_str(),
                                     options.batch,
                                     options.concurrency,
                                     options.rate,
                                     options.parallel.c_str(),
                                     options.replicas,
                                     options.prefill_parallel.c_str(),
                                     options.prefill_replicas,
                                     options.server.c_str(),
                                     options.max_step_tokens,
                                     options.max_sequences,
                                     options.memory_fraction,
                                     internal::ToC(options.fp8_cache),
                                     internal::ToC(options.mixed_steps),
                                     options.max_first_token_us,
                                     options.max_per_token_us,
                                     options.statistic.c_str(),
                                     options.max_gpus,
                                     options.prices.c_str(),
                                     options.curve,
                                     options.threads};
    return internal::Reported([&](char** report) { return grapnel_capacity(get(), &c, report); });
  }
  Result<std::string> Compare(const CompareOptions& compared = {}, const Options& options = {},
                              const std::vector<Tensor>& feeds = {}) const {
    const auto devices = internal::ToC(compared.devices),
               precisions = internal::ToC(compared.precisions);
    const grapnel_compare_options lists{
        sizeof(lists),      devices.data(),          devices.size(),          precisions.data(),
        precisions.size(),  compared.batches.data(), compared.batches.size(), compared.max_time_us,
        compared.max_bytes, compared.prices.c_str()};
    return Ask(grapnel_compare, lists, options, feeds);
  }
  Result<std::string> Place(const PlaceOptions& placed, const Options& options = {},
                            const std::vector<Tensor>& feeds = {}) const {
    const auto devices = internal::ToC(placed.devices);
    const grapnel_place_options c{sizeof(c),      devices.data(),
                                  devices.size(), placed.link_gigabytes_per_second,
                                  placed.link_us, placed.max_bytes};
    return Ask(grapnel_place, c, options, feeds);
  }
  Result<std::string> Bench(const BenchOptions& how = {}, const Options& options = {},
                            const std::vector<Tensor>& feeds = {}) const {
    const grapnel_bench_options c{sizeof(c), how.seconds, how.runs, how.profile};
    return Ask(grapnel_bench, c, options, feeds);
  }
  // Adds its layers' times to the profile at `output`, by default this host's own.
  Result<std::string> Calibrate(const std::string& output = "", double seconds = 0,
                                const Options& options = {},
                                const std::vector<Tensor>& feeds = {}) const {
    grapnel_calibrate_options c{};
    c.size = sizeof(c), c.output = output.c_str(), c.seconds = seconds;
    return Ask(grapnel_calibrate_model, c, options, feeds);
  }

  Status Save(const std::string& path) const {
    return internal::Take(grapnel_model_save(get(), path.c_str()));
  }
  Result<std::string> Serialize() const {
    std::string bytes;
    internal::Text text(&bytes);
    size_t size = 0;
    if (grapnel_error* error = grapnel_model_serialize(get(), text.place(), &size))
      return internal::Take(error);
    text.Deliver(size);
    return bytes;
  }

 private:
  template <typename Call, typename How>
  Result<std::string> Ask(Call call, const How& how, const Options& options,
                          const std::vector<Tensor>& feeds) const {
    return internal::Reported([&](char** report) {
      return internal::WithOptions(options, [&](auto* c) {
        return call(get(), internal::ToC(feeds).data(), feeds.size(), &how, c, report);
      });
    });
  }
  template <typename Opener>
  static Result<Model> Open(const LoadOptions& options, const Opener& open) {
    const auto feeds = internal::ToC(options.feeds), bindings = internal::ToC(options.bindings);
    const auto fetches = internal::ToC(options.fetches);
    const grapnel_load_options c{sizeof(c),
                                 options.signature.c_str(),
                                 feeds.data(),
                                 feeds.size(),
                                 bindings.data(),
                                 bindings.size(),
                                 fetches.data(),
                                 fetches.size(),
                                 options.plugins ? options.plugins->get() : nullptr,
                                 options.price_only,
                                 options.tags.c_str(),
                                 options.page_title.c_str()};
    return internal::Make<Model>(grapnel_model_free,
                                 [&](grapnel_model** model) { return open(&c, model); });
  }
  std::vector<Tensor> List(const grapnel_tensor* (*list)(const grapnel_model*, size_t*)) const {
    size_t count = 0;
    const grapnel_tensor* first = list(get(), &count);
    return internal::FromC(first, count);
  }
};

// Gives the report.
inline Result<std::string> Calibrate(const CalibrateOptions& how = {}) {
  const auto timings = internal::ToC(how.timings), cards = internal::ToC(how.cards);
  const grapnel_calibrate_options c{sizeof(c),    how.output.c_str(), how.seconds,
                                    how.threads,  timings.data(),     timings.size(),
                                    cards.data(), cards.size(),       how.credit.c_str()};
  return internal::Reported([&](char** report) { return grapnel_calibrate(&c, report); });
}

class Graph : public Shared<grapnel_graph> {
 public:
  using Shared::Shared;

  static Result<Graph> Create(const std::optional<Plugins>& plugins = {}) {
    return internal::Make<Graph>(grapnel_graph_free, [&](grapnel_graph** made) {
      return grapnel_graph_new(plugins ? plugins->get() : nullptr, made);
    });
  }
  static Result<Graph> From(const Model& model) {
    return internal::Make<Graph>(grapnel_graph_free, [&](grapnel_graph** made) {
      return grapnel_graph_from_model(model.get(), made);
    });
  }

  // An input, or with data a constant.
  Status AddTensor(const Tensor& tensor) {
    const grapnel_tensor c = internal::ToC(tensor);
    return internal::Take(grapnel_graph_add_tensor(get(), &c));
  }
  Status AddNode(const std::string& name, const std::string& op,
                 const std::vector<std::string>& inputs, const Attributes& attributes = {}) {
    std::vector<Tensor> named;
    named.reserve(inputs.size());
    for (const std::string& input : inputs) named.push_back({input});
    return internal::Take(internal::WithNode(name, op, attributes, named, [&](auto* node) {
      return grapnel_graph_add_node(get(), node);
    }));
  }
  Status AddOutput(const std::string& tensor) {
    return internal::Take(grapnel_graph_add_output(get(), tensor.c_str()));
  }
  Status Replace(const std::string& tensor, const std::string& replacement) {
    return internal::Take(grapnel_graph_replace(get(), tensor.c_str(), replacement.c_str()));
  }

  Result<std::vector<Node>> Nodes() const {
    std::vector<Node> nodes;
    const auto append = [](void* list, const grapnel_node* node) {
      return internal::CallBack([&] {
        static_cast<std::vector<Node>*>(list)->push_back(internal::FromC(*node));
        return Status();
      });
    };
    if (grapnel_error* error = grapnel_graph_visit(get(), append, &nodes))
      return internal::Take(error);
    return nodes;
  }
  Result<Model> Finish() const {
    return internal::Make<Model>(grapnel_model_free, [&](grapnel_model** made) {
      return grapnel_graph_finish(get(), made);
    });
  }
};

// The graph is the optimizer's, and lasts only for the call.
inline grapnel_error* Plugins::RunPass(void* user, grapnel_graph* graph) {
  return internal::CallBack([&] {
    Graph lent(std::shared_ptr<grapnel_graph>(graph, [](grapnel_graph*) {}));
    return (*static_cast<Pass*>(user))(lent);
  });
}

class Batches : public Shared<grapnel_batches> {
 public:
  using Shared::Shared;

  Result<Cost> Price(int64_t batch) const {
    Cost cost{};
    return internal::Take(grapnel_batches_price(get(), batch, &cost), cost);
  }
  Result<int64_t> Largest(double max_time_us,
                          int64_t max_bytes = std::numeric_limits<int64_t>::max()) const {
    int64_t batch = 0;
    return internal::Take(grapnel_batches_largest(get(), max_time_us, max_bytes, &batch), batch);
  }
};

class Estimator : public Shared<grapnel_estimator> {
 public:
  using Shared::Shared;

  static Result<Estimator> Create(const Options& options = {}) {
    return internal::Make<Estimator>(grapnel_estimator_free, [&](grapnel_estimator** made) {
      return internal::WithOptions(options,
                                   [&](auto* c) { return grapnel_estimator_new(c, made); });
    });
  }
  static Result<Estimator> Parse(const std::string& text) {
    return internal::Make<Estimator>(grapnel_estimator_free, [&](grapnel_estimator** made) {
      return grapnel_estimator_parse(text.c_str(), made);
    });
  }
  Result<std::string> Serialize() const {
    std::string whole;
    internal::Text text(&whole);
    if (grapnel_error* error = grapnel_estimator_serialize(get(), text.place()))
      return internal::Take(error);
    text.Deliver();
    return whole;
  }

  int64_t memory_bytes() const { return grapnel_estimator_memory_bytes(get()); }

  Result<Cost> PriceOp(const std::string& op, const std::vector<Tensor>& inputs,
                       const Attributes& attributes = {}) const {
    Cost cost{};
    const auto price = [&](auto* node) { return grapnel_price_op(get(), node, &cost); };
    return internal::Take(internal::WithNode(op, op, attributes, inputs, price), cost);
  }
  Result<Cost> Price(const Model& model, const std::vector<Tensor>& feeds = {},
                     std::string* report = nullptr) const {
    Cost cost{};
    internal::Text text(report);
    auto priced =
        internal::Take(grapnel_price_model(get(), model.get(), internal::ToC(feeds).data(),
                                           feeds.size(), &cost, text.place()),
                       cost);
    text.Deliver();
    return priced;
  }
  // Gives the report.
  Result<std::string> Diff(const Model& before, const Model& after,
                           const std::vector<Tensor>& feeds = {},
                           std::optional<double> max_slowdown = {}) const {
    return internal::Reported([&](char** report) {
      return grapnel_diff(get(), before.get(), after.get(), internal::ToC(feeds).data(),
                          feeds.size(), internal::ToC(max_slowdown), report);
    });
  }
  Result<Batches> BatchesOf(const Model& model, const std::vector<Tensor>& feeds = {}) const {
    return internal::Make<Batches>(grapnel_batches_free, [&](grapnel_batches** made) {
      return grapnel_batches_new(get(), model.get(), internal::ToC(feeds).data(), feeds.size(),
                                 made);
    });
  }
};

// Any thread may cancel the runs that were given it. It stays cancelled.
class Cancellation {
 public:
  void Cancel() { __atomic_store_n(&flag_, 1, __ATOMIC_RELAXED); }

 private:
  friend class Session;
  int32_t flag_ = 0;
};

// The outputs of a run, whose memory lives as long as this or a copy of it.
class Results : public Shared<grapnel_results> {
 public:
  using Shared::Shared;
  std::vector<Buffer> outputs;
};

class Session : public Shared<grapnel_session> {
 public:
  using Shared::Shared;

  static Result<Session> Create(const Model& model, const Options& options = {}) {
    Result<Session> session =
        internal::Make<Session>(grapnel_session_free, [&](grapnel_session** made) {
          return internal::WithOptions(
              options, [&](auto* c) { return grapnel_session_new(model.get(), c, made); });
        });
    if (session.ok()) session->outputs_ = model.outputs();
    return session;
  }

  // See grapnel_session_with_state(). The pairs are inputs and outputs, and Compute() leaves those
  // outputs out.
  Result<Session> WithState(const std::map<std::string, std::string>& pairs = {}) const {
    std::vector<grapnel_carry> carries;
    carries.reserve(pairs.size());
    for (const auto& [input, output] : pairs)
      carries.push_back({input.c_str(), output.c_str(), {}});
    Result<Session> session =
        internal::Make<Session>(grapnel_session_free, [&](grapnel_session** made) {
          return grapnel_session_with_state(get(), carries.data(), carries.size(), made);
        });
    if (!session.ok()) return session;
    size_t count = 0;
    const grapnel_carry* kept = grapnel_session_state(session->get(), &count);
    for (const Tensor& output : outputs_) {
      if (std::none_of(kept, kept + count,
                       [&](const grapnel_carry& carry) { return output.name == carry.output; }))
        session->outputs_.push_back(output);
    }
    return session;
  }
  // By input. The values last until the next run.
  std::vector<Tensor> State() const {
    size_t count = 0;
    const grapnel_carry* kept = grapnel_session_state(get(), &count);
    std::vector<grapnel_tensor> values;
    for (size_t i = 0; i < count; ++i) {
      if (kept[i].value.name != nullptr) values.push_back(kept[i].value);
    }
    return internal::FromC<Tensor>(values.data(), values.size());
  }

  // Compiles for these inputs, and describes every output. Give each its data, and pass it to
  // Run().
  Result<std::vector<Buffer>> Prepare(const std::vector<Tensor>& inputs) const {
    std::vector<grapnel_tensor> outputs = internal::ToC(outputs_);
    if (grapnel_error* error = grapnel_session_prepare(
            get(), internal::ToC(inputs).data(), inputs.size(), outputs.data(), outputs.size()))
      return internal::Take(error);
    return internal::FromC<Buffer>(outputs.data(), outputs.size());
  }
  Status Run(const std::vector<Tensor>& inputs, const std::vector<Buffer>& outputs,
             const Cancellation* cancellation = nullptr) const {
    return internal::Take(grapnel_session_run(
        get(), internal::ToC(inputs).data(), inputs.size(), internal::ToC(outputs).data(),
        outputs.size(), cancellation != nullptr ? &cancellation->flag_ : nullptr));
  }
  // Gives every output, whatever its sizes turn out to be. Those in `given` are written there.
  Result<Results> Compute(const std::vector<Tensor>& inputs, std::vector<Buffer> given = {},
                          const Cancellation* cancellation = nullptr) const {
    for (const Tensor& output : outputs_) {
      const auto is_it = [&](const Buffer& buffer) { return buffer.name == output.name; };
      if (std::none_of(given.begin(), given.end(), is_it)) given.push_back({output.name});
    }
    std::vector<grapnel_tensor> outputs = internal::ToC(given);
    Result<Results> results =
        internal::Make<Results>(grapnel_results_free, [&](grapnel_results** made) {
          return grapnel_session_compute(
              get(), internal::ToC(inputs).data(), inputs.size(), outputs.data(), outputs.size(),
              cancellation != nullptr ? &cancellation->flag_ : nullptr, made);
        });
    if (results.ok()) results->outputs = internal::FromC<Buffer>(outputs.data(), outputs.size());
    return results;
  }
  // The data of `inputs` and `outputs` is on the card; see grapnel_session_run_on_card().
  Status RunOnCard(const std::vector<Tensor>& inputs, const std::vector<Tensor>& host_inputs,
                   const std::vector<Buffer>& outputs, void* stream = nullptr) const {
    return internal::Take(grapnel_session_run_on_card(
        get(), internal::ToC(inputs).data(), inputs.size(), internal::ToC(host_inputs).data(),
        host_inputs.size(), internal::ToC(outputs).data(), outputs.size(), stream));
  }

 private:
  std::vector<Tensor> outputs_;
};

}  // namespace v1
}  // namespace grapnel

#endif  // GRAPNEL_GRAPNEL_H_
