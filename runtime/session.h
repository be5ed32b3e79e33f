#ifndef GRAPNEL_RUNTIME_SESSION_H_
#define GRAPNEL_RUNTIME_SESSION_H_

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "costs/devices/device.h"
#include "graph/editing/branches.h"
#include "graph/editing/interface.h"
#include "kernels/thread_pool.h"

namespace grapnel {

class Backend;
class PackedWeights;
class SeedSeries;
namespace cuda {
class Gpu;
}

enum class BackendKind { kCpu, kReference, kCuda };
constexpr std::string_view EnumNames(BackendKind) { return "cpu reference cuda"; }

struct SessionOptions {
  BackendKind backend = BackendKind::kCpu;
  int threads = 1;
  ThreadPool pool;  // If set, runs use it in place of Grapnel's own threads.
  bool winograd = true;
  bool keeps_inputs_exact = false;  // Even of matmuls that allow them to be rounded.
  Precision precision = Precision::kFp32;
  // For kCuda: the card's number, unless it is open already. One session may use `gpu` at a time.
  int card = 0;
  std::shared_ptr<cuda::Gpu> gpu;
  std::string autotune_cache;
  // For kCpu. Otherwise oneDNN runs every convolution.
  bool own_convolutions = true;

  // Otherwise kernels treat weights like any operand, which is slower but keeps no copy.
  bool packs_weights = true;
  // On the host, it is asked for each node first. Its outputs are dense, and are no operand.
  std::shared_ptr<Backend> host_backend;

  // Sessions that are given the same one share what they pack alike. They must share `gpu` too.
  std::shared_ptr<PackedWeights> packed_weights;
  // Sessions that are given the same one continue each other's random series.
  std::shared_ptr<SeedSeries> seeds;

  // What chooses the kernels, if it is not the data sheet. It agrees with the fields above.
  std::optional<Device> priced_as;

  Device device() const;
  Device DeviceOn(const Cpu& cpu) const;
};

// Sets `options.gpu` for kCuda, so that all sessions with these options run on one stream.
absl::Status OpenCard(SessionOptions& options);

// A cache that a run reads and extends where it lies. It is neither fed nor among the results.
struct CacheInPlace {
  int input, output;  // As the session numbers them.
  void* memory;
};

struct RunControl {
  // By output: the caller's memory, which nothing else may overlap.
  std::map<std::string, void*> destinations;
  std::function<bool()> is_cancelled;  // Asked before each node on the host.

  // A session that finds its sizes as it runs may extend a tensor that starts one of these, and
  // give the longer one as the result of a concat.
  std::vector<Tensor> roomy_buffers;

  std::span<const CacheInPlace> caches;  // Only for a ResizableSession.

  int64_t most_trips = kSaturated;  // Of all loops together. More are ResourceExhausted.
  BranchObserver observe;           // Is told of each body or side that runs.

  absl::Status CheckCancelled() const {
    return is_cancelled && is_cancelled() ? absl::CancelledError("the run was cancelled")
                                          : absl::OkStatus();
  }
};

// Unimplemented names every op that has no kernel and is not the host's, in bodies too.
absl::Status CheckHasKernels(const Graph& graph);
// The same for the ops that will run whatever the feeds are, in a graph that is not specialized.
absl::Status CheckMayRun(const Graph& graph);
// As CheckHasKernels(), and that every shape is known and no control flow is left. All memory is
// then planned ahead. A GPU takes no other graphs.
absl::Status CheckStatic(const Graph& graph);

// Replaces the large matrices that only our matmul reads by their packed form, one at a time, so
// that a model is not held twice. One for which there is no memory stays as it is.
void KeepOnlyPackedWeights(Graph& graph, const SessionOptions& options);

// A graph made ready to run: kernels prepared, weights packed, and memory planned. One thread may
// use it at a time.
class Session {
 public:
  struct Step {
    const Node* node;
    std::string kernel;  // As the plan names it, unless a plugin took it or a library refused it.
    std::string engine;  // What a library or the GPU's tuner made of it.
    double last_run_us = 0;
  };

  // Takes a graph that Specialize() made.
  static absl::StatusOr<std::unique_ptr<Session>> Create(Graph graph,
                                                         const SessionOptions& options);
  // The same for a graph that outlives the session.
  static absl::StatusOr<std::unique_ptr<Session>> Over(const Graph& graph,
                                                       const SessionOptions& options);
  virtual ~Session() = default;

  // The results live in the session's memory, and hold until its next run.
  absl::StatusOr<TensorMap> Run(const TensorMap& feeds, const RunControl& control = {});

  // A device with memory of its own repeats the last run without transfers, and gives its time.
  // With `by_step` it then times each step, which the host does on every run.
  virtual absl::StatusOr<std::optional<double>> TimeOnDevice(bool /*by_step*/) {
    return std::nullopt;
  }

  const Graph& graph() const { return *graph_; }
  // Otherwise its sizes and kernels are found as it runs.
  virtual bool is_static() const { return true; }
  // Of one of graph()'s values in the next run, as far as that is known.
  virtual const Type& TypeOf(const Value& value) const { return value.facts.type; }
  const std::vector<Step>& steps() const { return steps_; }
  const std::string& card() const { return card_; }  // Empty on the host.
  const std::vector<std::string>& notes() const { return notes_; }
  // On the host: its weights, inputs, arena, packed filters and scratch memory.
  int64_t held_bytes() const { return held_bytes_; }
  // The memory that its runs work in, which it shares with no other session.
  virtual int64_t own_bytes() const { return 0; }

 protected:
  virtual absl::Status Prepare(const SessionOptions& options) = 0;
  // It may leave a result elsewhere than at its destination.
  virtual absl::StatusOr<TensorMap> Compute(const TensorMap& feeds, const RunControl& control) = 0;

  std::unique_ptr<Graph> owned_graph_;
  const Graph* graph_ = nullptr;
  std::vector<Step> steps_;
  std::string card_;
  std::vector<std::string> notes_;
  int64_t held_bytes_ = 0;
  ThreadPool pool_;
};

}  // namespace grapnel

#endif  // GRAPNEL_RUNTIME_SESSION_H_
