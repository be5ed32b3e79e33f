#ifndef GRAPNEL_SERVING_CAPACITY_H_
#define GRAPNEL_SERVING_CAPACITY_H_

#include <cstdint>
#include <memory>
#include <optional>

#include "absl/status/statusor.h"
#include "costs/devices/device.h"
#include "formats/huggingface/architecture.h"
#include "graph/graph.h"
#include "optimizers/sharding/parallelism.h"
#include "serving/schedule/answer.h"

// How fast a language model is served on some cards. docs/serving.md defines each figure.

namespace grapnel::serving {

// Replicas that only read prompts, and send each one's cache on to those that decode.
struct PrefillWorkers {
  Parallelism parallel;
  int64_t replicas = 1;
};

struct Deployment {
  static constexpr int64_t kMaxCards = 1 << 20;

  // A card. A precision of fp8, fp4, int4 or int8 narrows the weights. Any other leaves them as the
  // model's files have them. Its runtime is not read.
  Device device;
  // Of one replica. With `ep` over them, `dp` ranks each attend to their own requests and share the
  // experts. Otherwise they are independent.
  Parallelism parallel;
  int64_t replicas = 1;
  std::optional<PrefillWorkers> prefill;
  ServerOptions server;
  // By default it is as the model's files say. TensorRT-LLM also narrows it with fp8 or fp4
  // weights.
  std::optional<bool> fp8_cache;

  int64_t cards() const;
};

// A decoder that has been taken apart for pricing. It keeps the prices of each card and layout that
// it is asked about, so only the first question about those is slow. Any number of threads may
// share one, and copies share what is kept.
class ServedModel {
 public:
  // The graph is that of a Hugging Face folder or config. Its weights are not read.
  static absl::StatusOr<ServedModel> Create(const Graph& decoder);
  explicit ServedModel(huggingface::Architecture architecture);

  // A model that does not fit is no error: `fits` is false, and only the memory is filled in.
  absl::StatusOr<Answer> Serve(const Deployment& deployment, const Workload& workload) const;

  // What an answer is simulated from: one of the deployment's two pools.
  absl::StatusOr<Engine> EngineOf(const Deployment& deployment, const Parallelism& parallel,
                                  int64_t replicas) const;
  bool has_experts() const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace grapnel::serving

#endif  // GRAPNEL_SERVING_CAPACITY_H_
