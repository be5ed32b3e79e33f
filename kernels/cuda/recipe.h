#ifndef GRAPNEL_KERNELS_CUDA_RECIPE_H_
#define GRAPNEL_KERNELS_CUDA_RECIPE_H_

#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "graph/addressing/indexing.h"
#include "kernels/cuda/gpu.h"

namespace grapnel::cuda {

// A tensor whose address is not settled yet.
struct Slot {
  // kKept memory holds what was derived from constants, such as a packed filter.
  enum Kind { kAbsent, kOperand, kOutput, kScratch, kKept, kFault };
  Kind kind = kAbsent;
  int64_t at = 0;  // A byte offset for scratch memory, and otherwise an index.
  Element element = Element::kF32;
  bool constant = false;
  bool channels_first = false;  // An image [N, H, W, C] that is stored as [N, C, H, W].

  explicit operator bool() const { return kind != kAbsent; }
};

struct Addresses {
  std::vector<std::byte*> operands, outputs, kept;
  std::byte* scratch = nullptr;
  std::byte* fault = nullptr;  // An int32 that a kernel sets on bad data.
};

// A block of kKept memory.
struct Kept {
  int64_t bytes = 0;
  // If it only rearranges an operand: that operand, and a text that tells apart all ways of doing
  // so. Any recipe that has the same constant in the same form can then use this block.
  int source = -1;
  std::string form;
};

// The launches that compute one node. Those that write kKept memory run once, at setup.
class Recipe {
 public:
  std::string engine;         // What the tuner chose for a convolution or a matmul.
  std::string trouble;        // Why a slow kernel runs, if faster ones should have worked.
  std::string fault_message;  // What a raised fault means.

  // Whether writers may choose a FastKernel. Only the tuner allows it, having checked the result.
  bool allows_fast = false;

  // With `constant`, it must be computed from constants alone.
  Slot Temporary(int64_t count, Element element = Element::kF32, bool constant = false);
  void Launch(const OwnKernel& kernel, int64_t threads, std::vector<Slot> slots);
  void Call(const Engine& engine, std::vector<Slot> slots);

  // Each view takes its sizes from the first.
  template <int kViews>
  Walk<kViews> WalkOf(const StridedView (&views)[kViews]);
  void CopyView(Slot to, const StridedView& to_view, Slot from, const StridedView& from_view);
  // In as few launches as it can.
  struct ViewCopy {
    Slot to;
    StridedView to_view;
    Slot from;
    StridedView from_view;
  };
  void CopyViews(const std::vector<ViewCopy>& copies);
  // A dense copy of `view` with `pads` before and after each axis.
  void PadView(Slot to, Slot from, const StridedView& view, const Ints& pads,
               PadMode mode = PadMode::kConstant, Slot filler = {});
  // `from` as a dense tensor of `element`: itself if it is one already, and otherwise a copy.
  Slot Staged(Slot from, const StridedView& view, Element element, const Ints& pads = {});

  // Notes that the problem is beyond our kernels. Later calls are harmless.
  void Refuse(std::string_view reason);
  const absl::Status& status() const { return status_; }

  bool has_fast_kernel() const { return has_fast_kernel_; }
  int64_t scratch_bytes() const { return scratch_bytes_; }
  const std::vector<Kept>& kept() const { return kept_; }
  bool ReadsEachRun(Slot::Kind kind, int index) const;
  // The operands and the earlier blocks that a kept block is computed from.
  std::vector<Slot> SourcesOf(int block) const;
  absl::Status EnqueueSetup(int block, Gpu& gpu, const Addresses& at) const {
    return Enqueue(setup_[block], gpu, at);
  }
  absl::Status EnqueueRun(Gpu& gpu, const Addresses& at) const {
    return Enqueue(each_run_, gpu, at);
  }

 private:
  struct Action {
    std::variant<OwnKernel, Engine> work;
    int threads;
    std::vector<Slot> slots;
  };
  static absl::Status Enqueue(const std::vector<Action>& actions, Gpu& gpu, const Addresses& at);

  std::vector<Kept> kept_;
  std::vector<std::vector<Action>> setup_;  // By kept block.
  std::vector<Action> each_run_;
  int64_t scratch_bytes_ = 0;
  bool has_fast_kernel_ = false;
  absl::Status status_;
};

// Whether the view reads a whole tensor in its own order.
bool IsDense(const StridedView& view);

}  // namespace grapnel::cuda

#endif  // GRAPNEL_KERNELS_CUDA_RECIPE_H_
