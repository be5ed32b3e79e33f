#ifndef GRAPNEL_KERNELS_CUDA_GPU_H_
#define GRAPNEL_KERNELS_CUDA_GPU_H_

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "kernels/cuda/device/all.h"
#include "kernels/cuda/library_call.h"

namespace grapnel::cuda {

// One library's way to do one call.
struct Engine {
  std::string name;  // Stable for a card and a version of the library.
  int64_t workspace_bytes = 0;
  std::function<absl::Status(const Arguments&)> enqueue;
  bool uses_tensor_cores = false;  // As far as the library says.
  // Set if the engine took seconds to compile. It gives the machine code, for StoredEngine::plan.
  std::function<std::string()> serialize;
};

struct EngineList {
  std::vector<Engine> engines;
  std::vector<std::string> failures;  // What the library said of those that it could not make.
};

// An engine that was chosen before. Without a plan, or with one that does not load, it is built.
struct StoredEngine {
  std::string name, plan;
};

using Memory = std::shared_ptr<std::byte>;

// All that the backend needs of a card. nvidia/ implements it, and so do the tests, on the host.
// Work is enqueued on one stream, so a failure may surface only at the next wait.
class Gpu {
 public:
  virtual ~Gpu() = default;

  virtual std::string card() const = 0;
  virtual std::string libraries() const = 0;  // Their versions.

  // CUDA sends a thread's calls to that thread's current card. This makes it ours while the result
  // lives, and then gives the thread its own back. All other calls need it, and so does freeing.
  using Scope = std::shared_ptr<void>;
  [[nodiscard]] virtual Scope Enter() = 0;

  // Whether a tool watches the ends of allocations, so that each tensor should have its own.
  virtual bool checks_bounds() const = 0;

  // Aligned to 256 bytes. ResourceExhausted if the card is full.
  virtual absl::StatusOr<Memory> Allocate(int64_t bytes) = 0;
  // Host memory that the card writes directly, several times as fast as any other.
  virtual absl::StatusOr<Memory> AllocatePinned(int64_t bytes) = 0;
  virtual absl::Status Upload(std::byte* to, const void* from, int64_t bytes) = 0;
  virtual absl::Status Download(void* to, const std::byte* from, int64_t bytes) = 0;  // Waits.
  virtual absl::Status CopyWithin(void* to, const void* from, int64_t bytes) = 0;
  virtual bool IsOnCard(const void* address) const = 0;
  // Our later work waits for what a caller's stream holds by now, or the stream's for ours.
  virtual absl::Status RunAfter(void* stream) = 0;
  virtual absl::Status RunBefore(void* stream) = 0;
  // A team counts as one thread.
  virtual absl::Status Launch(const OwnKernel& kernel, int threads, const Arguments& arguments) = 0;
  virtual absl::Status Wait() = 0;

  // The most promising few, or `only` that one if it has a name. There may be none.
  virtual EngineList Engines(const LibraryCall& call, const StoredEngine& only) = 0;

  // Captures what `enqueue` does without running it. Calling the result enqueues it all at once.
  using Recording = std::function<absl::Status()>;
  virtual absl::StatusOr<Recording> Record(absl::FunctionRef<absl::Status()> enqueue) = 0;
  // In microseconds of the card's own clock. Waits.
  virtual absl::StatusOr<double> Time(absl::FunctionRef<absl::Status()> enqueue) = 0;
};

// Cards are numbered from 0, among the visible ones. Unavailable says what is missing. The program
// chooses the definition by linking //kernels/cuda:driver.
absl::StatusOr<std::unique_ptr<Gpu>> OpenGpu(int ordinal);

}  // namespace grapnel::cuda

#endif  // GRAPNEL_KERNELS_CUDA_GPU_H_
