#ifndef GRAPNEL_KERNELS_CPU_EPILOGUE_H_
#define GRAPNEL_KERNELS_CPU_EPILOGUE_H_

#include "graph/op_traits.h"
#include "kernels/cpu/families.h"
#include "kernels/cpu/vector/rows.h"

namespace grapnel::cpu {

// Applies `terms` to `rows` rows of `channels` floats, on several threads.
void ApplyAffine(const AffineTerms& terms, const float* x, float* y, int64_t rows,
                 int64_t channels);

// An op's epilogue as a pass of its own over the core's result.
class EpiloguePass {
 public:
  explicit EpiloguePass(const Task& task);

  // Fails if a side input of the wrong shape turns out to be needed.
  absl::StatusOr<AffineTerms> Terms(const Buffers& buffers) const;
  absl::Status Run(const float* core, const Buffers& buffers) const;

 private:
  Epilogue epilogue_;
  EpilogueOperands at_;
  bool scale_is_uniform_;
  bool side_fits_;
  int64_t channels_, rows_;
};

}  // namespace grapnel::cpu

#endif  // GRAPNEL_KERNELS_CPU_EPILOGUE_H_
