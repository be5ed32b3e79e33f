#include "kernels/cpu/epilogue.h"

#include <algorithm>

#include "kernels/cpu/threads/parallel.h"

namespace grapnel::cpu {

void ApplyAffine(const AffineTerms& terms, const float* x, float* y, int64_t rows,
                 int64_t channels) {
  // An activation other than Relu is a second pass, over blocks that are still in the first cache.
  const int64_t block = CeilDiv(2048, channels);
  ParallelFor(rows, channels, [&](int64_t begin, int64_t end, int) {
    AffineTerms part = terms;
    for (int64_t row = begin; row < end; row += block) {
      if (terms.side != nullptr) part.side = terms.side + row * channels;
      Rows().affine(part, x + row * channels, y + row * channels, std::min(block, end - row),
                    channels);
    }
  });
}

EpiloguePass::EpiloguePass(const Task& task)
    : epilogue_(*EpilogueOf(task.op)),
      at_(LocateEpilogue(task.op, task.in.size())),
      scale_is_uniform_(at_.scale >= 0 && task.in[at_.scale].shape().elements() == 1),
      side_fits_(at_.side < 0 || task.in[at_.side].shape() == task.out[0].shape),
      channels_(task.Channels()),
      rows_(task.Elements() / channels_) {}

absl::StatusOr<AffineTerms> EpiloguePass::Terms(const Buffers& buffers) const {
  AffineTerms terms{.scale = buffers.In(at_.scale),
                    .bias = buffers.In(at_.bias),
                    .side = buffers.In(at_.side),
                    .bias_last = epilogue_.bias_last,
                    .activation = epilogue_.activation,
                    .alpha = epilogue_.alpha};
  if (scale_is_uniform_) terms.uniform_scale = *std::exchange(terms.scale, nullptr);
  if (at_.side_scale >= 0) terms.side_scale = *buffers.In(at_.side_scale);
  if (epilogue_.lazy_side && terms.side_scale == 0) {
    terms.side = nullptr;
  } else if (!side_fits_) {
    return Invalid("the side input lacks the output's shape, and its scale is not zero");
  }
  return terms;
}

absl::Status EpiloguePass::Run(const float* core, const Buffers& buffers) const {
  ASSIGN_OR_RETURN(const AffineTerms terms, Terms(buffers));
  ApplyAffine(terms, core, buffers.Out(), rows_, channels_);
  return absl::OkStatus();
}

}  // namespace grapnel::cpu
