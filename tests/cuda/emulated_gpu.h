#ifndef GRAPNEL_TESTS_CUDA_EMULATED_GPU_H_
#define GRAPNEL_TESTS_CUDA_EMULATED_GPU_H_

#include <map>

#include "base/memory.h"
#include "kernels/cuda/gpu.h"

namespace grapnel::testing {

// A card made of host memory. It runs our kernels thread by thread, and stands in for cuDNN and
// cuBLASLt with loops that read nothing but the call's description. Its clock is made up.
class EmulatedGpu : public cuda::Gpu {
 public:
  enum Flaw {
    kNone,
    kWrongSums,
    kRoundsToTf32,
    kOverrunsResult,
    kOverrunsWorkspace,
    kWritesOperand,
    kDropsNan,
    kClipsInfinity,
    kZeroesInfinity,
    kFailsToStart,
    kCrashes
  };

  bool has_engines = true, fuses = true, pads_unevenly = true;
  Flaw flaw = kNone;  // Of a second, faster engine, called "flawed".
  bool has_sound_engine = true;
  bool compiles = false;            // Its engines are then of the kind that is slow to build.
  bool drops_fast_threads = false;  // The first thread of a FastKernel then does nothing.
  bool separates_tensors = false;
  double own_kernel_us = 1e3, graph_start_us = 0;
  // Another process takes the card for so long if a timing starts on an empty stream, and in every
  // third timing besides.
  double others_turn_us = 0;
  int64_t capacity = int64_t{1} << 40;
  std::string name = "emulated";
  int ordinal = 0;                   // As with CUDA, each thread starts on card 0.
  bool manages_host_memory = false;  // As managed memory is, any address is on the card.
  bool is_broken = false;            // As after an illegal access: every wait fails.

  int timings = 0, recordings = 0, replays = 0, launches = 0, compilations = 0, waits = 0;
  int calls_on_other_cards = 0;  // Made while the thread's current card was another.
  void *followed_stream = nullptr, *preceded_stream = nullptr;
  int64_t uploaded_bytes = 0, allocations = 0, live_bytes = 0;

  std::string card() const override { return name; }
  std::string libraries() const override { return "no libraries"; }
  Scope Enter() override;
  static int CurrentCard();
  bool checks_bounds() const override { return separates_tensors; }
  absl::StatusOr<cuda::Memory> Allocate(int64_t bytes) override;
  absl::StatusOr<cuda::Memory> AllocatePinned(int64_t bytes) override {
    return AllocateBytes(bytes);
  }
  absl::Status Upload(std::byte* to, const void* from, int64_t bytes) override;
  absl::Status Download(void* to, const std::byte* from, int64_t bytes) override;
  absl::Status CopyWithin(void* to, const void* from, int64_t bytes) override;
  bool IsOnCard(const void* address) const override {
    return Owns(static_cast<const std::byte*>(address), 1);
  }
  absl::Status RunAfter(void* stream) override { return Note(followed_stream, stream); }
  absl::Status RunBefore(void* stream) override { return Note(preceded_stream, stream); }
  absl::Status Launch(const cuda::OwnKernel& kernel, int threads,
                      const cuda::Arguments& arguments) override;
  absl::Status Wait() override;
  cuda::EngineList Engines(const cuda::LibraryCall& call, const cuda::StoredEngine& only) override;
  absl::StatusOr<Recording> Record(absl::FunctionRef<absl::Status()> enqueue) override;
  absl::StatusOr<double> Time(absl::FunctionRef<absl::Status()> enqueue) override;

 private:
  using Work = std::function<void()>;
  absl::Status Enqueue(const cuda::Arguments& arguments, double us, const Work& work);
  static absl::Status Note(void*& noted, void* stream) {
    noted = stream;
    return absl::OkStatus();
  }
  void NoteCall() { calls_on_other_cards += CurrentCard() != ordinal; }
  bool Owns(const std::byte* start, int64_t bytes) const;

  std::map<const std::byte*, int64_t> blocks_;
  std::vector<Work>* recording_ = nullptr;
  double clock_us_ = 0, last_wait_us_ = 0;
};

// What a library computes for the call. Returns the number of elements in the result.
int64_t Interpret(const cuda::LibraryCall& call, const cuda::Arguments& arguments,
                  EmulatedGpu::Flaw flaw);

}  // namespace grapnel::testing

#endif  // GRAPNEL_TESTS_CUDA_EMULATED_GPU_H_
