#ifndef GRAPNEL_KERNELS_CUDA_NVIDIA_PINNED_UPLOADER_H_
#define GRAPNEL_KERNELS_CUDA_NVIDIA_PINNED_UPLOADER_H_

#include <algorithm>
#include <array>
#include <cstring>
#include <memory>

#include "base/status.h"
#include "kernels/cuda/nvidia/errors.h"

namespace grapnel::cuda::nvidia {

// Uploads through a ring of page-locked chunks, so that the host fills one while the card fetches
// another, and a small feed never waits for the stream.
class PinnedUploader {
 public:
  // Returns once it has taken the bytes.
  absl::Status Upload(std::byte* to, const std::byte* from, int64_t bytes, cudaStream_t stream) {
    for (int64_t done = 0; done < bytes; done += kChunkBytes) {
      Chunk& chunk = chunks_[next_++ % chunks_.size()];
      RETURN_IF_ERROR(chunk.memory ? Check(cudaEventSynchronize(chunk.fetched.get()))
                                   : Create(chunk));
      const int64_t size = std::min(kChunkBytes, bytes - done);
      std::memcpy(chunk.memory.get(), from + done, size);
      RETURN_IF_ERROR(Check(
          cudaMemcpyAsync(to + done, chunk.memory.get(), size, cudaMemcpyHostToDevice, stream)));
      RETURN_IF_ERROR(Check(cudaEventRecord(chunk.fetched.get(), stream)));
    }
    return absl::OkStatus();
  }

 private:
  static constexpr int64_t kChunkBytes = 1 << 20;

  struct Chunk {
    std::shared_ptr<CUevent_st> fetched;
    std::shared_ptr<void> memory;
  };

  static absl::Status Create(Chunk& chunk) {
    cudaEvent_t event = nullptr;
    RETURN_IF_ERROR(Check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming)));
    chunk.fetched.reset(event, cudaEventDestroy);
    void* memory = nullptr;
    RETURN_IF_ERROR(Check(cudaHostAlloc(&memory, kChunkBytes, cudaHostAllocDefault)));
    chunk.memory.reset(memory, cudaFreeHost);
    return absl::OkStatus();
  }

  std::array<Chunk, 8> chunks_;
  size_t next_ = 0;
};

}  // namespace grapnel::cuda::nvidia

#endif  // GRAPNEL_KERNELS_CUDA_NVIDIA_PINNED_UPLOADER_H_
