// Uses the functions of the C interface as docs/library.md does. Its arguments are the example
// model and a scratch file.
#include <grapnel/c_api.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void Expect(int holds, const char* what) {
  if (holds) return;
  fprintf(stderr, "failed: %s\n", what);
  exit(1);
}
static void Succeed(grapnel_error* error) { Expect(error == NULL, grapnel_error_message(error)); }
#define EXPECT(condition) Expect(condition, #condition)

static void UseErrors(void) {
  grapnel_error* error = grapnel_error_new(GRAPNEL_CANCELLED, "why");
  EXPECT(grapnel_error_code(error) == GRAPNEL_CANCELLED);
  EXPECT(strcmp(grapnel_error_message(error), "why") == 0);
  grapnel_error_free(error);
  EXPECT(strcmp(grapnel_version(), GRAPNEL_VERSION) == 0);
}

static void UsePrices(const grapnel_model* model) {
  const grapnel_options options = {sizeof(options), "a100", "fp16"};
  grapnel_estimator *first = NULL, *card = NULL;
  char *stored = NULL, *report = NULL;
  Succeed(grapnel_estimator_new(&options, &first));
  Succeed(grapnel_estimator_serialize(first, &stored));
  Succeed(grapnel_estimator_parse(stored, &card));
  grapnel_free(stored);
  grapnel_estimator_free(first);

  const grapnel_tensor factors[] = {{"a", GRAPNEL_F32, 2, {2, 3}}, {"b", GRAPNEL_F32, 2, {3, 5}}};
  const grapnel_node product = {"y", "matmul", NULL, 0, factors, 2};
  grapnel_cost cost, at_four;
  Succeed(grapnel_price_op(card, &product, &cost));
  EXPECT(cost.macs == 30 && cost.low_us <= cost.time_us && cost.time_us <= cost.high_us);

  const grapnel_tensor images = {"image", GRAPNEL_F32, 4, {4, 56, 56, 4}};
  Succeed(grapnel_price_model(card, model, &images, 1, &cost, &report));
  EXPECT(cost.peak_bytes > 0 && strstr(report, "\"critical_path\"") != NULL);
  grapnel_free(report);

  grapnel_batches* batches = NULL;
  int64_t largest = 0;
  Succeed(grapnel_batches_new(card, model, NULL, 0, &batches));
  Succeed(grapnel_batches_price(batches, 4, &at_four));
  EXPECT(at_four.macs == cost.macs && grapnel_estimator_memory_bytes(card) > cost.peak_bytes);
  Succeed(grapnel_batches_largest(batches, 1e12, at_four.peak_bytes, &largest));
  EXPECT(largest == 4);
  grapnel_batches_free(batches);
  grapnel_estimator_free(card);
}

static void UseFiles(const grapnel_model* model, const char* scratch) {
  const grapnel_options options = {.size = sizeof(options), .target = "cpu", .tolerance = 1e-4};
  grapnel_model *optimized = NULL, *parsed = NULL;
  char *report = NULL, *bytes = NULL;
  size_t size = 0, count = 0;
  Succeed(grapnel_optimize(model, NULL, 0, &options, &optimized, &report));
  EXPECT(strstr(report, "\"passed\"") != NULL);
  Succeed(grapnel_model_save(optimized, scratch));
  Succeed(grapnel_model_serialize(optimized, &bytes, &size));
  Succeed(grapnel_model_parse(bytes, size, "pb", NULL, &parsed));
  EXPECT(strcmp(grapnel_model_inputs(parsed, &count)->name, "image") == 0 && count == 1);
  EXPECT(strcmp(grapnel_model_outputs(parsed, &count)->name, "output") == 0 && count == 1);
  grapnel_free(report);
  grapnel_free(bytes);
  grapnel_model_free(parsed);
  grapnel_model_free(optimized);
}

static grapnel_error* InferTwice(void* user, const grapnel_node* node, grapnel_tensor* outputs) {
  outputs[0] = node->inputs[0];
  return NULL;
}
static grapnel_error* RunTwice(void* state, const void* const* inputs, void* const* outputs) {
  for (int i = 0; i < 2; ++i) ((float*)outputs[0])[i] = 2 * ((const float*)inputs[0])[i];
  return NULL;
}
static grapnel_error* Backend(void* user, const grapnel_node* node, grapnel_kernel* kernel) {
  if (strcmp(node->op, "Twice") == 0) kernel->run = RunTwice;
  return NULL;
}
static grapnel_error* Count(void* count, const grapnel_node* node) {
  ++*(int*)count;
  return NULL;
}
static grapnel_error* CountingPass(void* count, grapnel_graph* graph) {
  return grapnel_graph_visit(graph, Count, count);
}

// Builds neg(Twice(x)), and then edits it into Twice(x).
static grapnel_model* BuildTwice(const grapnel_plugins* plugins) {
  const grapnel_tensor x = {"x", GRAPNEL_F32, 1, {2}}, twice = {"twice"};
  const grapnel_node nodes[] = {{"twice", "Twice", NULL, 0, &x, 1},
                                {"y", "neg", NULL, 0, &twice, 1}};
  grapnel_graph *graph = NULL, *copy = NULL;
  grapnel_model *built = NULL, *edited = NULL;
  Succeed(grapnel_graph_new(plugins, &graph));
  Succeed(grapnel_graph_add_tensor(graph, &x));
  for (int i = 0; i < 2; ++i) Succeed(grapnel_graph_add_node(graph, &nodes[i]));
  Succeed(grapnel_graph_add_output(graph, "y"));
  Succeed(grapnel_graph_finish(graph, &built));
  Succeed(grapnel_graph_from_model(built, &copy));
  Succeed(grapnel_graph_replace(copy, "y", "twice"));
  Succeed(grapnel_graph_finish(copy, &edited));
  grapnel_graph_free(graph);
  grapnel_graph_free(copy);
  grapnel_model_free(built);
  return edited;
}

static void UsePluginsAndSessions(void) {
  const grapnel_op op = {"Twice", 1, InferTwice};
  const char* const forms[] = {"conv+bias"};
  int visited = 0;
  grapnel_plugins* plugins = NULL;
  Succeed(grapnel_plugins_new(&plugins));
  Succeed(grapnel_plugins_add_op(plugins, &op, NULL, NULL));
  Succeed(grapnel_plugins_add_pass(plugins, "count", CountingPass, &visited, NULL));
  Succeed(grapnel_plugins_set_backend(plugins, Backend, NULL, NULL));
  Succeed(grapnel_plugins_set_fused_forms(plugins, forms, 1));
  grapnel_model* model = BuildTwice(plugins);
  grapnel_plugins_free(plugins);

  float values[] = {1, -3}, results[2];
  const int32_t cancel = 0;
  const grapnel_tensor x = {"x", GRAPNEL_F32, 1, {2}, values};
  grapnel_tensor y = {"y"};
  grapnel_session* session = NULL;
  Succeed(grapnel_session_new(model, NULL, &session));
  Succeed(grapnel_session_prepare(session, &x, 1, &y, 1));
  y.data = results;
  Succeed(grapnel_session_run(session, &x, 1, &y, 1, &cancel));
  EXPECT(results[0] == 2 && results[1] == -6 && visited > 0);
  grapnel_session_free(session);
  grapnel_model_free(model);
}

int main(int argc, char** argv) {
  const char* const fetches[] = {"output"};
  const grapnel_load_options options = {
      .size = sizeof(options), .fetches = fetches, .fetch_count = 1};
  grapnel_model* model = NULL;
  EXPECT(argc == 3);
  Succeed(grapnel_model_load(argv[1], &options, &model));
  UseErrors();
  UsePrices(model);
  UseFiles(model, argv[2]);
  UsePluginsAndSessions();
  grapnel_model_free(model);
  puts("done");
  return 0;
}
