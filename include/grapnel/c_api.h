// Grapnel's C interface, which grapnel/grapnel.h wraps for C++. docs/library.md is the guide.
//
// A function that returns a grapnel_error* returns NULL on success; free any other result. What a
// function is given is copied or used only during the call, unless it says otherwise. Options may
// be NULL. A `report` may be NULL, or else gets JSON to pass to grapnel_free().

#ifndef GRAPNEL_C_API_H_
#define GRAPNEL_C_API_H_

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define GRAPNEL_VERSION "2.0.0"
#define GRAPNEL_MAX_RANK 32

// Of the library that is loaded.
const char* grapnel_version(void);
void grapnel_free(void* bytes);

// Errors

typedef enum grapnel_code {
  GRAPNEL_OK,
  GRAPNEL_INVALID,
  GRAPNEL_NOT_FOUND,    // A file.
  GRAPNEL_UNSUPPORTED,  // Valid, but past what Grapnel does.
  GRAPNEL_EXHAUSTED,    // Memory or disk.
  GRAPNEL_CANCELLED,
  GRAPNEL_FAILED,
} grapnel_code;

typedef struct grapnel_error grapnel_error;

// For a callback to return.
grapnel_error* grapnel_error_new(grapnel_code code, const char* message);
grapnel_code grapnel_error_code(const grapnel_error* error);
const char* grapnel_error_message(const grapnel_error* error);
void grapnel_error_free(grapnel_error* error);

// Tensors, nodes and costs

typedef enum grapnel_dtype {
  GRAPNEL_UNKNOWN,
  GRAPNEL_BOOL,
  GRAPNEL_I8,
  GRAPNEL_I16,
  GRAPNEL_I32,
  GRAPNEL_I64,
  GRAPNEL_U8,
  GRAPNEL_U16,
  GRAPNEL_F16,
  GRAPNEL_F32,
  GRAPNEL_F64,
  GRAPNEL_QI8,
  GRAPNEL_U32,
  GRAPNEL_U64,
  GRAPNEL_BF16,
  GRAPNEL_I4,  // These two take a byte for each element.
  GRAPNEL_U4,
} grapnel_dtype;

typedef struct grapnel_tensor {
  const char* name;
  grapnel_dtype dtype;
  int32_t rank;  // A rank or a size of -1 is unknown.
  int64_t sizes[GRAPNEL_MAX_RANK];
  void* data;  // Dense and row-major, or NULL for no values. Only a run's outputs are written.
} grapnel_tensor;

typedef struct grapnel_attribute {
  const char* name;
  const char* value;  // As in "true", "0.1", "same" or "2,2".
} grapnel_attribute;

// docs/ops.md lists the ops, with their operands and attributes.
typedef struct grapnel_node {
  const char* name;
  const char* op;
  const grapnel_attribute* attributes;
  size_t attribute_count;
  const grapnel_tensor* inputs;  // Constants have data.
  size_t input_count;
  // Grapnel sets the rest in the nodes that it shows.
  const grapnel_tensor* outputs;
  size_t output_count;
  const char* form;  // The op and what is fused into it, as in "conv+bias+relu".
} grapnel_node;

typedef struct grapnel_cost {
  // If some work is unknown, high_us is infinite, and the other figures are lower bounds.
  double time_us, low_us, high_us;
  int64_t macs, flops, bytes;
  int64_t peak_bytes;
} grapnel_cost;

// Options. Zero is every field's default, except that `size` must be the struct's sizeof.

typedef struct grapnel_plugins grapnel_plugins;

typedef struct grapnel_load_options {
  size_t size;
  const char* signature;
  const grapnel_tensor* feeds;  // The graph starts here. They serve to price and to verify.
  size_t feed_count;
  const grapnel_tensor* bindings;  // These become constants. An f64 scalar fits any tensor.
  size_t binding_count;
  const char* const* fetches;  // The graph ends here.
  size_t fetch_count;
  const grapnel_plugins* plugins;  // The model keeps them through every later step.
  bool price_only;                 // Reads no large weights. The model can then only be priced.
  const char* tags;                // Of a SavedModel's MetaGraph, as in "serve,gpu".
  // With one, the reports of pricing, a diff, capacity, optimizing, quantizing and profiling also
  // have a `page`: the command line's --report, as text.
  const char* page_title;
} grapnel_load_options;

typedef struct grapnel_options {
  size_t size;
  // To price or optimize: "cpu", a built-in card or a profile's path. To run: "cpu", "reference",
  // "cuda", or "cuda:N" for another card than the first.
  const char* device;
  // "fp32", "tf32", "fp16" or "bf16", on a CPU also "int8", and to price a card also "int8", "fp8",
  // "int4" or "fp4"
  const char* precision;
  const char* const* disabled_passes;
  size_t disabled_pass_count;
  int32_t threads;
  bool no_optimize;
  bool no_winograd;
  // Only grapnel_optimize() reads the next five.
  bool no_verify;
  bool fix_shapes;
  const char* target;  // "standard", "cpu" or "cuda"
  double tolerance;
  bool require_verify;  // Fails unless every op was checked.
  // To price on a card: "fused" for a graph runtime, "eager" for PyTorch op by op, or "compiled".
  const char* runtime;
  int32_t opset;    // That grapnel_optimize() raises an ONNX model to.
  bool fp16_cache;  // A session with a state keeps a decoder's f32 keys and values in f16.
} grapnel_options;

typedef struct grapnel_compare_options {
  size_t size;
  const char* const* devices;  // Without any, those that have a price, or else all built-in cards.
  size_t device_count;
  const char* const* precisions;  // Without any, fp32 and fp16.
  size_t precision_count;
  const int64_t* batches;  // Without any, the model as it is fed.
  size_t batch_count;
  double max_time_us;  // Zero for no limit, as is the next.
  int64_t max_bytes;
  const char* prices;  // The path of a CSV file with each device's cost for an hour.
} grapnel_compare_options;

// docs/cli.md has each as a flag of `grapnel capacity`.
typedef struct grapnel_capacity_options {
  size_t size;
  const char* const* devices;  // Without any, those that have a price, or else all built-in cards.
  size_t device_count;
  const char* precision;  // Of the weights. By default they are as the model's files have them.
  int64_t input_tokens, output_tokens;
  const char* lengths;  // In place of those two, the path of a CSV file of requests.
  int64_t batch, concurrency;
  double rate;           // Requests a second. At most one of these three is set.
  const char* parallel;  // Of one replica, as in "tp=4,pp=2".
  int64_t replicas;
  const char* prefill_parallel;  // These two give the prompts to workers of their own.
  int64_t prefill_replicas;
  const char* server;  // "vllm", "trtllm" or "sglang"
  int64_t max_step_tokens, max_sequences;
  double memory_fraction;
  const bool *fp8_cache, *mixed_steps;  // NULL leaves each to the model and the server.
  double max_first_token_us, max_per_token_us;
  const char* statistic;  // That those two limit: "mean", "p50", "p90", "p95" or "p99".
  int64_t max_gpus;       // By default 4096.
  const char* prices;     // The path of a CSV file with each card's cost for an hour.
  bool curve;             // Also gives throughput against latency, as a search always does.
  int32_t threads;
} grapnel_capacity_options;

typedef struct grapnel_place_options {
  size_t size;
  const char* const* devices;  // The inputs and the outputs are on the first.
  size_t device_count;
  double link_gigabytes_per_second, link_us;
  int64_t max_bytes;  // Of each device.
} grapnel_place_options;

typedef struct grapnel_bench_options {
  size_t size;
  double seconds;  // By default 2.
  int32_t runs;    // The least number; by default 5.
  bool profile;    // Times each node too.
} grapnel_bench_options;

typedef struct grapnel_calibrate_options {
  size_t size;
  const char* output;  // By default, where the device "cpu" is looked for.
  double seconds;
  int32_t threads;
  const char* const* timings;  // The paths of CSV files to fit a card to. Nothing is measured.
  size_t timing_count;
  const char* const* cards;  // The devices whose rows are kept.
  size_t card_count;
  const char* credit;
} grapnel_calibrate_options;

typedef struct grapnel_training_options {
  size_t size;
  const char* const* frozen;  // Patterns for the names of weights, with * and ? as in a shell.
  size_t frozen_count;
  const char* optimizer;  // "sgd", "momentum", "adam" or "adamw"
  // Only a price reads these three. By default there is one card, with the links of its file.
  int64_t gpus, gpus_per_node;
  double node_gigabytes_per_second;
  const char* const* losses;  // The outputs whose sum is minimized, if that is not clear.
  size_t loss_count;
  const double* weight_decay;  // NULL for the optimizer's own.
  double clip_norm;            // The most that the norm of all gradients may be.
  int64_t lora;                // The rank of the adapters that are trained in place of the weights.
  const char* checkpoint;      // "none", "attention", "selective" or "layers"
  // Only a price reads the rest; see docs/sharded_training.md.
  const char* parallel;  // As in "tp=8,pp=4", or "auto".
  const char* shard;     // "none", "optimizer", "gradients" or "all"
  int64_t micro_batches, global_batch;
  const char* framework;
  const bool* overlap_tp;  // NULL for the framework's own way.
  bool fp8_row_scales;
  double tokens;       // Of a whole run, whose days and cost the report then has.
  const char* prices;  // The path of a CSV file with each card's cost for an hour.
} grapnel_training_options;

typedef struct grapnel_quantize_options {
  size_t size;
  // An array for each input, with samples along its first axis. Without any, only the weights are
  // quantized, and the error is not measured.
  const grapnel_tensor* data;
  size_t data_count;
  const char* weights;  // "int8" or "int4"
  int64_t block;        // How many 4-bit weights share a scale; by default 32.
  double max_error;     // Of the outputs' standard deviation; by default 0.1.
  bool float_activations;
  bool explain;  // Measures each layer's error for the report.
  void (*progress)(void* user, const char* stage, int64_t done, int64_t total);
  void* user;
  // Weights of up to 127 and not 64, which saturate in other runtimes without VNNI.
  bool full_range;
} grapnel_quantize_options;

// Models never change, and any number of threads may share one. What is made from a model does not
// need it to stay, and once it is loaded it does not need its files.

typedef struct grapnel_model grapnel_model;

grapnel_error* grapnel_model_load(const char* path, const grapnel_load_options* options,
                                  grapnel_model** model);
// `format` is "pb", "pbtxt", "meta" or "onnx". Grapnel's own format is told by its first bytes.
grapnel_error* grapnel_model_parse(const void* bytes, size_t size, const char* format,
                                   const grapnel_load_options* options, grapnel_model** model);
// These last as long as the model.
const grapnel_tensor* grapnel_model_inputs(const grapnel_model* model, size_t* count);
const grapnel_tensor* grapnel_model_outputs(const grapnel_model* model, size_t* count);
// In the format that it came from, or in Grapnel's if it was built or has fused ops.
grapnel_error* grapnel_model_save(const grapnel_model* model, const char* path);
// The same as one file, which for any of TensorFlow's formats is a GraphDef. See grapnel_free().
grapnel_error* grapnel_model_serialize(const grapnel_model* model, char** bytes, size_t* size);
void grapnel_model_free(grapnel_model* model);

typedef struct grapnel_dim {
  const char* name;  // That the model gives to a size of its inputs, such as "batch".
  int64_t size;
} grapnel_dim;

// A model that shares this one's weights, and is priced and verified at these sizes.
grapnel_error* grapnel_model_with_dims(const grapnel_model* model, const grapnel_dim* dims,
                                       size_t dim_count, grapnel_model** sized);

// The same for a model whose loops are priced at this many trips, where sizes do not give them.
grapnel_error* grapnel_model_with_trips(const grapnel_model* model, int64_t trips,
                                        grapnel_model** counted);

// The same for a model that computes values again where that is what it takes to fit in so many
// bytes. Pricing, optimizing or running it fails as exhausted if nothing fits.
grapnel_error* grapnel_model_with_max_memory(const grapnel_model* model, int64_t bytes,
                                             grapnel_model** bounded);

// The same for a model that is priced on several cards, in a layout such as "tp=4,pp=2".
grapnel_error* grapnel_model_with_parallel(const grapnel_model* model, const char* layout,
                                           grapnel_model** sharded);

// The same for a decoder whose keys and values are priced at a byte each on a card.
grapnel_error* grapnel_model_with_fp8_cache(const grapnel_model* model, grapnel_model** narrowed);

// One training step of a forward model; see docs/training.md.
grapnel_error* grapnel_model_training_step(const grapnel_model* model,
                                           const grapnel_training_options* options,
                                           grapnel_model** step);

// Of `options`, it reads the device, the threads and the target. See docs/quantization.md.
grapnel_error* grapnel_quantize(const grapnel_model* model, const grapnel_quantize_options* how,
                                const grapnel_options* options, grapnel_model** quantized,
                                char** report);

// `feeds` give inputs their shapes or values, here and below.
grapnel_error* grapnel_optimize(const grapnel_model* model, const grapnel_tensor* feeds,
                                size_t feed_count, const grapnel_options* options,
                                grapnel_model** optimized, char** report);

// Prices the model on many devices, precisions and batches, whatever `options` says of those.
grapnel_error* grapnel_compare(const grapnel_model* model, const grapnel_tensor* feeds,
                               size_t feed_count, const grapnel_compare_options* compared,
                               const grapnel_options* options, char** report);

// How fast a language model is served, or the cheapest cards that serve it fast enough. The model
// keeps the prices of each card and layout, so later questions about those are quick.
grapnel_error* grapnel_capacity(const grapnel_model* model, const grapnel_capacity_options* options,
                                char** report);

// These three do what the commands of their names do.
grapnel_error* grapnel_place(const grapnel_model* model, const grapnel_tensor* feeds,
                             size_t feed_count, const grapnel_place_options* placed,
                             const grapnel_options* options, char** report);
grapnel_error* grapnel_bench(const grapnel_model* model, const grapnel_tensor* feeds,
                             size_t feed_count, const grapnel_bench_options* how,
                             const grapnel_options* options, char** report);
grapnel_error* grapnel_calibrate(const grapnel_calibrate_options* how, char** report);
// Measures only this model's layers, and adds them to the profile.
grapnel_error* grapnel_calibrate_model(const grapnel_model* model, const grapnel_tensor* feeds,
                                       size_t feed_count, const grapnel_calibrate_options* how,
                                       const grapnel_options* options, char** report);

// Estimators and batch pricers never change either, and may be shared.

typedef struct grapnel_estimator grapnel_estimator;
typedef struct grapnel_batches grapnel_batches;

grapnel_error* grapnel_estimator_new(const grapnel_options* options, grapnel_estimator** estimator);
// Text from which any machine gives the same prices. See grapnel_free().
grapnel_error* grapnel_estimator_serialize(const grapnel_estimator* estimator, char** text);
grapnel_error* grapnel_estimator_parse(const char* text, grapnel_estimator** estimator);
int64_t grapnel_estimator_memory_bytes(const grapnel_estimator* estimator);
void grapnel_estimator_free(grapnel_estimator* estimator);

// Operands need data only where they give sizes or axes. It leaves peak_bytes zero.
grapnel_error* grapnel_price_op(const grapnel_estimator* estimator, const grapnel_node* node,
                                grapnel_cost* cost);
// The report's advice takes a few more prices, so a caller that needs only `cost` should pass NULL.
grapnel_error* grapnel_price_model(const grapnel_estimator* estimator, const grapnel_model* model,
                                   const grapnel_tensor* feeds, size_t feed_count,
                                   grapnel_cost* cost, char** report);

// Lines up the steps of two models, as `grapnel diff` does. Both get the feeds. `max_slowdown` may
// be NULL, or else is a share such as 0.05. Exceeding it is no error: the report's `passed` is
// false.
grapnel_error* grapnel_diff(const grapnel_estimator* estimator, const grapnel_model* before,
                            const grapnel_model* after, const grapnel_tensor* feeds,
                            size_t feed_count, const double* max_slowdown, char** report);

// Prices a model at any batch, as grapnel_price_model() would. Later calls reuse earlier work.
grapnel_error* grapnel_batches_new(const grapnel_estimator* estimator, const grapnel_model* model,
                                   const grapnel_tensor* feeds, size_t feed_count,
                                   grapnel_batches** batches);
grapnel_error* grapnel_batches_price(const grapnel_batches* batches, int64_t batch,
                                     grapnel_cost* cost);
// Zero if no batch is within both limits. With unknown work, any other answer is an error.
grapnel_error* grapnel_batches_largest(const grapnel_batches* batches, double max_time_us,
                                       int64_t max_bytes, int64_t* batch);
void grapnel_batches_free(grapnel_batches* batches);

// A session folds and packs its model's weights once, and plans a run for each set of input shapes
// that it meets. Threads that share one run at once as far as there are cores, and else take turns.
// Making it fails if an op that every run needs has no kernel.

typedef struct grapnel_session grapnel_session;

grapnel_error* grapnel_session_new(const grapnel_model* model, const grapnel_options* options,
                                   grapnel_session** session);
// Compiles, and fills in the type and sizes of the named outputs. Inputs need data only where it
// decides a shape or a branch. If only a run can tell an output's sizes, this makes one.
grapnel_error* grapnel_session_prepare(grapnel_session* session, const grapnel_tensor* inputs,
                                       size_t input_count, grapnel_tensor* outputs,
                                       size_t output_count);
// Outputs must have those types and sizes, and overlap nothing. `cancel` may be NULL. Once another
// thread stores a nonzero value there atomically, the run stops before its next node.
grapnel_error* grapnel_session_run(grapnel_session* session, const grapnel_tensor* inputs,
                                   size_t input_count, const grapnel_tensor* outputs,
                                   size_t output_count, const int32_t* cancel);
// The same for outputs whose sizes need not be known. Each that has no data gets its type, its
// sizes, and memory that lives until `results` is freed.
typedef struct grapnel_results grapnel_results;
grapnel_error* grapnel_session_compute(grapnel_session* session, const grapnel_tensor* inputs,
                                       size_t input_count, grapnel_tensor* outputs,
                                       size_t output_count, const int32_t* cancel,
                                       grapnel_results** results);
void grapnel_results_free(grapnel_results* results);

typedef struct grapnel_carry {
  const char *input, *output;
  grapnel_tensor value;  // Grapnel sets it, once there is one.
} grapnel_carry;
// A session that shares this one's kernels, and feeds each of these inputs from that output of its
// last run, unless the caller feeds it. Without any, it pairs NAME with NAME.next, and past with
// present. Each starts as its default, or as zeros with no length. Its runs take turns.
grapnel_error* grapnel_session_with_state(const grapnel_session* session,
                                          const grapnel_carry* carries, size_t carry_count,
                                          grapnel_session** stateful);
// The list and its values last until the session's next call.
const grapnel_carry* grapnel_session_state(grapnel_session* session, size_t* count);
// Runs a session of the device "cuda" on `inputs` and `outputs` whose data is in the card's memory.
// `host_inputs` are the others, among them any that decides a shape or a branch. The run follows
// the work that is on `stream`, a cudaStream_t, and the stream's later work follows the run, so it
// may not have ended when this returns. An output may have the memory of an input, unless the model
// returns that input as it is.
grapnel_error* grapnel_session_run_on_card(grapnel_session* session, const grapnel_tensor* inputs,
                                           size_t input_count, const grapnel_tensor* host_inputs,
                                           size_t host_input_count, const grapnel_tensor* outputs,
                                           size_t output_count, void* stream);
void grapnel_session_free(grapnel_session* session);

// Graphs are models that one thread may read and edit. The outputs of node "n" are "n", "n:1", ...

typedef struct grapnel_graph grapnel_graph;
typedef grapnel_error* (*grapnel_visitor)(void* user, const grapnel_node* node);

grapnel_error* grapnel_graph_new(const grapnel_plugins* plugins, grapnel_graph** graph);
grapnel_error* grapnel_graph_from_model(const grapnel_model* model, grapnel_graph** graph);
// An input, or with data a constant.
grapnel_error* grapnel_graph_add_tensor(grapnel_graph* graph, const grapnel_tensor* tensor);
// Of its inputs, only the names are read.
grapnel_error* grapnel_graph_add_node(grapnel_graph* graph, const grapnel_node* node);
grapnel_error* grapnel_graph_add_output(grapnel_graph* graph, const char* tensor);
// What read one tensor reads the other, except that tensor's own node. Unread nodes go at the end.
grapnel_error* grapnel_graph_replace(grapnel_graph* graph, const char* tensor,
                                     const char* replacement);
// Producers first. The ops "input", "constant" and "output" are among them. A constant's data lasts
// as long as the graph.
grapnel_error* grapnel_graph_visit(const grapnel_graph* graph, grapnel_visitor visit, void* user);
grapnel_error* grapnel_graph_finish(const grapnel_graph* graph, grapnel_model** model);
void grapnel_graph_free(grapnel_graph* graph);

// Plugins. Callbacks come on the threads that call Grapnel, perhaps on several at once. `release`
// may be NULL, or else gets `user` once nothing will call back, even if registering failed.

typedef struct grapnel_op {
  const char* name;  // As TensorFlow has it, or ONNX's domain, a dot and its type.
  size_t output_count;
  // Fills in each output's dtype, rank and sizes. Sizes of the inputs may be unknown.
  grapnel_error* (*infer)(void* user, const grapnel_node* node, grapnel_tensor* outputs);
  // Sets macs and flops, and may change bytes or set time_us. False, or NULL, for an unknown cost.
  bool (*cost)(void* user, const grapnel_node* node, grapnel_cost* cost);
  bool has_effects;  // Otherwise equal nodes may be merged.
} grapnel_op;

typedef struct grapnel_kernel {
  grapnel_error* (*run)(void* state, const void* const* inputs, void* const* outputs);
  void* state;
  void (*release)(void* state);
} grapnel_kernel;

typedef grapnel_error* (*grapnel_pass)(void* user, grapnel_graph* graph);
// Offered each node, with its sizes known. Leaving `run` NULL passes the node on to Grapnel.
typedef grapnel_error* (*grapnel_backend)(void* user, const grapnel_node* node,
                                          grapnel_kernel* kernel);

grapnel_error* grapnel_plugins_new(grapnel_plugins** plugins);
grapnel_error* grapnel_plugins_add_op(grapnel_plugins* plugins, const grapnel_op* op, void* user,
                                      void (*release)(void* user));
// It runs after the clean-up passes, and before any fusion.
grapnel_error* grapnel_plugins_add_pass(grapnel_plugins* plugins, const char* name,
                                        grapnel_pass pass, void* user, void (*release)(void* user));
grapnel_error* grapnel_plugins_set_backend(grapnel_plugins* plugins, grapnel_backend backend,
                                           void* user, void (*release)(void* user));
// The optimizer then makes only these, such as "conv+bias+relu".
grapnel_error* grapnel_plugins_set_fused_forms(grapnel_plugins* plugins, const char* const* forms,
                                               size_t count);
void grapnel_plugins_free(grapnel_plugins* plugins);

#ifdef __cplusplus
}
#endif

#endif  // GRAPNEL_C_API_H_
