#include <cuda.h>

#include <cstdlib>

#include "absl/cleanup/cleanup.h"
#include "base/status.h"
#include "kernels/cuda/nvidia/errors.h"
#include "kernels/cuda/nvidia/launch.h"
#include "kernels/cuda/nvidia/libraries.h"
#include "kernels/cuda/nvidia/pinned_uploader.h"

namespace grapnel::cuda {
namespace nvidia {
namespace {

// The program must start without a driver, so it is not linked with one.
template <typename Function>
Function* DriverFunction(const char* name) {
  void* found = nullptr;
  cudaGetDriverEntryPointByVersion(name, &found, CUDART_VERSION, cudaEnableDefault);
  return reinterpret_cast<Function*>(found);
}

// It restores the context and not the device. A thread that had no context reports device 0, and to
// set that would take hundreds of megabytes of a card that nobody asked for.
Gpu::Scope EnterCard(int ordinal) {
  static auto* const get = DriverFunction<decltype(cuCtxGetCurrent)>("cuCtxGetCurrent");
  static auto* const set = DriverFunction<decltype(cuCtxSetCurrent)>("cuCtxSetCurrent");
  CUcontext callers = nullptr;
  get(&callers);
  cudaSetDevice(ordinal);
  return {callers, set};
}

class Card : public Gpu {
 public:
  explicit Card(int ordinal) : ordinal_(ordinal) {}
  ~Card() override {
    const Scope scope = EnterCard(ordinal_);
    uploader_ = {};
    cudnn_.reset();
    cublas_.reset();
    if (start_ != nullptr) cudaEventDestroy(start_);
    if (end_ != nullptr) cudaEventDestroy(end_);
    if (handover_ != nullptr) cudaEventDestroy(handover_);
    if (stream_ != nullptr) cudaStreamDestroy(stream_);
  }

  absl::Status Open() {
    RETURN_IF_ERROR(Check(cudaInitDevice(ordinal_, 0, 0)));
    const Scope scope = Enter();
    cudaDeviceProp properties{};
    RETURN_IF_ERROR(Check(cudaGetDeviceProperties(&properties, ordinal_)));
    name_ = properties.name;
    overlaps_launches_ = properties.major >= 9;
    if (properties.major < 8) {
      return absl::UnavailableError(absl::StrCat(name_, " has compute capability ",
                                                 properties.major, ".", properties.minor,
                                                 ", and 8.0 is needed"));
    }
    RETURN_IF_ERROR(Check(cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking)));
    RETURN_IF_ERROR(Check(cudaEventCreate(&start_)));
    RETURN_IF_ERROR(Check(cudaEventCreate(&end_)));
    RETURN_IF_ERROR(Check(cudaEventCreateWithFlags(&handover_, cudaEventDisableTiming)));
    ASSIGN_OR_RETURN(cudnn_, OpenCudnn(stream_, 10 * properties.major + properties.minor));
    ASSIGN_OR_RETURN(cublas_, OpenCublasLt(stream_));
    return absl::OkStatus();
  }

  std::string card() const override { return name_; }
  std::string libraries() const override {
    return absl::StrCat(cudnn_->version(), " ", cublas_->version());
  }

  Scope Enter() override { return EnterCard(ordinal_); }

  bool checks_bounds() const override {
    return std::getenv("GRAPNEL_CUDA_SEPARATE_TENSORS") != nullptr;
  }

  absl::StatusOr<Memory> Allocate(int64_t bytes) override {
    void* memory = nullptr;
    // A null address would read as an absent operand.
    RETURN_IF_ERROR(Within(Check(cudaMalloc(&memory, std::max<int64_t>(bytes, 1))), "allocating ",
                           bytes, " bytes"));
    // cudaFree waits for the work that may still use the memory.
    return Memory(static_cast<std::byte*>(memory), [](std::byte* start) { cudaFree(start); });
  }
  absl::StatusOr<Memory> AllocatePinned(int64_t bytes) override {
    void* memory = nullptr;
    RETURN_IF_ERROR(Within(Check(cudaMallocHost(&memory, std::max<int64_t>(bytes, 1))), "pinning ",
                           bytes, " bytes"));
    // A result may outlive its session.
    return Memory(static_cast<std::byte*>(memory), [ordinal = ordinal_](std::byte* start) {
      const Scope scope = EnterCard(ordinal);
      cudaFreeHost(start);
    });
  }
  absl::Status Upload(std::byte* to, const void* from, int64_t bytes) override {
    return uploader_.Upload(to, static_cast<const std::byte*>(from), bytes, stream_);
  }
  absl::Status Download(void* to, const std::byte* from, int64_t bytes) override {
    RETURN_IF_ERROR(Check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToHost, stream_)));
    return Wait();
  }
  absl::Status CopyWithin(void* to, const void* from, int64_t bytes) override {
    return Check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToDevice, stream_));
  }
  bool IsOnCard(const void* address) const override {
    cudaPointerAttributes found{};
    return Check(cudaPointerGetAttributes(&found, address)).ok() &&
           (found.type == cudaMemoryTypeManaged ||
            (found.type == cudaMemoryTypeDevice && found.device == ordinal_));
  }
  absl::Status RunAfter(void* stream) override {
    return Order(static_cast<cudaStream_t>(stream), stream_);
  }
  absl::Status RunBefore(void* stream) override {
    return Order(stream_, static_cast<cudaStream_t>(stream));
  }
  absl::Status Launch(const OwnKernel& kernel, int threads, const Arguments& arguments) override {
    return Check(nvidia::Launch(kernel, threads, arguments, stream_, overlaps_launches_));
  }
  absl::Status Wait() override { return Check(cudaStreamSynchronize(stream_)); }

  EngineList Engines(const LibraryCall& call, const StoredEngine& only) override {
    return (std::holds_alternative<MatMulCall>(call) ? cublas_ : cudnn_)->Engines(call, only);
  }

  absl::StatusOr<Recording> Record(absl::FunctionRef<absl::Status()> enqueue) override {
    // Relaxed, since a library may load a kernel or allocate on its first use.
    RETURN_IF_ERROR(Check(cudaStreamBeginCapture(stream_, cudaStreamCaptureModeRelaxed)));
    absl::Status status = enqueue();
    cudaGraph_t graph = nullptr;
    status.Update(Check(cudaStreamEndCapture(stream_, &graph)));
    const absl::Cleanup destroy = [&] {
      if (graph != nullptr) cudaGraphDestroy(graph);
    };
    RETURN_IF_ERROR(status);
    cudaGraphExec_t executable = nullptr;
    RETURN_IF_ERROR(Check(cudaGraphInstantiate(&executable, graph, 0)));
    return [owned = std::shared_ptr<CUgraphExec_st>(executable, cudaGraphExecDestroy),
            stream = stream_] { return Check(cudaGraphLaunch(owned.get(), stream)); };
  }

  absl::StatusOr<double> Time(absl::FunctionRef<absl::Status()> enqueue) override {
    RETURN_IF_ERROR(Check(cudaEventRecord(start_, stream_)));
    RETURN_IF_ERROR(enqueue());
    RETURN_IF_ERROR(Check(cudaEventRecord(end_, stream_)));
    RETURN_IF_ERROR(Check(cudaEventSynchronize(end_)));
    float milliseconds = 0;
    RETURN_IF_ERROR(Check(cudaEventElapsedTime(&milliseconds, start_, end_)));
    return 1e3 * milliseconds;
  }

 private:
  absl::Status Order(cudaStream_t first, cudaStream_t second) {
    RETURN_IF_ERROR(Check(cudaEventRecord(handover_, first)));
    return Check(cudaStreamWaitEvent(second, handover_));
  }

  const int ordinal_;
  std::string name_;
  bool overlaps_launches_ = false;
  cudaStream_t stream_ = nullptr;
  cudaEvent_t start_ = nullptr, end_ = nullptr, handover_ = nullptr;
  PinnedUploader uploader_;
  std::unique_ptr<Library> cudnn_, cublas_;
};

absl::Status FindCard(int ordinal) {
  int driver = 0, cards = 0;
  cudaDriverGetVersion(&driver);
  if (driver == 0) return absl::UnavailableError("there is no NVIDIA driver");
  if (driver / 1000 < CUDART_VERSION / 1000) {
    return absl::UnavailableError(absl::StrCat("the NVIDIA driver is for CUDA ", driver / 1000,
                                               ", and ", CUDART_VERSION / 1000, " is needed"));
  }
  RETURN_IF_ERROR(Check(cudaGetDeviceCount(&cards)));
  if (ordinal < cards) return absl::OkStatus();
  return absl::UnavailableError(absl::StrCat("the last visible card is cuda:", cards - 1));
}

}  // namespace
}  // namespace nvidia

absl::StatusOr<std::unique_ptr<Gpu>> OpenGpu(int ordinal) {
  std::string missing;
  for (const absl::Status& part :
       {nvidia::FindCard(ordinal), nvidia::LoadCudnn(), nvidia::LoadCublasLt()}) {
    if (!part.ok()) absl::StrAppend(&missing, missing.empty() ? "" : "; ", part.message());
  }
  if (!missing.empty()) return absl::UnavailableError(missing);
  auto card = std::make_unique<nvidia::Card>(ordinal);
  RETURN_IF_ERROR(card->Open());
  return card;
}

}  // namespace grapnel::cuda
