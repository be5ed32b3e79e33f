#include "tests/cuda/emulated_gpu.h"

#include <cstring>

#include "base/overloaded.h"
#include "base/status.h"

namespace grapnel::testing {

using cuda::Arguments;

static thread_local int current_card = 0;

int EmulatedGpu::CurrentCard() { return current_card; }

cuda::Gpu::Scope EmulatedGpu::Enter() {
  return {nullptr,
          [callers = std::exchange(current_card, ordinal)](void*) { current_card = callers; }};
}

absl::StatusOr<cuda::Memory> EmulatedGpu::Allocate(int64_t bytes) {
  NoteCall();
  if (bytes > capacity - live_bytes) return absl::ResourceExhaustedError("out of memory");
  constexpr std::align_val_t kAlignment{256};
  auto* start = static_cast<std::byte*>(operator new(bytes, kAlignment));
  std::memset(start, 0xFF, bytes);  // NaN, in every type that has one.
  ++allocations;
  live_bytes += blocks_[start] = bytes;
  return cuda::Memory(start, [this](std::byte* block) {
    NoteCall();
    live_bytes -= blocks_.extract(block).mapped();
    operator delete(block, kAlignment);
  });
}

bool EmulatedGpu::Owns(const std::byte* start, int64_t bytes) const {
  if (manages_host_memory) return start != nullptr;
  const auto after = blocks_.upper_bound(start);
  return after != blocks_.begin() &&
         start + bytes <= std::prev(after)->first + std::prev(after)->second;
}

absl::Status EmulatedGpu::Upload(std::byte* to, const void* from, int64_t bytes) {
  NoteCall();
  if (recording_ != nullptr || !Owns(to, bytes)) return absl::InternalError("a bad upload");
  uploaded_bytes += bytes;
  std::copy_n(static_cast<const std::byte*>(from), bytes, to);
  return absl::OkStatus();
}

absl::Status EmulatedGpu::Download(void* to, const std::byte* from, int64_t bytes) {
  if (!Owns(from, bytes)) return absl::InternalError("a bad download");
  std::copy_n(from, bytes, static_cast<std::byte*>(to));
  return Wait();
}

absl::Status EmulatedGpu::CopyWithin(void* to, const void* from, int64_t bytes) {
  NoteCall();
  if (!Owns(static_cast<std::byte*>(to), bytes) ||
      !Owns(static_cast<const std::byte*>(from), bytes))
    return absl::InternalError("a bad copy");
  std::memmove(to, from, bytes);
  return absl::OkStatus();
}

absl::Status EmulatedGpu::Wait() {
  NoteCall();
  ++waits;
  last_wait_us_ = clock_us_;
  if (recording_ != nullptr) return absl::InternalError("a wait while recording");
  return is_broken ? absl::InternalError("an illegal memory access") : absl::OkStatus();
}

absl::Status EmulatedGpu::Enqueue(const Arguments& arguments, double us, const Work& work) {
  NoteCall();
  for (const cuda::Ref& ref : arguments.at) {
    if (ref && !Owns(ref.data, 0)) return absl::InternalError("an address outside the card");
  }
  const Work timed = [this, us, work] {
    clock_us_ += us;
    work();
  };
  recording_ != nullptr ? recording_->push_back(timed) : timed();
  return absl::OkStatus();
}

absl::Status EmulatedGpu::Launch(const cuda::OwnKernel& kernel, int threads,
                                 const Arguments& arguments) {
  if (threads <= 0) return absl::InternalError("an empty launch");
  ++launches;
  const auto is_product =
      Overloaded{[](const OneOf<cuda::DirectConv<float>, cuda::DirectConv<int>,
                                cuda::DirectInputGradient, cuda::DirectFilterGradient,
                                cuda::DirectMatMul, cuda::DirectByteMatMul> auto&) { return true; },
                 [](const auto&) { return false; }};
  const int first = drops_fast_threads && std::holds_alternative<cuda::FastKernel>(kernel);
  return Enqueue(arguments, cuda::VisitKernel(is_product, kernel) ? 1e5 : own_kernel_us, [=] {
    // Backwards, so that a kernel that relies on the order of its threads fails.
    cuda::VisitKernel(
        [&](const auto& typed) {
          for (int thread = threads; thread-- > first;) typed(thread, arguments);
        },
        kernel);
  });
}

cuda::EngineList EmulatedGpu::Engines(const cuda::LibraryCall& call,
                                      const cuda::StoredEngine& only) {
  const auto epilogue =
      std::visit(Overloaded{[](const OneOf<cuda::AttentionCall, cuda::NormCall> auto&) {
                              return cuda::LibraryEpilogue();
                            },
                            [](const auto& product) { return product.epilogue; }},
                 call);
  const bool is_fused =
      epilogue.bias || epilogue.side || epilogue.activation != UnaryKind::kIdentity;
  const auto* conv = std::get_if<cuda::ConvCall>(&call);
  if (!has_engines || (is_fused && !fuses) ||
      (conv && !pads_unevenly && conv->before != conv->after))
    return {.failures = {"it is not supported"}};

  // As on a card, channels last costs two transposes without tensor cores.
  const double transposes_us = conv && !conv->allows_tf32 && conv->x.strides[1] == 1 ? 2e3 : 0;
  static constexpr int64_t kWorkspaceBytes = 512;
  const auto engine = [&](const std::string& engine_name, Flaw its_flaw,
                          double us) -> cuda::Engine {
    return {engine_name, kWorkspaceBytes, [this, call, its_flaw, us](const Arguments& arguments) {
              if (its_flaw == kFailsToStart) return absl::InternalError("not supported");
              for (const cuda::Ref& ref : arguments.at) {
                if (reinterpret_cast<uintptr_t>(ref.data) % 16 != 0)
                  return absl::InternalError("misaligned");
              }
              return Enqueue(arguments, us, [this, call, its_flaw, arguments] {
                std::memset(arguments[cuda::kWorkspace].data, 0,
                            kWorkspaceBytes + (its_flaw == kOverrunsWorkspace ? 8 : 0));
                const int64_t count = Interpret(call, arguments, its_flaw);
                if (its_flaw == kOverrunsResult)
                  arguments[cuda::kResult].Set(static_cast<int>(count), 1);
                if (its_flaw == kWritesOperand) arguments[cuda::kFirst].Set(3, 1);
                if (its_flaw == kCrashes) is_broken = true;
              });
            }};
  };
  std::vector<cuda::Engine> engines;
  if (flaw != kNone) engines.push_back(engine("flawed", flaw, 2e3 + transposes_us));
  if (has_sound_engine) engines.push_back(engine("sound", kNone, 4e3 + transposes_us));
  std::erase_if(engines, [&](const cuda::Engine& one) {
    return !only.name.empty() && one.name != only.name;
  });
  for (cuda::Engine& one : engines) {
    std::string plan = "\xFF machine code of " + one.name;
    if (!compiles || only.plan == plan) continue;
    ++compilations;
    one.serialize = [plan = std::move(plan)] { return plan; };
  }
  return {engines};
}

absl::StatusOr<cuda::Gpu::Recording> EmulatedGpu::Record(
    absl::FunctionRef<absl::Status()> enqueue) {
  std::vector<Work> recorded;
  recording_ = &recorded;
  const absl::Status status = enqueue();
  recording_ = nullptr;
  RETURN_IF_ERROR(status);
  ++recordings;
  return [this, recorded] {
    NoteCall();
    ++replays;
    clock_us_ += graph_start_us;
    for (const Work& work : recorded) work();
    return absl::OkStatus();
  };
}

absl::StatusOr<double> EmulatedGpu::Time(absl::FunctionRef<absl::Status()> enqueue) {
  const double start_us = clock_us_;
  if (++timings % 3 == 0 || clock_us_ == last_wait_us_) clock_us_ += others_turn_us;
  RETURN_IF_ERROR(enqueue());
  RETURN_IF_ERROR(Wait());
  return clock_us_ - start_us;
}

}  // namespace grapnel::testing
