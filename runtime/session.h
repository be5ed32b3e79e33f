#ifndef GRAPNEL_RUNTIME_SESSION_H_
#define GRAPNEL_RUNTIME_SESSION_H_

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "costs/device.h"
#include "graph/interface.h"
#include "kernels/backend.h"
#include "plan/memory_plan.h"

namespace grapnel {

enum class BackendKind { kCpu, kReference };
constexpr std::string_view EnumNames(BackendKind) { return "cpu reference"; }

struct SessionOptions {
  BackendKind backend = BackendKind::kCpu;
  int threads = 1;
  bool winograd = true;

  Device device() const { return HostDevice(threads, winograd); }
};

// A graph made ready to run: kernels prepared, weights packed, and memory planned. One thread may
// use it at a time.
class Session {
 public:
  struct Step {
    const Node* node;
    Kernel kernel;
    std::vector<const void*> in;
    std::vector<void*> out;
    std::vector<int> fed;  // The operands that change with each run's feeds.
    double last_run_us = 0;
  };

  // Takes a graph that Specialize() made. Unimplemented names every op that has no kernel.
  static absl::StatusOr<std::unique_ptr<Session>> Create(Graph graph,
                                                         const SessionOptions& options);

  // The results live in the session's memory, and hold until its next run.
  absl::StatusOr<TensorMap> Run(const TensorMap& feeds);

  const Graph& graph() const { return graph_; }
  const std::vector<Step>& steps() const { return steps_; }

 private:
  Session() = default;
  absl::Status PrepareKernels();
  absl::Status RunSteps(const TensorMap& feeds);
  // The constant or feed that holds the value; null for values in the arena.
  absl::StatusOr<const Tensor*> External(const Value* value, const TensorMap& feeds) const;

  Graph graph_;
  MemoryPlan plan_;
  std::unique_ptr<Backend> backend_;
  std::vector<Step> steps_;
  std::vector<Node*> outputs_;
  std::shared_ptr<std::byte> arena_, scratch_;
};

}  // namespace grapnel

#endif  // GRAPNEL_RUNTIME_SESSION_H_
