#include <algorithm>

#include "kernels/cpu/epilogue.h"
#include "kernels/cpu/families.h"
#include "kernels/cpu/strided.h"
#include "kernels/cpu/vector/rows.h"

namespace grapnel::cpu {
namespace {

struct ElementwiseKernels {
  const Task& task;

  Prepared operator()(const op::Unary& unary) const {
    return Infallible([unary, count = task.Elements()](const Buffers& buffers) {
      ParallelFor(count, 1, [&](int64_t begin, int64_t end, int) {
        Rows().unary(unary.kind, unary.alpha, buffers.In(0) + begin, buffers.Out() + begin,
                     end - begin);
      });
    });
  }
  Prepared operator()(const op::Binary& binary) const {
    const PairedViews views(StridedView::Broadcasting(task.InSizes(0), task.OutSizes()),
                            StridedView::Broadcasting(task.InSizes(1), task.OutSizes()));
    return Infallible([binary, views](const Buffers& buffers) {
      const auto apply = Rows().binary;
      views.ForEachRun([&](int64_t position, int64_t a, int64_t b, int64_t length) {
        apply(binary.kind, binary.alpha, buffers.In(0) + a, views.first_step() != 0,
              buffers.In(1) + b, views.second_step() != 0, buffers.Out() + position, length);
      });
    });
  }
  Prepared operator()(const op::AddN&) const {
    return Infallible([count = task.Elements()](const Buffers& buffers) {
      constexpr int64_t kBlock = 2048;  // The partial sum stays in the first cache.
      ParallelFor(count, std::ssize(buffers.in), [&](int64_t begin, int64_t end, int) {
        for (int64_t at = begin; at < end; at += kBlock) {
          const int64_t length = std::min(kBlock, end - at);
          const float* sum = buffers.In(0) + at;
          float* y = buffers.Out() + at;
          if (buffers.in.size() == 1) Rows().unary(UnaryKind::kIdentity, 0, sum, y, length);
          for (int i = 1; i < buffers.in.size(); ++i, sum = y) {
            Rows().binary(BinaryKind::kAdd, 0, sum, true, buffers.In(i) + at, true, y, length);
          }
        }
      });
    });
  }
  Prepared operator()(const op::BiasAdd&) const {
    return Infallible(
        [count = task.Elements(), channels = task.Channels()](const Buffers& buffers) {
          ApplyAffine({.bias = buffers.In(1)}, buffers.In(0), buffers.Out(), count / channels,
                      channels);
        });
  }
  Prepared operator()(const op::Affine&) const {
    return Kernel{[pass = EpiloguePass(task)](const Buffers& buffers) {
      return pass.Run(buffers.In(0), buffers);
    }};
  }
};

}  // namespace

std::optional<Prepared> Elementwise(const Task& task) {
  return VisitIfHandled<Prepared>(ElementwiseKernels{task}, task.op);
}

}  // namespace grapnel::cpu
